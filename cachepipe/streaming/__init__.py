"""Reading a dataset from the remote cache file by file, under a cap on the disk."""
