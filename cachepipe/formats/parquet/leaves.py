"""The columns that a Parquet file stores: one for each leaf of its nested types."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from cachepipe.arrow.types import is_basic


class Leaf(NamedTuple):
    number: int  # among the file's stored columns
    column: str  # the top-level column that it belongs to
    kind: pa.DataType


def leaves_of(schema: pa.Schema) -> list[Leaf]:
    pairs = (
        (name, leaf)
        for name, kind in zip(schema.names, schema.types, strict=True)
        for leaf in ([kind] if is_basic(kind) else _leaf_types(kind))
    )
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
