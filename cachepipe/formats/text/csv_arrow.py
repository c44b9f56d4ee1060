"""Regular chunks of CSV as record batches, wherever `delimited` would give the same rows.

Nothing here raises an error. A chunk with a row that might be refused is left to Python.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cachepipe.arrow.buffers import spans
from cachepipe.arrow.types import Array, arrow_numbers
from cachepipe.errors import CachepipeError
from cachepipe.formats.chunks import Chunk
from cachepipe.formats.found import AsArrow, Found
from cachepipe.formats.text.column_casts import typed_text
from cachepipe.formats.text.columns import CsvColumns
from cachepipe.formats.text.csv_fields import Fields, Marks, fields_of

_SPACE, _QUOTE, _TILDE = b' "~'
_LOWER_CASE = 0x20


@dataclass(frozen=True)
class CsvParser:
    """With no header and no columns, a batch's columns are the fields of list rows."""

    marks: Marks
    strict: bool
    quoting_in_doubt: bool
    header: list[str] | None
    columns: CsvColumns | None
    arrow: AsArrow

    def parse(self, chunk: Chunk) -> tuple[Found, Fields] | None:
        fields = fields_of(chunk.data, self.marks)
        if fields is None or (self.quoting_in_doubt and self._may_swallow_rows(fields)):
            return None
        if self.strict and (fields := _without_blanks(fields)) is None:
            return None
        names = self._names(fields)
        if not _fits(fields, len(names)) or self._repeats_header(fields):
            return None
        if self.columns and self._may_refuse(fields, names, self.columns, chunk.file):
            return None
        if self.arrow.is_for_survey:
            return Found(fields, fields.lines + (chunk.line - 1)), fields
        if self.columns:
            arrays = _converted(fields, names, self.columns, chunk.file)
        else:
            arrays = {name: fields.column(index) for index, name in enumerate(names)}
        if not arrays or ((self.header or self.columns) and not self.arrow.allows(list(arrays))):
            return None
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
        return Found(batch, fields.lines + (chunk.line - 1)), fields

    def _names(self, fields: Fields) -> list[str]:
        if self.header is not None:
            return self.header
        if self.columns and self.columns.types:
            return [name for name, _ in self.columns.types]
        return list(map(str, range(fields.width)))

    def _may_swallow_rows(self, fields: Fields) -> bool:
        if not fields.has_line_breaks:
            return False
        tabs = np.count_nonzero(fields.data == self.marks.delimiter)
        return bool(tabs > len(fields.lines) * (fields.width - 1))

    def _repeats_header(self, fields: Fields) -> bool:
        header = self.header or []
        for index in range(1, len(header)):
            if not len((fields := fields.only(fields.rows_with(index, header[index]))).lines):
                return False
        return len(header) > 1

    def _may_refuse(self, fields: Fields, names: list[str], columns: CsvColumns, file: str) -> bool:
        convert = columns.converter(file)
        try:
            # What all rows have in common, such as the header's names, is checked on the first.
            for index in (0, *self._suspects(fields, names, columns).tolist()):
                row = fields.row(index)
                convert(row if self.header is None else dict(zip(names, row, strict=False)))
        except CachepipeError:
            return True
        return False

    def _suspects(self, fields: Fields, names: list[str], columns: CsvColumns) -> Array:
        """Return the rows that `columns` might refuse, judging by each field's first byte."""
        is_suspect = np.zeros(len(fields.lines), bool)
        if self.header is not None and "quoting" not in columns.unstated:
            return np.flatnonzero(is_suspect)
        firsts = fields.data.take(fields.starts)
        if "quoting" in columns.unstated:
            lasts = fields.data.take(fields.ends - 1)
            is_suspect[np.flatnonzero((firsts == _QUOTE) & (lasts == _QUOTE)) // fields.width] = (
                True
            )
        if self.header is None:
            if "skipinitialspace" in columns.unstated and fields.width > 1:
                is_suspect |= (firsts[:, 1:] == _SPACE).all(axis=1)
            looks_like_names = np.ones_like(is_suspect)
            for first, name in zip(firsts.T, names, strict=False):
                if name:
                    initial = name.lower().encode()[0] | _LOWER_CASE
                    is_unclear = (first <= _SPACE) | (first > _TILDE)
                    looks_like_names &= is_unclear | (first | _LOWER_CASE == initial)
            is_suspect |= looks_like_names
        return np.flatnonzero(is_suspect)


def _converted(
    fields: Fields, names: list[str], columns: CsvColumns, file: str
) -> dict[str, pa.Array] | None:
    """All columns of one type are converted at once, so a wide table costs no more."""
    indices = {name: index for index, name in enumerate(names)}
    types = columns.types_under(names)
    arrays: dict[str, pa.Array] = {}
    groups: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for name, stated in types:
        index = indices[columns.in_header(file, name, indices)]
        if stated in (None, "string", "string?"):
            arrays[name] = typed_text(fields.column(index), stated, ".")
        else:
            groups[str(stated), columns.decimal_in(name)].append((index, name))
    count = len(fields.lines)
    for (stated, decimal), group in groups.items():
        its_indices, its_names = zip(*sorted(group), strict=True)
        if len(set(its_indices)) < len(group):  # two names are spellings of one column
            return None
        # A doubled quote stays doubled here, but no number or boolean has one.
        strings = spans(fields.data, *fields.spans_of(its_indices))
        if (values := typed_text(strings, stated, decimal)) is None:
            return None
        if len(group) > 1:
            order = np.arange(len(values), dtype=np.int32).reshape(count, -1).T.ravel()
            values = values.take(arrow_numbers(order))
        arrays |= {name: values.slice(n * count, count) for n, name in enumerate(its_names)}
    return {name: arrays[name] for name, _ in types}


def _without_blanks(fields: Fields) -> Fields | None:
    """Drop a spreadsheet's empty rows. Lines of white space are left to Python."""
    if fields.width == 1:
        import pyarrow.compute as pc

        return None if pc.utf8_is_space(fields.column(0)).true_count else fields
    is_blank = fields.ends[:, 0] == fields.starts[:, 0]
    if is_blank.any():
        is_blank = (fields.ends == fields.starts).all(axis=1)
    if not is_blank.any():
        return fields
    return None if is_blank.all() else fields.only(~is_blank)


def _fits(fields: Fields, width: int) -> bool:
    """Whether the rows have `width` fields, apart from empty ones on the right."""
    return fields.width >= width and np.array_equal(
        fields.ends[:, width:], fields.starts[:, width:]
    )
