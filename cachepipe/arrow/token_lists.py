"""Lists of token ids to Arrow, at a third of the cost of checking and converting each id."""

import marshal
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.types import arrow_numbers

# In version 2 of marshal, a list's head and a plain int of 32 bits are each a tag and four bytes.
# A bool, a larger int and any other value have other tags, or are refused.
_CELL = np.dtype([("tag", "u1"), ("number", "<i4")])
_LIST, _INT = b"[i"
_FEWEST = 512  # below this, NumPy's calls cost more than they save


def small_ints(lists: list[Sequence[Any]]) -> pa.Array | None:
    """Return all the lists' items as int64, or None unless each is a plain int of 32 bits."""
    first = next(filter(None, lists), None)
    if type(first) is not list or type(first[0]) is not int:
        return None
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    if (count := int(sizes.sum())) < _FEWEST:
        return None
    try:
        data = marshal.dumps(lists, 2)
    except ValueError:
        return None
    if len(data) != _CELL.itemsize * (1 + len(lists) + count):
        return None
    cells = np.frombuffer(data, _CELL)[1:]
    heads, is_item = (sizes + 1).cumsum() - (sizes + 1), cells["tag"] == _INT
    if (cells["tag"][heads] != _LIST).any() or np.count_nonzero(is_item) != count:
        return None
    return arrow_numbers(cells["number"][is_item].astype(np.int64))
