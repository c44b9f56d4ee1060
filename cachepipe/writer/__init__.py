"""Writing rows. `row_writer` infers and widens their types, and `row_files` cuts the files."""
