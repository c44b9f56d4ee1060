from cachepipe.sources import freshness


def as_a_new_process():
    """Forget which remote files and listings this process has checked."""
    freshness.inherit({})
