"""The columns that a Parquet file stores: one for each leaf of its nested types."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa


class Leaf(NamedTuple):
    number: int  # among the file's stored columns
    column: str  # the top-level column that it belongs to
    kind: pa.DataType


def leaves_of(schema: pa.Schema) -> list[Leaf]:
    pairs = ((field.name, kind) for field in schema for kind in _leaf_types(field.type))
    return [Leaf(number, *pair) for number, pair in enumerate(pairs)]


def _leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if not pa.types.is_nested(kind):
        yield kind
    for number in range(kind.num_fields):
        yield from _leaf_types(kind.field(number).type)


def leaf_values(array: pa.Array) -> pa.Array:
    """Return the values of a column that was read with only one of its leaves."""
    while True:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        elif pa.types.is_struct(array.type):
            array = array.field(0)
        elif array.type.num_fields:
            array = array.values
        else:
            return array
