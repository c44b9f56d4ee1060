"""What the readers of archives give, and the limits that they keep to."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cachepipe import limits
from cachepipe.arrow.types import arrow_numbers

_SMALLEST_COUNTED_SIZE = 2**20  # a tiny archive may well be mostly padding

Size = int | Callable[[], int]  # a file that is still growing is asked each time


class MemberBatch(NamedTuple):
    """Consecutive members that are already in memory. Handling them together is what is fast."""

    names: list[str]
    chunk: bytes
    starts: NDArray[np.int64]  # in the chunk
    sizes: NDArray[np.int64]
    chunk_offset: int  # in the tar

    @property
    def contents(self) -> list[memoryview]:
        view = memoryview(self.chunk)
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [view[start : start + size] for start, size in spans]

    def only(self, kept: list[int]) -> "MemberBatch":
        names = [self.names[n] for n in kept]
        return self._replace(names=names, starts=self.starts[kept], sizes=self.sizes[kept])

    def joined(self) -> memoryview:
        """Return the contents end to end: Arrow takes every other piece between their edges."""
        edges = np.stack([self.starts, self.starts + self.sizes], 1).ravel()
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.chunk)]
        pieces = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        data = pieces.take(arrow_numbers(np.arange(0, len(edges), 2))).buffers()[2]
        return memoryview(data)[: int(self.sizes.sum())]


class UnreadBatch(NamedTuple):
    """Consecutive small members, which can be read only until the next are asked for."""

    names: list[str]
    readers: list[Callable[[], bytes]]

    def only(self, kept: list[int]) -> "UnreadBatch":
        return UnreadBatch([self.names[n] for n in kept], [self.readers[n] for n in kept])

    def read(self) -> MemberBatch:
        contents = [read() for read in self.readers]
        sizes = np.fromiter(map(len, contents), np.int64, len(contents))
        return MemberBatch(self.names, b"".join(contents), sizes.cumsum() - sizes, sizes, 0)


class Single(NamedTuple):
    """One member, which can be opened only until the next is asked for."""

    name: str
    size: int | None  # a lone compressed file does not say
    # It gives None for a link that turns out to be no file, and may raise `LinkError`.
    open: Callable[[], BinaryIO | None]
    # The offset and size of its bytes in a tar. A sparse file's are not in one piece.
    span: Callable[[], tuple[int, int] | None] = lambda: None


class Allowance:
    """How much one archive may still turn into."""

    def __init__(self, archive: str, size: Size) -> None:
        self.archive = archive
        self._size, self._expansion = size, limits.EXPANSION.value
        self._members_left = limits.MEMBERS.value
        self._member_bytes = 0

    def check_bytes(self, total: int) -> None:
        size = self._size() if callable(self._size) else self._size
        if total > self._expansion * max(size, _SMALLEST_COUNTED_SIZE):
            raise limits.EXPANSION.refusal(f"{self.archive} expands to {total:,} bytes, which")

    def spend(self, members: int, size: int) -> None:
        self._members_left -= members
        if self._members_left < 0:
            raise limits.MEMBERS.refusal(f"The archive {self.archive}")
        self._member_bytes += size
        self.check_bytes(self._member_bytes)
