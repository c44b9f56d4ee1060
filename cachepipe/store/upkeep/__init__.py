"""Listing, verifying and pruning a cache. `retention` says what may go, and `removal` takes it."""
