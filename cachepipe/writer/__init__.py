"""Writing rows into an entry, as Arrow files that all have one schema."""
