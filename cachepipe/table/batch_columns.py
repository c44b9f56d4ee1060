"""Python columns to a `Batch`, and what `map_batches` gets back from a function to rows."""

from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast
from cachepipe.arrow.decode import assemble, python_values
from cachepipe.arrow.encode import KnownRows
from cachepipe.arrow.infer import from_numpy, infer, infer_exactly, is_tensor
from cachepipe.arrow.json_exchange import imported_array
from cachepipe.arrow.series import unwrapped
from cachepipe.arrow.types import Misfit
from cachepipe.table.columns import batch_column
from cachepipe.table.list_rows import ListRow, ListRows, with_list_rows


def as_batch_column(values: list[Any]) -> tuple[Any, pa.Array | list[Any] | None]:
    """Return numbers as `map_batches` shows them, and what to store if they are passed on.

    That is their Arrow array, unless it has floats for ints. Other values stay a list.
    """
    if isinstance(_first_leaf(values), str | bytes):
        return values, None
    exact = _as_arrow(values, infer_exactly)
    if (array := _as_arrow(values, infer) if exact is None else exact) is None:
        return values, None
    column = with_list_rows(batch_column(array), array.type)
    return (
        (values, None) if isinstance(column, list) else (column, values if exact is None else array)
    )


def rows_of_columns(columns: Mapping[Any, Any]) -> pa.RecordBatch | list[dict[str, Any]]:
    """Return a record batch if one holds the values. Raise `Misfit` if they are no columns."""
    lists = {name: _as_column(name, values) for name, values in columns.items()}
    lengths = {name: len(values) for name, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise Misfit(f"columns of unequal lengths, {lengths}")
    if not any(lengths.values()):
        return []
    given = {name: each for name, each in lists.items() if isinstance(each, pa.Array)}
    arrays = [
        given[n] if n in given else _as_arrow(each, infer_exactly) for n, each in lists.items()
    ]
    if all(array is not None for array in arrays):
        return pa.RecordBatch.from_arrays(arrays, list(lists))
    values = [python_values(each) if name in given else each for name, each in lists.items()]
    fields = {name: pa.field(name, array.type) for name, array in given.items()}
    return KnownRows(assemble(values, list(lists), "dict"), None, {**fields})


def _as_column(name: Any, values: Any) -> pa.Array | list[Any]:
    if not isinstance(name, str):
        raise Misfit(f"a column whose name, {name!r}, is not text")
    if not hasattr(values, "iloc"):
        values = unwrapped(values)
    if isinstance(values, pa.ChunkedArray):
        return python_values(imported_array(values, name, "a batch"))
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, list):
        return _without_list_rows(values)
    if is_tensor(type(values)):
        values = values.numpy(force=True)
    if hasattr(values, "iloc"):  # pandas marks a missing value with NaN, even among text
        values = values.astype(object).where(values.notna(), None) if values.hasnans else values
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.ndim:
        if values.dtype.kind in types.NUMBER_KINDS and not hasattr(values, "mask"):
            # A function may fill the same array again for its next batch.
            numbers = np.array(values) if values.flags.writeable else np.asarray(values)
            return from_numpy(numbers, types.LIST if isinstance(values, ListRows) else types.ARRAY)
        return list(values) if values.dtype.kind in "mM" else values.tolist()
    is_one_value = isinstance(values, str | bytes | Mapping | Set | np.ndarray)
    if is_one_value or not hasattr(values, "__len__"):
        raise Misfit(f"a {type(values).__name__} as the column {name!r}, which must be a list")
    return _without_list_rows(list(values))


def _without_list_rows(values: list[Any]) -> pa.Array | list[Any]:
    """What was given as a list is stored as one, in the type of its numbers."""
    kinds = set(map(type, values))
    if ListRow not in kinds:
        return values
    if kinds == {ListRow} and all(row.ndim == 1 for row in values):
        arrays = infer(list(map(np.asarray, values)))
        return cast(arrays, pa.list_(arrays.type.value_type))
    return [value.tolist() if isinstance(value, ListRow) else value for value in values]


def _as_arrow(values: list[Any], to_arrow: Callable[[list[Any]], pa.Array]) -> pa.Array | None:
    """Dicts and mixed values are left to the row writer, which knows the types that were given."""
    if isinstance(_first_leaf(values), Mapping):
        return None
    try:
        array = to_arrow(values)
    except (Misfit, RecursionError):
        return None
    has_dicts = types.holds_json(array.type) or types.holds(array.type, pa.types.is_struct)
    return None if has_dicts else array


def _first_leaf(value: Any) -> Any:
    pending = [iter([value])]
    while pending:
        for item in pending[-1]:
            if isinstance(item, list | tuple):
                pending.append(iter(item))
                break
            if item is not None:
                return item
        else:
            pending.pop()
    return None
