"""`columns=` on record batches. Where a row would be refused, the result is None.

Python then reads the chunk, and `columns` words the error.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.buffers import cuts_and_bytes, numbers_in, pieces, spans
from cachepipe.arrow.types import Array, arrow_numbers
from cachepipe.formats.text.column_types import ANY, NO_VALUE, TYPES, Unfit, text_parser
from cachepipe.formats.text.columns import JsonColumns, Row, Types

_DTYPES = {"int": np.int64, "float": np.float64, "bool": np.bool_}
_LONGEST_INT = 20


def keeping_types(rows: list[Row], types: Types) -> list[Row] | pa.RecordBatch:
    """Return converted rows as a batch if a column has only None, which would not show its type."""
    kinds = {name: TYPES.get(str(stated).removesuffix("?")) for name, stated in types}
    if None in kinds.values() or not any(all(row[n] is None for row in rows) for n in kinds):
        return rows
    try:
        return pa.RecordBatch.from_pylist(rows, pa.schema(kinds))
    except (pa.ArrowException, OverflowError, UnicodeError):  # the row writer names the row
        return rows


def json_batch(batch: pa.RecordBatch, columns: JsonColumns) -> pa.RecordBatch | None:
    arrays = {}
    for name, stated in columns.types:
        array = batch[name] if name in batch.schema.names else None
        if array is None and stated is None and columns.may_lack:
            continue
        if stated not in (None, ANY):
            array = _typed_json(pa.nulls(len(batch)) if array is None else array, str(stated))
        if array is None:
            return None
        arrays[name] = array
    # A field's metadata says whether its JSON was inferred.
    marks = {field.name: field.metadata for field in batch.schema}
    fields = [
        pa.field(name, array.type, metadata=marks.get(name)) for name, array in arrays.items()
    ]
    return pa.record_batch(list(arrays.values()), pa.schema(fields)) if arrays else None


def _typed_json(array: pa.Array, stated: str) -> pa.Array | None:
    kind = TYPES.get(stated.removesuffix("?"))
    if kind is None or (array.null_count and not stated.endswith("?")):
        return None
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if {array.type, kind} != {pa.int64(), pa.float64()}:
        return None
    if kind == pa.int64() and not (np.abs(numbers_in(array, np.float64)) < 2**53).all():
        return None
    return _cast(array, kind)


def typed_text(strings: pa.Array, stated: str | None, decimal: str) -> pa.Array | None:
    """Return a CSV column as its stated type."""
    if stated in (None, "string"):
        return strings
    assert stated is not None
    kind, is_optional = stated.removesuffix("?"), stated.endswith("?")
    cuts, data = cuts_and_bytes(strings)
    if kind == "string":
        return pieces(data, cuts, cuts[1:] > cuts[:-1])
    numbers = _plain_numbers(cuts, data, kind, is_optional, decimal)
    if numbers is None and is_optional and len(missing := rows_among(strings, NO_VALUE[1:])):
        ends = cuts[1:].copy()
        ends[missing] = cuts[missing]
        emptied = cuts_and_bytes(spans(data, cuts[:-1], ends))
        numbers = _plain_numbers(*emptied, kind, is_optional, decimal)
    if numbers is None:
        return _each_distinct(strings, text_parser(stated, decimal), _DTYPES[kind])
    return numbers


def _plain_numbers(
    cuts: Array, data: Array, kind: str, is_optional: bool, decimal: str
) -> pa.Array | None:
    """Arrow takes spellings that we refuse, such as 0x1F, so it is shown plain numbers only."""
    sizes = np.diff(cuts)
    if kind == "bool" or (kind == "int" and sizes.max() > _LONGEST_INT):
        return None
    if kind == "float" and decimal == ",":
        if (data == ord(".")).any():
            return None
        data = np.where(data == ord(","), ord("."), data)
    # From the minus sign to 9 there is only "/" that no number has, and Arrow refuses that.
    others = data.take(np.flatnonzero(data - ord("-") > ord("9") - ord("-"))).tobytes()
    if others.translate(None, b"+eE" if kind == "float" else b""):
        return None
    is_valid = sizes > 0 if is_optional and not sizes.all() else None
    return _cast(pieces(data, cuts, is_valid), TYPES[kind])


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode("utf-8", "replace") for text in texts]
    return pieces(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))


def rows_among(strings: pa.Array, words: Sequence[str]) -> Array:
    """Return the rows that hold one of `words`. Their last bytes rule out most numbers."""
    cuts, data = cuts_and_bytes(strings)
    is_last = np.zeros(256, bool)
    is_last[[word.encode("utf-8", "replace")[-1] for word in words if word]] = True
    is_empty = cuts[1:] == cuts[:-1]
    may_be = is_last[data.take(cuts[1:] - 1)] | is_empty if len(data) else is_empty
    if not len(rows := np.flatnonzero(may_be)):
        return rows
    import pyarrow.compute as pc

    are_words = pc.is_in(strings.take(arrow_numbers(rows)), text_array(words))
    return rows[numbers_in(pc.indices_nonzero(are_words), np.uint64)]


def _each_distinct(strings: pa.Array, parse: Callable[[str], Any], dtype: type) -> pa.Array | None:
    encoded = strings.dictionary_encode()
    try:
        values = list(map(parse, encoded.dictionary.to_pylist()))
    except Unfit:
        return None
    is_valid = np.array([value is not None for value in values])
    filled = [0 if value is None else value for value in values]
    return arrow_numbers(np.array(filled, dtype), is_valid).take(encoded.indices)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        return None
