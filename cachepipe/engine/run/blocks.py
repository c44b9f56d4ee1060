"""Items travel between stages in blocks, so that a stage costs little for each item.

Where blocks are cut never shows in a result.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.encode import KnownRows
from cachepipe.arrow.passed_on import Fields, fields_to_keep
from cachepipe.arrow.types import Array
from cachepipe.arrow.weight import weight
from cachepipe.engine.run.item_locations import Trail
from cachepipe.extraction.members import Members, in_memory, lasting
from cachepipe.plan.item_copies import unshared

_BLOCK_BYTES = 2**20
_BLOCK_ITEMS = 2048
_LONGEST_STRIDE = 64
_SLICE_ITEMS = 8192


@dataclass(eq=False, repr=False, slots=True)
class Block:
    """Python values. The subclasses hold items in forms that are cheaper to keep and to send."""

    content: Any
    trail: Trail

    # Whether its items can be read only in this process, and until the next block is asked for.
    is_fleeting: ClassVar[bool] = False
    # Whether a selection of its items should stay in this form, and not become Python values.
    keeps_form: ClassVar[bool] = False
    most_bytes_in_task: ClassVar[int] = 8 * 2**20

    def __len__(self) -> int:
        return len(self.content)

    def slice(self, start: int, stop: int) -> Self:
        if start == 0 and stop >= len(self):
            return self
        return replace(self, content=self.content[start:stop], trail=self.trail.slice(start, stop))

    def pieces(self, stays_arrow: bool) -> Iterable["Block"]:
        """Cut an origin's block into blocks of a size that suits the stages.

        `stays_arrow` says that no Python runs for each row, so that larger ones are quicker.
        """
        return [self]

    def pieces_to_store(self) -> Iterable["Block"]:
        """Cut it as little as possible, since only a column that is stored whole can be shared."""
        return [self]

    def take(self, indices: Sequence[int] | Array) -> Self:
        """Return the items at `indices`, which ascend and do not repeat."""
        if len(indices) == len(self):
            return self
        content = self._taken(np.asarray(indices, np.int64))
        return replace(self, content=content, trail=self.trail.take(indices))

    def _taken(self, indices: Array) -> Any:
        return [self.content[index] for index in indices.tolist()]

    def items(self) -> Iterable[Any]:
        return self.content  # type: ignore[no-any-return]

    def items_at(self, indices: Array) -> Iterable[Any]:
        """Return the items at `indices`, which ascend. It is `take` without the cost of a trail."""
        return replace(self, content=self._taken(indices)).items()

    def where(self, index: int) -> str:
        return self.trail.where(index)

    @property
    def nbytes(self) -> int:
        return weight(self.content)

    def rows(self) -> list[Any] | pa.RecordBatch:
        """Return the items in a form that the row writer takes."""
        return self.content

    def arrow(self) -> pa.RecordBatch | None:
        """Return the items as a record batch, if they are held as Arrow."""
        return None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of the columns, for tuple rows that have some."""
        return None

    @property
    def fields(self) -> Fields:
        """The columns whose types would be lost if they were inferred from the items."""
        return {}

    def lasting(self) -> "Block":
        """Return the same items, in a block that is not fleeting."""
        return self

    def copied(self) -> "Block":
        """Return a block whose items a function may edit, with no effect on this one's."""
        if not isinstance(self.content, list):  # its items are made anew each time
            return self
        return replace(self, content=list(map(unshared, self.content)))

    def singly(self) -> Iterator["Block"]:
        return (self.slice(index, index + 1) for index in range(len(self)))

    def portable(self) -> "Block":
        """Return the same items, in a block that does not need this machine's datasets."""
        return self

    def spanning_sources(self) -> Self:
        """Return a block after which batches are not cut where a source ends."""
        return replace(self, trail=self.trail._replace(source=None))


@dataclass(eq=False, repr=False, slots=True)
class KnownBlock(Block):
    """Python rows, with the names or types of their columns."""

    known_names: tuple[str, ...] | None = None
    known_fields: Fields = field(default_factory=dict)

    keeps_form = True

    def rows(self) -> list[Any]:
        return KnownRows(self.content, self.names, self.fields)

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.known_names

    @property
    def fields(self) -> Fields:
        return self.known_fields


class ArrowBlock(Block):
    """A record batch. It reaches the cache as it is, unless a function asks for its rows."""

    __slots__ = ()
    keeps_form = True
    most_bytes_in_task = 48 * 2**20

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_stream, (encodings.serialized(self.content), self.trail)

    def _taken(self, indices: Array) -> pa.RecordBatch:
        return encodings.take(self.content, indices)

    def items(self) -> list[Any]:
        return batch_rows(self.content)

    @property
    def nbytes(self) -> int:
        return encodings.size_of(self.content)

    def arrow(self) -> pa.RecordBatch:
        return self.content

    @property
    def fields(self) -> Fields:
        return fields_to_keep(self.content)


def _from_stream(data: pa.Buffer, trail: Trail) -> ArrowBlock:
    return ArrowBlock(encodings.deserialized(data), trail)


class MemberBlock(Block):
    """A range of an extraction's `Members`. A worker reads them from the cache."""

    __slots__ = ()
    content: Members
    most_bytes_in_task = 48 * 2**20

    def _taken(self, indices: Array) -> Members:
        return self.content.extraction.only(self.content.positions[indices])

    def rows(self) -> list[Any]:
        return list(self.content)

    def portable(self) -> Block:
        """A local folder's files are at the same paths on all machines."""
        is_packed = self.content.extraction.is_packed
        return Block(list(map(in_memory, self.content)), self.trail) if is_packed else self


class StreamedBlock(Block):
    """A member of a streamed archive."""

    __slots__ = ()
    is_fleeting = True

    def lasting(self) -> Block:
        return Block(list(map(lasting, self.content)), self.trail)


def block_of(rows: list[Any] | pa.RecordBatch, trail: Trail) -> Block:
    if isinstance(rows, KnownRows):
        return KnownBlock(list(rows), trail, rows.names, rows.fields)
    return Block(rows, trail) if isinstance(rows, list) else ArrowBlock(rows, trail)


class Gatherer:
    """Gathers items into bounded lists. The first are short, so that a peek draws few items."""

    def __init__(self) -> None:
        self._most = 1

    def __call__(self, items: Iterable[Any]) -> Iterator[list[Any]]:
        iterator = iter(items)
        gathered: list[Any] = []
        stride, size = 1, 0  # one item in each stride is weighed
        while True:
            before = len(gathered)
            try:
                gathered.extend(itertools.islice(iterator, min(stride, self._most - before)))
            except Exception:
                if gathered:  # they were paid for
                    yield gathered
                raise
            if len(gathered) == before:
                break
            each = weight(gathered[-1])
            size += each * (len(gathered) - before)
            stride = max(1, min(2 * stride, _LONGEST_STRIDE, _BLOCK_BYTES // (each + 1)))
            if len(gathered) >= self._most or size >= _BLOCK_BYTES:
                self._most = min(2 * self._most, _BLOCK_ITEMS)
                yield gathered
                gathered, size = [], 0
        if gathered:
            yield gathered

    def slices(self, items: Sequence[Any]) -> Iterator[list[Any]]:
        """Cut items that are in memory already. Small ones need not be drawn a stride at a time."""
        for start in range(0, len(items), _SLICE_ITEMS):
            piece = list(items[start : start + _SLICE_ITEMS])
            size = _LONGEST_STRIDE * sum(map(weight, piece[::_LONGEST_STRIDE]))
            yield from [piece] if size <= _BLOCK_BYTES else self(piece)
