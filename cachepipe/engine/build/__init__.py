"""Making a dataset that the cache lacks.

`miss` gets what binding did not know. Then `into_cache` or `into_remote` builds the dataset, from
its `shards` if it has any, and publishes it once it has passed the `checks`.
"""
