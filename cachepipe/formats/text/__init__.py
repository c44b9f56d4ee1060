"""Reading lines, CSV and JSON."""
