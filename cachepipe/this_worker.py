"""Which worker this process is, if it is one."""

_index, _count = 0, 1


def worker_index() -> int:
    """Return this worker's number, from 0 to N-1 under `parallel=N`.

    A worker keeps its number for life, so a function can choose a GPU by it. In a process that is
    no worker it is 0. The rows must not depend on it, as any worker may get any item.

    Example:
        >>> f"cuda:{worker_index()}"
        'cuda:0'
    """
    return _index


def become(index: int, count: int) -> None:
    global _index, _count
    _index, _count = index, count


def share_of(total: int) -> int:
    """Divide `total` among the workers, and return this one's part."""
    return max(1, total // _count + (_index < total % _count))
