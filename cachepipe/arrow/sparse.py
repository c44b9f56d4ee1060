"""Noticing dicts whose keys are data, such as words or ids, where they cannot be stored as JSON.

Those are the rows themselves, and dicts that hold bytes or arrays. Each distinct key becomes a
column with a slot in every row, so time and space grow with the square of the number of rows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import Misfit
from cachepipe.errors import CachepipeError, warn
from cachepipe.limits import SPARSENESS

# Dicts get a warning if they have this many keys in all, and each uses under a tenth on average.
_MANY_KEYS = 256
_SLOTS_PER_VALUE = 10

_FOR_ROWS = (
    'To keep each as it is, put .map(lambda row: {"value": row}) before .cache. '
    "To keep only some keys, give the reader columns=."
)
_FOR_COLUMN = "To keep each as it is, give the column a pyarrow.map_ type in schema=."


class SparseKeys:
    """Watches the keys of a dataset's rows as they pile up. It warns once, and refuses at a limit.

    `typed_names` are the columns whose types were given.
    """

    def __init__(self, typed_names: Collection[str], *, may_warn: bool = True) -> None:
        self._typed_names, self._may_warn = typed_names, may_warn
        self._fullest: dict[tuple[str, ...], float] = {}  # values to a dict, by the path to it

    def check_rows(self, rows: Sequence[Any]) -> None:
        """Look at Python rows, before any memory is spent on their empty slots."""
        if isinstance(rows[0], Mapping) and all(map(_is_mapping, set(map(type, rows)))):
            keys = len(set(chain.from_iterable(rows)))
            self._check((), keys, sum(map(len, rows)) / len(rows), may_refuse=True)

    def check_batch(self, before: pa.Schema | None, now: pa.Schema, batch: pa.RecordBatch) -> None:
        """Look at a batch that changed the schema. This finds keys that pile up slowly."""
        # A file's own columns are never refused, however empty they are.
        may_refuse = before is not None
        self._check((), len(now), _filled(batch.columns, len(batch)), may_refuse=may_refuse)
        for name in (field.name for field in types.special_fields(batch.schema)):
            if name not in self._typed_names:
                for found in _structs_in(batch[name], now.field(name).type, (name,)):
                    self._check(*found, may_refuse=may_refuse)

    def _check(self, path: tuple[str, ...], keys: int, filled: float, *, may_refuse: bool) -> None:
        filled = self._fullest[path] = max(filled, self._fullest.get(path, 1))
        if keys < _MANY_KEYS or (not path and len(self._typed_names) >= keys):
            return
        subject = f"The column {path[0]!r} holds dicts" if path else "The rows are dicts"
        remedy = _FOR_COLUMN if path else _FOR_ROWS
        if may_refuse and keys > SPARSENESS.value * filled:
            raise CachepipeError(f"{subject} with {_too_sparse(keys)}. {remedy}")
        if self._may_warn and keys > _SLOTS_PER_VALUE * filled:
            self._may_warn = False
            warn(
                f"{subject} with hundreds of different keys, and each has few of them. Every key "
                "is stored for every row, with None where it is absent, so the dataset may grow "
                f"very large. {remedy}"
            )


def refuse_sparse_dicts(dicts: Sequence[Any], keys: int) -> None:
    """Raise `Misfit` before a struct with that many fields is made of these dicts."""
    sizes = [len(each) for each in dicts if each]
    if keys >= _MANY_KEYS and keys * len(sizes) > SPARSENESS.value * sum(sizes):
        raise Misfit(f"its dicts have {_too_sparse(keys)}. {_FOR_COLUMN[:-1]}")


def _too_sparse(keys: int) -> str:
    return (
        f"{keys:,} different keys, and each has very few of them. Storing every key for every row "
        f"is past the limit of {SPARSENESS.value:,} {SPARSENESS.unit} ({SPARSENESS.variable})"
    )


def _is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def _filled(fields: Sequence[pa.Array], dicts: int) -> float:
    """Return how many of the fields have a value in the average dict."""
    return sum(len(each) - each.null_count for each in fields) / max(dicts, 1)


def _structs_in(
    array: pa.Array, kind: pa.DataType, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], int, float]]:
    """Yield the path to each struct, its keys in `kind`, and how many of them `array` fills."""
    if types.is_list(kind) and types.is_list(array.type):
        yield from _structs_in(types.list_items(array)[1], kind.value_type, path)
    elif pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        children = array.flatten()
        yield path, kind.num_fields, _filled(children, len(array) - array.null_count)
        for name, child in zip(array.type.names, children, strict=True):
            if child.type.num_fields:
                yield from _structs_in(child, kind.field(name).type, (*path, name))
