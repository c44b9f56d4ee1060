"""The blocks of `Pipe(dataset)`. They point into the dataset, and read it only when asked."""

import functools
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from cachepipe.arrow.encodings import take
from cachepipe.arrow.passed_on import Fields, fields_to_keep
from cachepipe.arrow.types import Array
from cachepipe.engine.run.blocks import ArrowBlock, Block, block_of
from cachepipe.engine.run.item_locations import Place, Trail
from cachepipe.table.index import Index, as_array, pick
from cachepipe.table.parts import Part
from cachepipe.table.tables import StoredTable
from cachepipe.table.view import View

_BLOCK_BYTES = 2**21
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class ViewRows:
    """The rows of a small view at `chosen`, which ascend."""

    view: View
    chosen: Index

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, cut: slice) -> "ViewRows":
        return ViewRows(self.view, self.chosen[cut])

    def __reduce__(self) -> tuple[Any, ...]:
        view = self.view
        parts = tuple(map(pickle.dumps, view.parts))
        return _reopened, (parts, view.index, view.owners, view.known_names, self.chosen)

    def arrow(self) -> pa.RecordBatch:
        # Stored rows that follow each other are read without a copy, so the choice comes after.
        first, last = int(self.chosen[0]), int(self.chosen[-1])
        batch = self.view.arrow(range(first, last + 1))
        return batch if len(batch) == len(self) else take(batch, as_array(self.chosen) - first)


@functools.lru_cache(maxsize=32)
def _open_part(pickled: bytes) -> Part:
    """A worker maps a dataset's files once, and not for each task."""
    return pickle.loads(pickled)  # type: ignore[no-any-return]


def _reopened(
    parts: tuple[bytes, ...], index: Index, owners: Any, names: Any, chosen: Index
) -> ViewRows:
    return ViewRows(View(tuple(map(_open_part, parts)), index, owners, names), chosen)


@dataclass(eq=False, repr=False, slots=True)
class DatasetBlock(Block):
    """Rows of a dataset. A worker on this machine reads them from the dataset's files."""

    content: ViewRows

    keeps_form = True
    most_bytes_in_task = 48 * 2**20

    def __reduce__(self) -> Any:
        if all(isinstance(part.table, StoredTable) for part in self.content.view.parts):
            return DatasetBlock, (self.content, self.trail)
        return self.portable().__reduce__()

    def _taken(self, indices: Array) -> ViewRows:
        return ViewRows(self.content.view, pick(self.content.chosen, indices))

    def items(self) -> list[Any]:
        return self.content.view.rows(self.content.chosen)

    @property
    def nbytes(self) -> int:
        return len(self) * self.content.view.parts[0].table.row_bytes

    def rows(self) -> pa.RecordBatch:
        return self.arrow()

    def arrow(self) -> pa.RecordBatch:
        return self.content.arrow()

    @property
    def names(self) -> tuple[str, ...]:
        return self.content.view.names

    @property
    def fields(self) -> Fields:
        return fields_to_keep(self.content.view.arrow(range(0)))

    def portable(self) -> Block:
        return ArrowBlock(self.arrow(), self.trail)


def blocks_of(view: View, place: Place) -> Iterator[Block]:
    for run in view.stored_cuts():
        rows = view.select(run)
        if any(part.steps for part in rows.parts) or not _has_one_type(rows):
            yield block_of(view.known_rows(run), Trail.of(place, run))
            continue
        size = rows.parts[0].table.rows_in_block(_BLOCK_BYTES, _BLOCK_ROWS)
        for start in range(0, len(run), size):
            cut = range(start, min(start + size, len(run)))
            yield DatasetBlock(ViewRows(rows, cut), Trail.of(place, run[start : cut.stop]))


def _has_one_type(view: View) -> bool:
    if len(view.parts) == 1:
        return True
    first, *others = (part.arrow(range(0))[0].schema for part in view.parts)
    return all(first.equals(other, check_metadata=True) for other in others)
