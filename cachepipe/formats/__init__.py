"""From bytes to members and records."""
