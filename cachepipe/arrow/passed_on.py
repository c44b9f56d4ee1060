"""Keeping the type of a column whose Python values a function passes on.

Inference cannot tell that a number was an int8, or that a dict was a map. So the values of such
columns are noted before the function runs, and looked for, by identity, in what it returns.
"""

import io
import pickle
from collections.abc import Iterable, Mapping, Sequence
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import labels, types
from cachepipe.arrow.cast import cast, family_of
from cachepipe.arrow.decode import batch_shape, numbers, python_values
from cachepipe.arrow.typed import is_never_inferred, typed
from cachepipe.arrow.types import Misfit

# Where a column's value is in a row: a dict's key, a tuple's position, or None for the whole row.
# Within the pairs of a `join`, it is a side and the slot there.
Slot = str | int | None | tuple[int, Any]
Fields = Mapping[Slot, pa.Field]

_INFERRED = {kind.id for kind in (pa.string(), pa.binary(), pa.int64(), pa.float64(), pa.bool_())}
_SHARED = (int, str, bytes, type(None))
_SHARED_TYPES = {*_SHARED, bool}
_MAPPINGS = (dict, Mapping)  # the first is quicker to test for
_ABSENT = object()


def fields_to_keep(batch: pa.RecordBatch) -> Fields:
    """Return the columns whose types, or labels' names, inference might not find again."""
    shape, schema = batch_shape(batch), batch.schema
    slots: Iterable[Slot] = range(len(schema))
    if shape in ("dict", "value"):
        slots = schema.names if shape == "dict" else [None]
    return {
        slot: types.without_inferred_mark(field).with_nullable(True)
        for slot, field in zip(slots, schema, strict=True)
        if not _is_inferred(field.type) or labels.has_names(field)
    }


def common_fields(each: Sequence[Fields]) -> Fields:
    """Return the fields of several blocks together. Labels keep names only if all have the same."""
    fields = {slot: field for known in each for slot, field in known.items()}
    return {
        slot: labels.with_common_names(
            field, *(known.get(slot, field.remove_metadata()) for known in each)
        )
        for slot, field in fields.items()
    }


def are_same_fields(first: Fields, second: Fields) -> bool:
    """Unlike `==`, this heeds the names of labels."""
    return first == second and all(f.equals(second[s], True) for s, f in first.items())


def labels_in_pairs(*sides: Fields) -> Fields:
    """Return where the pairs of these sides' rows have labels."""
    slots = ((side, *each) for side, fields in enumerate(sides) for each in fields.items())
    return {(side, slot): field for side, slot, field in slots if labels.has_names(field)}


class GivenValues:
    """The values of some columns in the rows that a function is about to get."""

    def __init__(self, rows: Sequence[Any], fields: Fields) -> None:
        self._fields = fields
        self._values = {slot: _values_at(rows, slot) for slot in fields}
        self._labels = {slot: field for slot, field in fields.items() if labels.has_names(field)}
        self._indexed_rows: dict[int, dict[int, list[Slot]]] = {}

    def passed_on(self, results: Sequence[Any], origins: Sequence[int]) -> Fields:
        """Return the fields that the results keep. `origins` has the row that gave each result."""
        kept = {}
        for slot, values in _by_slot(results).items() if self._fields and results else ():
            for source in self._sources_of(slot, values, origins):
                field, given = self._fields[source], self._values[source]
                # No other type would hold JSON or a map, so they stay even if some rows changed.
                enough = any if is_never_inferred(field.type) else all
                pairs = zip(values, map(given.__getitem__, origins), strict=True)
                is_kept = enough(new is old for new, old in pairs if new is not None)
                if is_kept or (source == slot and _holds_maps(field.type)):
                    kept[slot] = field
                    break
            if slot not in kept and self._labels and int in map(type, values):
                for field in self._moved_labels(results[0], values, origins):
                    kept.setdefault(slot, field)
        return kept

    def _moved_labels(
        self, first: Any, values: list[Any], origins: Sequence[int]
    ) -> list[pa.Field]:
        """Find labels that have left their slot, by their values. They keep only their names."""
        return [
            pa.field(field.name, pa.int64(), metadata=field.metadata)
            for source, field in self._labels.items()
            if not _has_slot(first, source)
            if all(map(is_, values, map(self._values[source].__getitem__, origins)))
        ]

    def _sources_of(self, slot: Slot, values: list[Any], origins: Sequence[int]) -> list[Slot]:
        """Return the columns that `values` may come from: that of their slot, or a renamed one."""
        sources = [slot] if slot in self._values else []
        # Python shares small ints and short texts, so their identity shows nothing.
        if (sources and isinstance(slot, str)) or _SHARED_TYPES.issuperset(map(type, values)):
            return sources
        for row, value in zip(origins, values, strict=True):
            if not isinstance(value, _SHARED):
                return sources + self._slots_by_identity(row).get(id(value), [])
        return sources

    def _slots_by_identity(self, row: int) -> dict[int, list[Slot]]:
        """A search of the row for each column would take time with the columns squared."""
        if row not in self._indexed_rows:
            slots = self._indexed_rows[row] = {}
            for slot, given in self._values.items():
                slots.setdefault(id(given[row]), []).append(slot)
        return self._indexed_rows[row]


def are_same(values: Sequence[Any], given: Sequence[Any]) -> bool:
    return len(values) == len(given) and all(map(is_, values, given))


def _holds_maps(kind: pa.DataType) -> bool:
    """New dicts under a map's name stay a map if they fit it, as no struct could join the rest."""
    return types.holds(kind, pa.types.is_map)


def is_passed_on(values: Sequence[Any], given: Sequence[Any], kind: pa.DataType) -> bool:
    """Whether a batch function's column is the one that it was given, or part of it."""
    if are_same(values, given) or _holds_maps(kind):
        return True
    if not is_never_inferred(kind):
        return False
    identities = {id(value) for value in given if value is not None}
    return not identities.isdisjoint(map(id, values))


def in_type(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    """Return the values as `kind`, or None if that would change one. It may have been edited."""
    from cachepipe.arrow.infer import infer

    try:
        if types.is_json(kind):
            return typed(values, kind)
        if not is_never_inferred(kind) and _is_flat(kind):
            inferred = infer(values)
            array = cast(inferred, kind)
            if _has_same_values(inferred, array):
                return array
        array = typed(values, kind)
        return array if _frozen(python_values(array)) == _frozen(list(values)) else None
    except (Misfit, RecursionError):
        return None


def _is_inferred(kind: pa.DataType) -> bool:
    if kind.id in _INFERRED or types.stored_as(kind) == types.ARRAY:  # an array has a dtype
        return True
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return all(_is_inferred(kind.field(at).type) for at in range(kind.num_fields))
    return bool(pa.types.is_null(kind))


def _by_slot(rows: Sequence[Any]) -> Mapping[Any, list[Any]]:
    """Return the values in each slot that the first row has."""
    from cachepipe.arrow.infer import regular_columns

    if columns := regular_columns(rows):
        return columns
    return {slot: _values_at(rows, slot) for slot in _slots_of(rows[0])}


def _slots_of(row: Any) -> Iterable[Slot]:
    if isinstance(row, Mapping):
        return row
    return range(len(row)) if isinstance(row, tuple) else [None]


def _has_slot(row: Any, slot: Slot) -> bool:
    if isinstance(row, Mapping):
        return slot in row
    return isinstance(slot, int) if isinstance(row, tuple) else slot is None


def _values_at(rows: Sequence[Any], slot: Slot) -> list[Any]:
    if slot is None:
        return list(rows)
    if isinstance(slot, tuple):
        sides = _values_at(rows, slot[0])  # A row that has no match has None for a label.
        return [None if side is None else _values_at([side], slot[1])[0] for side in sides]
    if isinstance(slot, str):
        return [row.get(slot) if isinstance(row, _MAPPINGS) else _ABSENT for row in rows]
    return [
        row[slot] if isinstance(row, tuple | list) and slot < len(row) else _ABSENT for row in rows
    ]


def _is_flat(kind: pa.DataType) -> bool:
    return types.layout_of(kind) is not None or family_of(kind) in ("text", "bytes")


def _has_same_values(inferred: pa.Array, array: pa.Array) -> bool:
    """Compare text, or numbers in lists, without making Python values of them."""
    while types.is_list(inferred.type) and not inferred.null_count:
        if types.stored_as(inferred.type) != types.stored_as(array.type):
            return False
        inferred, array = types.list_items(inferred)[1], types.list_items(array)[1]
    if family_of(inferred.type) in ("text", "bytes"):
        return True
    if inferred.null_count or types.number_dtype(inferred.type) is None:
        return False
    if pa.types.is_floating(inferred.type) != pa.types.is_floating(array.type):
        return False
    return np.array_equal(numbers(inferred), numbers(array), equal_nan=True)


def _frozen(values: list[Any]) -> bytes:
    """Return bytes that are equal only for values of equal types, with keys in equal order."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True  # or an object that is shared would differ from two equal ones
    pickler.dump(values)
    return buffer.getvalue()
