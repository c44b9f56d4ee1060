"""Checking the arguments that `map`, `map_batches`, `flat_map` and `filter` have in common."""

import inspect
from collections.abc import Callable
from typing import Any

from cachepipe.errors import whole_number
from cachepipe.keys import Function
from cachepipe.keys.functions import Names
from cachepipe.tracebacks import function_name, is_async

_TASKS_BY_DEFAULT = 64


def call_of(
    fn: Callable[[Any], Any],
    key: object,
    ignore: Names,
    parallel: object,
    concurrency: object,
    *,
    may_yield: bool = False,
) -> dict[str, Any]:
    """Return the fields of a `Call`."""
    function = Function(fn, key, ignore, is_awaited=True)
    if is_async(fn):
        concurrency = _TASKS_BY_DEFAULT if concurrency is None else concurrency
        if not may_yield and any(map(inspect.isasyncgenfunction, (fn, type(fn).__call__))):
            raise TypeError(f"{function_name(fn)} yields its results, so give it to flat_map.")
    if concurrency is not None:
        concurrency = whole_number("concurrency", concurrency, 1)
    is_number = hasattr(parallel, "__index__") and type(parallel).__name__ != "bool"  # or NumPy's
    workers = whole_number("parallel", parallel) if is_number else bool(parallel)
    return {"function": function, "parallel": workers, "concurrency": concurrency}
