"""How each node runs. `base` says what an op is, and the other modules register theirs with it."""
