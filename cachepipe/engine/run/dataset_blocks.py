"""The blocks of a pipe that starts from a dataset. They read it only when they are asked to."""

import functools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from cachepipe.arrow.encodings import take
from cachepipe.arrow.passed_on import Fields, fields_to_keep
from cachepipe.arrow.types import Array
from cachepipe.engine.run.bad_items import leave_out, require_tolerance
from cachepipe.engine.run.blocks import ArrowBlock, Block, block_of
from cachepipe.engine.run.item_locations import Container, Trail
from cachepipe.plan.nodes import Node
from cachepipe.table.concat import concat_views
from cachepipe.table.index import Index, as_array, pick
from cachepipe.table.merging import join_exactly
from cachepipe.table.parts import Part, RowsOrBatch
from cachepipe.table.tables import StoredTable, Table
from cachepipe.table.view import View
from cachepipe.tracebacks import call_notes

_BLOCK_BYTES = 2**21
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class ViewRows:
    """The rows of a view at `chosen`, which ascend."""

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
        if all(map(_pickles_small, self.content.view.tables)):
            return DatasetBlock, (self.content, self.trail)
        return self.portable().__reduce__()

    def pieces(self, stays_arrow: bool) -> Iterable[Block]:
        view = self.content.view
        if not _joins_exactly(view):
            return [block_of(view.known_rows(self.content.chosen), self.trail)]
        scale = 4 if stays_arrow else 1
        size = view.parts[0].table.rows_in_block(scale * _BLOCK_BYTES, scale * _BLOCK_ROWS)
        return (self.slice(start, start + size) for start in range(0, len(self), size))

    def pieces_to_store(self) -> Iterator[Block]:
        view = self.content.view.select(self.content.chosen)
        # Only the writer may widen unlike types, as it may have been told to store them as JSON.
        runs = [range(len(view))] if _joins_exactly(view) else view.runs_of_one_part()
        return _in_turn((batch for run in runs for batch in view.batches(run)), self.trail)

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


def blocks_of(view: View, container: Container, node: Node) -> Iterator[Block]:
    for run in view.arrow_cuts():
        yield from _tried(view, run, container, node)


def _tried(view: View, run: range, container: Container, node: Node) -> list[Block]:
    """Where a `map` of the view fails and `node` may leave rows out, they are tried one by one."""
    trail = Trail.of(container, run)
    try:
        return list(_blocks_in(view, run, trail))
    except Exception as error:
        # A view raises a RuntimeError in place of a function's StopIteration.
        if not (call_notes(error) or isinstance(error.__cause__, StopIteration)):
            raise
        require_tolerance(node.tolerance, error)
        if len(run) == 1:
            leave_out(node, error, trail, run[0], stage="map")
            return []
    return [block for row in run for block in _tried(view, range(row, row + 1), container, node)]


def _blocks_in(view: View, run: range, trail: Trail) -> Iterator[Block]:
    rows = view.select(run)
    if not any(part.steps or part.shape != rows.parts[0].shape for part in rows.parts):
        yield DatasetBlock(ViewRows(rows, range(len(run))), trail)
    elif len(rows.parts) == 1:
        yield from _in_turn(view.pieces(run), trail)
    else:
        yield block_of(view.known_rows(run), trail)


def as_one_view(blocks: Sequence[Block]) -> View | None:
    """Return the blocks' rows as one view, if they are all rows of one table."""
    views = [b.content.view.select(b.content.chosen) for b in blocks if isinstance(b, DatasetBlock)]
    parts = {part for view in views for part in view.parts}
    return concat_views(views) if len(parts) == 1 and len(views) == len(blocks) else None


def _pickles_small(table: Table) -> bool:
    """Whether a pickle of the table holds no values, and no number for each row."""
    return all(
        isinstance(t, StoredTable) and isinstance(rows, range) for t, rows in table.sources()
    )


def _joins_exactly(view: View) -> bool:
    """Return whether Arrow can join the rows of the view's tables with no change of value."""
    tables = view.tables
    return len(tables) == 1 or join_exactly([table.arrow(range(0)).schema for table in tables])


def _in_turn(pieces: Iterable[RowsOrBatch], trail: Trail) -> Iterator[Block]:
    """Make blocks of consecutive pieces of the rows that `trail` is of."""
    start = 0
    for rows in pieces:
        yield block_of(rows, trail.slice(start, start + len(rows)))
        start += len(rows)
