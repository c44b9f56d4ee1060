"""Getting a dataset that the cache lacks."""
