"""Reading the members of tar and zip files."""
