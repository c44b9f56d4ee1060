"""Adding to a file's rows what its folders and the place's card say."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from cachepipe.arrow import labels
from cachepipe.arrow.encode import as_read
from cachepipe.arrow.typed import typed
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.run.blocks import ArrowBlock, Block, KnownBlock
from cachepipe.errors import CachepipeError
from cachepipe.formats.partitions import partition_values
from cachepipe.formats.text.column_types import TYPES
from cachepipe.plan.readers import PlaceColumns

_UNLABELLED = -1  # as in the Hub's test splits


@runs(PlaceColumns)
class PlaceColumnsOp(Op):
    """A reader's record batch never spans two files. A column that the file has stays as it is."""

    def __init__(self, node: PlaceColumns, context: object) -> None:
        self._partitions = node.partitions
        self._numbers = {name: _numbers_of(names) for name, names in node.labels.items()}
        self._fields = {
            name: labels.with_names(pa.field(name, pa.int64()), names)
            for name, names in node.labels.items()
        }

    def push(self, block: Block) -> Iterator[Block]:
        if (pairs := block.arrow()) is not None:
            batch = pa.RecordBatch.from_struct_array(pairs.column(1))
            yield ArrowBlock(self._of_batch(batch, pairs.column(0)[0].as_py(), block), block.trail)
            return
        items = list(block.items())
        added = {file: partition_values(file, self._partitions) for file in dict(items)}
        rows = [_as_dict(row) for _, row in items]
        for (file, _), row in zip(items, rows, strict=True):
            row |= {name: value for name, value in added[file].items() if name not in row}
        fields = {n: f for n, f in self._fields.items() if any(n in row for row in rows)}
        for name in fields:
            numbers = self._numbered(name, [row.get(name) for row in rows], block)
            for row, number in zip(rows, numbers, strict=True):
                row[name] = number
        yield KnownBlock(rows, block.trail, None, {name: fields[name] for name in fields})

    def _of_batch(self, batch: pa.RecordBatch, file: str, block: Block) -> pa.RecordBatch:
        for name, value in partition_values(file, self._partitions).items():
            if name not in batch.schema.names:
                one = typed([value], TYPES[self._partitions[name]])
                batch = batch.append_column(name, pa.repeat(one[0], len(batch)))
        for at, name in enumerate(batch.schema.names):
            if name in self._fields:
                numbers = self._numbered(name, batch.column(at).to_pylist(), block)
                batch = batch.set_column(at, self._fields[name], typed(numbers, pa.int64()))
        return as_read(batch)

    def _numbered(self, name: str, values: list[Any], block: Block) -> list[int | None]:
        numbers = self._numbers[name]
        for index, value in enumerate(values):
            if isinstance(value, list | dict) or value not in numbers:
                raise CachepipeError(
                    f"{block.where(index)} has the {name} {value!r}, which is not among the "
                    "`class_label` names in the README's `features`. Add it there, or give a "
                    "pattern of the files in place of their folder."
                )
        return [numbers[value] for value in values]


def _numbers_of(names: Sequence[str]) -> dict[Any, int | None]:
    """As for `datasets`, a number is a label's position, and text is its name."""
    positions = {number: number for number in range(_UNLABELLED, len(names))}
    as_text = {str(number): number for number in positions}
    return {None: None, "": None, **positions, **as_text, **{n: at for at, n in enumerate(names)}}


def _as_dict(row: Any) -> dict[str, Any]:
    return row if isinstance(row, dict) else {"text" if isinstance(row, str) else "value": row}
