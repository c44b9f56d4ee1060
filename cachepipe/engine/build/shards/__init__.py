"""Building a dataset source by source, so that a new source costs one source.

A shard is the rows of one source. An entry that holds shards has an `index` of their row ranges.
The `driver` looks for `kept` shards in earlier builds of the dataset, and `dispatch` runs a `job`
for the rest. Each job publishes a `shards` entry. `assembly` then joins them all into the dataset,
which gets an index too. So a finished dataset keeps its own shards, and no row is stored twice.
"""
