"""Members' bytes as views of the mapped pack, for parsers that take many at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cachepipe.arrow.buffers import numbers_in
from cachepipe.extraction.members import Members


def contents_of(members: Iterable[Any]) -> list[bytes | memoryview]:
    """Return each member's bytes. Those in a pack are not copied, and no `Member` is made."""
    if not (isinstance(members, Members) and members.extraction.is_packed):
        return [member.read() for member in members]
    pack = members.extraction.pack
    found: list[bytes | memoryview] = []
    for batch, rows in members._index_rows():
        starts, sizes = (numbers_in(batch[name], np.int64)[rows] for name in ("offset", "size"))
        found += map(pack.__getitem__, map(slice, starts.tolist(), (starts + sizes).tolist()))
    return found
