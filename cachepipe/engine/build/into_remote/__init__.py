"""Building a dataset straight into the remote cache, for `warm(keep="nothing")`.

`driver` runs the build and holds only records. `builders` makes each source's shard, pushes it and
drops it. `pushed` finds the shards that the remote has already. Once the last shard has settled the
dataset's key and types, `placing` gives the dataset each shard's files.
"""
