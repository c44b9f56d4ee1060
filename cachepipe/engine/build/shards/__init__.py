"""Building a dataset source by source, so that a new source costs one source.

A shard is the rows of one source. The `pipeline` looks for each in a `sink`, and `dispatch` has a
`job` build the rest and hand them to that sink. The `local_sink` is this cache, where `assembly`
joins the shards. The `remote_sink` is the remote cache, where `remote_assembly` does.

An entry that holds shards has an `index` of their row ranges, and so has a finished dataset. So a
dataset keeps its own shards, and no row is stored twice.
"""
