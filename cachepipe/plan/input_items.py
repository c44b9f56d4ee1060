"""What a pipe makes of the object that it is given as its items."""

import collections
import itertools
import sys
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Sized, ValuesView
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import features, json_exchange, labels
from cachepipe.arrow.series import unwrapped
from cachepipe.plan import item_replay, table_rows
from cachepipe.plan.nodes import Origin
from cachepipe.plan.origins import Items
from cachepipe.sources import Listing
from cachepipe.sources.source import LocalSources

_STEADY = (
    tuple,
    range,
    dict,
    KeysView,
    ValuesView,
    ItemsView,
    collections.deque,
    np.ndarray,
    Listing,
    LocalSources,
)
_ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)
_DEEPEST_WRAPPER = 3


def origin_of(given: Any) -> Origin:
    """Return the start of a pipe of anything but a pipe, a `Dataset` or one source."""
    datasets = sys.modules.get("datasets")  # a program may have a module of its own by that name
    if isinstance(given, getattr(datasets, "Dataset", ())) and hasattr(given, "cache_files"):
        from cachepipe.plan.datasets_input import DatasetsRows

        return DatasetsRows.of(given)
    if isinstance(given, getattr(datasets, "DatasetDict", ())):
        raise TypeError('Give Pipe one split of a DatasetDict, as in Pipe(splits["train"]).')
    if isinstance(given, getattr(sys.modules.get("polars"), "LazyFrame", ())):
        raise TypeError("A LazyFrame has no rows yet. Give Pipe frame.collect().")
    if _is_stream(given):
        from cachepipe.plan.arrow_input import StreamRows

        return StreamRows.of(given)
    return Items(as_items(given))


def _is_stream(value: Any) -> bool:
    """Whether it is read as Arrow, with its own types.

    A table's or a frame's are inferred, unless values would not show JSON, labels or images, or
    there are no values to show its columns.
    """
    kind = type(value)
    if not hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "iloc"):
        return False
    if isinstance(value, pa.Table | pa.RecordBatch):
        has_features = any(map(labels.has_names, schema := value.schema)) or features.stated(schema)
        return (
            not len(value)
            or bool(has_features)
            or any(map(json_exchange.holds_arrow_json, schema.types))
        )
    if hasattr(kind, "iter_slices"):  # Polars
        return "arrow.json" in str(value.schema) or (
            not len(value) and "Object" not in str(value.schema)
        )
    is_column = isinstance(value, Iterable) and (hasattr(kind, "dtype") or hasattr(kind, "type"))
    return not is_column


def as_items(given: Any) -> Iterable[Any]:
    """Return an iterable that is safe to go through for a key, and then again for the rows."""
    if isinstance(given, set | frozenset):
        raise TypeError("A set has no fixed order. Give Pipe sorted(items).")
    if isinstance(given := unwrapped(given), list) or type(given) is tuple:
        return tuple(given)
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return table_rows.ColumnValues(given)
    if isinstance(given, pa.Table | pa.RecordBatch) or table_rows.is_data_frame(given):
        return table_rows.TableRows(given)
    if not isinstance(given, Iterable) and not hasattr(given, "__getitem__"):
        raise TypeError(f"Pipe takes an iterable of items, not a {type(given).__name__}.")
    if isinstance(given, Mapping) and _holds_columns(given):
        raise TypeError(
            "Pipe was given a dict of columns, and a loop over a dict gives only its keys: "
            f"{', '.join(map(repr, list(given)[:5]))}. For its rows, use "
            "Pipe(pyarrow.table(columns)) or Dataset.from_arrays(**columns). For its keys, use "
            "Pipe(list(columns))."
        )
    if isinstance(given, _STEADY):
        return given
    is_one_shot = isinstance(given, Iterator) or _wraps_iterator(given, _DEEPEST_WRAPPER)
    return item_replay.Replay(given) if is_one_shot else item_replay.Unsteady(given)


def _holds_columns(mapping: Mapping[Any, Any]) -> bool:
    lengths = set()
    for name, values in mapping.items():
        is_scalar = isinstance(values, str | bytes | Mapping) or getattr(values, "ndim", 1) == 0
        if not isinstance(name, str) or is_scalar or not isinstance(values, Sized):
            return False
        lengths.add(len(values))
    return len(lengths) == 1


def _wraps_iterator(value: object, depth: int) -> bool:
    """Whether all that an object holds is a one-shot iterator, as with a progress bar."""
    if any(base.__module__.startswith("torch") for base in type(value).__mro__):
        return False  # its loaders and datapipes keep the iterator of their last pass
    held = [
        each
        for each in getattr(value, "__dict__", {}).values()
        # The object may rewind a file, and holding a large one would fill the memory.
        if isinstance(each, Iterable) and not hasattr(each, "read")
        if not isinstance(each, (str, bytes, *_ENDLESS))
    ]
    if len(held) != 1:  # then its items may well come from another of them
        return False
    return isinstance(held[0], Iterator) or (depth > 1 and _wraps_iterator(held[0], depth - 1))
