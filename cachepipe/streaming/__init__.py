"""Reading a dataset from the remote cache file by file, under a cap on the disk.

`order` shuffles an epoch within `windows` of files. The `table` maps the files that its `supply`
holds, and `prefetch` gets the next ones. `disk_cap` shares the room among a root's processes.
"""
