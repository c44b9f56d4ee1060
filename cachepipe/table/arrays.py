"""A table of a caller's own arrays and lists, as `Dataset.from_arrays` takes them."""

import contextlib
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast, storable_type
from cachepipe.arrow.conflicts import RowConflict, json_remedy
from cachepipe.arrow.encode import encode
from cachepipe.arrow.infer import is_tensor
from cachepipe.arrow.json_exchange import imported_array, imported_type
from cachepipe.arrow.series import unwrapped
from cachepipe.table.columns import ArrayColumn, ArrowColumn
from cachepipe.table.tables import Column, Table


def table_of_arrays(arrays: Mapping[str, Any], *, copies_flat: bool = False) -> Table:
    """With `copies_flat`, arrays of one number a row are copied, so later edits do not show."""
    if not arrays:
        raise TypeError("Give at least one column, as in Dataset.from_arrays(x=array).")
    columns = {name: _wrap(name, array) for name, array in arrays.items()}
    for name, column in columns.items():
        if copies_flat and isinstance(column, ArrayColumn) and column.array.ndim == 1:
            columns[name] = ArrayColumn(column.array.copy())
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns must have one length, but have {lengths}.")
    return Table(columns, lengths.popitem()[1], "tuple")


def _wrap(name: str, values: Any) -> Column:
    if not isinstance(values, np.ndarray) and is_tensor(type(values)):
        values = values.detach().numpy()
    values = unwrapped(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        kind = storable_type(imported_type(values.type))
        arrays = [values] if isinstance(values, pa.Array) else values.chunks
        arrays = [imported_array(array, name, "from_arrays") for array in arrays]
        if len(arrays) > 1:
            with contextlib.suppress(pa.ArrowInvalid):  # Over 2 GB of text stays in its chunks.
                arrays = [pa.concat_arrays(arrays)]
        return ArrowColumn(kind, [cast(array, kind) for array in arrays if len(array)])
    if hasattr(values, "__array__"):
        values = np.asanyarray(values)
        masked = hasattr(values, "mask")
        if values.ndim and values.dtype.kind in types.NUMBER_KINDS and not masked:
            return ArrayColumn(np.asarray(values))
        if values.dtype.kind not in "mM":  # As Python values, nanoseconds would be plain ints.
            values = values.tolist()
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__len__"):
        raise TypeError(f"Column {name!r} must be an array or a list, with one item for each row.")
    rows = [(value,) for value in values]
    if not rows:
        return ArrowColumn(pa.null(), [])
    try:
        return _wrap(name, encode(rows, (name,), None)[0].column(0))
    except RowConflict as conflict:
        remedy = "Convert the values first."
        if conflict.remedy == json_remedy(name):
            remedy = (
                "To keep such values as they are, store them as JSON: "
                f"Pipe({{{name!r}: v}} for v in values).cache(name, json=[{name!r}])."
            )
        raise RowConflict(conflict.row, name, conflict.reason, remedy, conflict.path) from None
