"""Chunks of JSON Lines through `pyarrow.json`, wherever it reads what `json.loads` does.

Arrow is always given a schema, which is learned from rows that Python has read. Left to infer, it
would turn dates into times, round large integers, and make a column of every key of a dict whose
keys are data. It gives up a chunk at any value that does not fit, and Python reads that chunk.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from cachepipe.arrow.buffers import is_utf8, numbers_in, pieces
from cachepipe.arrow.types import Array, holds_dicts, special_fields, with_inferred_mark
from cachepipe.formats import bits
from cachepipe.formats.chunks import Chunk
from cachepipe.formats.found import AsArrow, Found
from cachepipe.formats.text.column_casts import json_batch
from cachepipe.formats.text.column_types import ANY
from cachepipe.formats.text.columns import JsonColumns
from cachepipe.formats.text.json_shapes import Depths, Irregular, StoredTypes, widened

_LF, _CR, _OPEN, _CLOSE = b"\n\r{}"
# Numbers that Python refuses, and Arrow does not.
_NOT_PYTHONS = r"[:,\[]\s*(?:-?Inf[^i]|-NaN|-?(?:NaN|Infinity)[^\s,\]}]|-?[0-9]{1000})"
# Whole numbers that differ from the float that Arrow makes of them.
_NOT_FLOATS = r"[:,\[]\s*(?:-0|-?[0-9]{16,})[\s,\]}]"


class _Known(NamedTuple):
    row: pa.StructType
    ignores_others: bool  # whether the keys that `columns` leaves out are missing from `row`
    depths: Depths = ()  # the columns that are known to be stored as JSON are not in `row`


class JsonParser:
    """`parse` may run in any thread. The other methods are called in the order of the chunks."""

    def __init__(self, columns: JsonColumns | None, arrow: AsArrow) -> None:
        self._columns, self._arrow = columns, arrow
        self._known = _Known(pa.struct([]), ignores_others=False)
        self._failed: dict[int, _Known] = {}  # by a chunk's first line, what was known at the time
        self._lessons_to_skip = self._futile_lessons = 0
        self._stored = StoredTypes() if arrow.is_for_storing and not arrow.typed_names else None

    def parse(self, chunk: Chunk) -> Found | None:
        known = self._known
        if (found := self._parse(chunk, known)) is None:
            self._failed[chunk.line] = known
        return found

    def retry(self, chunk: Chunk) -> Found | None:
        """Parse a chunk again, if more has been learned since it failed."""
        is_futile = self._failed.pop(chunk.line) is self._known
        return None if is_futile else self._parse(chunk, self._known)

    def learn(self, values: list[Any]) -> None:
        """Widen the schema to hold `values`. While that does not help, it is tried less often."""
        if self._lessons_to_skip:
            self._lessons_to_skip -= 1
        elif (known := self._widened(values)) != self._known:
            self._known, self._futile_lessons = known, 0
        else:
            self._lessons_to_skip = 2**self._futile_lessons - 1
            self._futile_lessons += 1

    def _widened(self, values: list[Any]) -> _Known:
        known = self._known
        if not all(type(value) is dict for value in values):
            return known
        if self._stored and (depths := self._stored.learn(values)) and self._wants_json(depths):
            plain = [name for name, depth in depths if depth is None]
            known = known._replace(row=_only(known.row, plain), depths=depths)
        if known.depths:
            values = _rows_with(values, [name for name, depth in known.depths if depth is None])
        with suppress(Irregular):
            if not known.ignores_others:
                return known._replace(row=widened(known.row, values))
        with suppress(Irregular):
            if self._columns:
                names = [name for name, _ in self._columns.types]
                row = widened(_only(known.row, names), _rows_with(values, names))
                return known._replace(row=row, ignores_others=True)
        return known

    def _wants_json(self, depths: Depths) -> bool:
        names = {name for name, depth in depths if depth is not None}
        return self._columns is None or any(name in names for name, _ in self._columns.types)

    def _parse(self, chunk: Chunk, known: _Known) -> Found | None:
        data = chunk.data if chunk.data.endswith(b"\n") else chunk.data + b"\n"
        if not (known.row.num_fields or known.depths) or len(data) >= 2**31 - 1 or b"\0" in data:
            return None
        if (lines := _lines_of_objects(data)) is None:
            return None
        as_json: dict[str, pa.Array] = {}
        if known.depths:
            from cachepipe.formats.text.json_irregular import sliced

            if not (parts := is_utf8(data) and sliced(data, known.depths)):
                return None
            as_json, data = parts
        # Where Arrow skips a value, it checks neither its text nor its numbers.
        if known.ignores_others and (not is_utf8(data) or _matches(data, _NOT_PYTHONS)):
            return None
        plain = _read(data, known)
        if plain is None or len(plain) != len(lines):
            return None
        if _has_odd_floats(plain) and _matches(data, f"{_NOT_PYTHONS}|{_NOT_FLOATS}"):
            return None
        whole = _with_json(plain, as_json, known.depths) if as_json else plain
        batch = json_batch(whole, self._columns) if self._columns else whole
        if batch is None or not self._arrow.allows(batch.schema.names):
            return None
        if self._must_be_exact(batch):
            if as_json or not _hides_nothing(data, plain, in_rows=True):
                return None
        elif self._has_inferred_dicts(batch) and not _hides_nothing(data, plain, in_rows=False):
            return None
        return Found(batch, lines + (chunk.line - 1))

    def _must_be_exact(self, batch: pa.RecordBatch) -> bool:
        """Whether it matters that Arrow hides absent keys, their order, and 1 among floats."""
        if self._columns is None:
            return not self._arrow.is_for_storing
        kinds = dict(self._columns.types)
        untyped = [batch[name] for name in batch.schema.names if kinds[name] in (None, ANY)]
        may_lack = self._columns.may_lack and self._arrow.is_for_storing
        if not may_lack and any(column.null_count for column in untyped):
            return True
        plain = (pa.string(), pa.int64(), pa.bool_())
        return not self._arrow.is_for_storing and any(c.type not in plain for c in untyped)

    def _has_inferred_dicts(self, batch: pa.RecordBatch) -> bool:
        """Whether the row writer would store a column as JSON if its dicts were irregular."""
        inferred = (
            f for f in special_fields(batch.schema) if f.name not in self._arrow.typed_names
        )
        return any(holds_dicts(field.type) for field in inferred)


def _only(row: pa.StructType, names: list[str]) -> pa.StructType:
    wanted = set(names)
    return pa.struct([field for field in row if field.name in wanted])


def _rows_with(rows: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    return [{name: row[name] for name in names if name in row} for row in rows]


def _with_json(
    plain: pa.RecordBatch, as_json: dict[str, pa.Array], depths: Depths
) -> pa.RecordBatch:
    """Return both kinds of column, in the order in which the file first had them."""
    arrays = dict(zip(plain.schema.names, plain.columns, strict=True)) | as_json
    fields = [pa.field(name, arrays[name].type) for name, _ in depths if name in arrays]
    schema = pa.schema(with_inferred_mark(f) if f.name in as_json else f for f in fields)
    return pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)


def _lines_of_objects(data: bytes) -> Array | None:
    """Return the numbers of the lines that are not empty, if all of those stand in braces.

    Inside a value, "{" never follows "}" without a comma. So no value then spans two lines.
    """
    view = np.frombuffer(data, np.uint8)
    ends = bits.positions(bits.where(view, _LF))
    starts = np.concatenate([[0], ends[:-1] + 1])
    ends -= view[ends - 1] == _CR
    lines = np.flatnonzero(ends > starts)
    in_braces = (view[starts[lines]] == _OPEN) & (view[ends[lines] - 1] == _CLOSE)
    return lines if len(lines) and in_braces.all() else None


def _read(data: bytes, known: _Known) -> pa.RecordBatch | None:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parsing = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(known.row),
        unexpected_field_behavior="ignore" if known.ignores_others else "error",
    )
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)
        table.validate(full=True)  # the parser does not check that text is UTF-8
    except (pa.ArrowException, UnicodeError):  # the second, if its message quotes such text
        return None
    batches = table.to_batches()
    return batches[0] if len(batches) == 1 else None


def _has_odd_floats(batch: pa.RecordBatch) -> bool:
    """Whether it holds a float that may have been spelled in a way that Python reads otherwise."""
    floats = np.concatenate([[], *map(_numbers, _floats_in(batch.to_struct_array()))])
    return bool(not (np.abs(floats) < 2**53).all() or np.signbit(floats[floats == 0]).any())


def _hides_nothing(data: bytes, batch: pa.RecordBatch, *, in_rows: bool) -> bool:
    """Whether the dicts in `batch` have the keys and the kinds of number that the text gave them.

    Rows need not, for the row writer: it fills in their keys, and gives a column one type.
    """
    from cachepipe.formats.text.json_marks import Marks

    marks = Marks(data)
    if not marks.has_all_keys(pa.struct(batch.schema), in_rows=in_rows):
        return False
    columns = [column for column in batch.columns if in_rows or holds_dicts(column.type)]
    floats = [array for column in columns for array in _floats_in(column)]
    if not any((np.floor(numbers) == numbers).any() for numbers in map(_numbers, floats)):
        return True
    count = sum(len(array) - array.null_count for array in floats)
    return bool(marks.float_count(1 if in_rows else 2) == count)


def _numbers(floats: pa.Array) -> Array:
    return numbers_in(floats, np.float64)


def _floats_in(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_float64(array.type):
        yield array
    elif pa.types.is_list(array.type):
        yield from _floats_in(array.values)
    elif pa.types.is_struct(array.type):
        for index in range(array.type.num_fields):
            yield from _floats_in(array.field(index))


def _matches(data: bytes, pattern: str) -> bool:
    """Search with Arrow's RE2, which takes linear time and releases the GIL."""
    import pyarrow.compute as pc

    whole = pieces(data, np.array([0, len(data)])).view(pa.binary())
    return bool(pc.match_substring_regex(whole, pattern).true_count)
