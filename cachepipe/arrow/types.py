"""How Python's and NumPy's values are spelled as Arrow types.

Arrow has one kind of sequence where Python has lists, tuples and arrays. The name of a list type's
item field says which one was stored, so any Arrow reader still sees plain lists.
"""

import copyreg
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

Array = np.ndarray[Any, np.dtype[Any]]
Shape = Literal["tuple", "list", "dict", "value"]
# The way from a column to a nested field: dict keys, positions in tuples, and `ITEMS`.
FieldPath = tuple[str | int | None, ...]
ITEMS = None

# Schema metadata by which a record batch says what its rows are.
SHAPE_KEY = b"cachepipe.shape"
# Schema metadata of a batch that a reader made. The writer may cut such a batch to fit a file.
READ_KEY = b"cachepipe.read"
# Schema metadata of a Parquet file that `Dataset.write` made: its rows' shape, and their columns.
WRITTEN_KEY = b"cachepipe.written"
# Field metadata of a struct that stands for a list or tuple of unlike values, such as (1, "a").
SEQUENCE_KEY = b"cachepipe.sequence"
# Field metadata of a JSON column that nobody asked for: its dicts were irregular.
INFERRED_KEY = b"cachepipe.inferred"
# Names of a list type's item field.
LIST, TUPLE, ARRAY = "item", "tuple", "ndarray"

# A JSON column, as it is stored. Other libraries give and get `pyarrow.json_()`: see `arrow_json`.
JSON = pa.opaque(pa.large_string(), "json", "cachepipe")

DEEPEST_TYPE = 63  # Arrow refuses to write more levels of lists and structs to a file
TOO_DEEP = f"it is nested more than {DEEPEST_TYPE} deep, which Arrow cannot store"

NUMBER_KINDS = "biuf"
_DTYPES: dict[int, np.dtype[Any]] = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(
        np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    )
}
_VIEWS = {pa.string_view().id, pa.binary_view().id}
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_BASIC = {*_DTYPES, *(kind.id for kind in (*_STRINGS, pa.null(), pa.date32(), pa.timestamp("s")))}


def _reduce_fixed_size_list(kind: pa.FixedSizeListType) -> tuple[Any, ...]:
    """pyarrow pickles this type without its item field, so arrays would come back as lists."""
    is_plain = kind.value_field.equals(pa.field(LIST, kind.value_type), check_metadata=True)
    return pa.list_, (kind.value_type if is_plain else kind.value_field, kind.list_size)


copyreg.pickle(pa.FixedSizeListType, _reduce_fixed_size_list)


class Misfit(Exception):
    """Values that one Arrow type cannot hold unchanged. Callers add the row and the column."""

    path: FieldPath = ()


class Irregular(Misfit):
    """Dicts that differ in their keys or in the kind of a value. No struct gives them back."""


class ShownList:
    """A base of arrays that only show a list to a function. They are stored as that list."""

    __slots__ = ()


class inside:
    """Adds a step to the path of a `Misfit` that is raised within it."""

    def __init__(self, step: str | int | None) -> None:
        self._step = step

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Misfit):
            error.path = (self._step, *error.path)


class CannotShare(Exception):
    """Its message is the reason why a column needs a copy."""


class ArrayLayout(NamedTuple):
    """Numbers in nested lists: the size of each level, `None` where it varies."""

    dtype: np.dtype[Any]
    dims: tuple[int | None, ...]


def number_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    return _DTYPES.get(kind.id)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.OpaqueType) and bool(kind == JSON)


def holds(kind: pa.DataType, test: Callable[[pa.DataType], object]) -> bool:
    """Whether the type, or any that is nested in it, passes `test`."""
    return any(map(test, walk(kind))) if kind.num_fields else bool(test(kind))


def is_basic(kind: pa.DataType) -> bool:
    """Whether it is a plain number, text, bytes, a date, a timestamp or None."""
    return kind.id in _BASIC


def special_fields(schema: pa.Schema) -> list[pa.Field]:
    """Skip the basic columns, which may be thousands, in a search for nested or encoded types."""
    return [schema.field(at) for at, kind in enumerate(schema.types) if kind.id not in _BASIC]


def any_special(schema: pa.Schema, test: Callable[[pa.DataType], object]) -> bool:
    """Whether the type of one of the `special_fields` passes `test`."""
    return any(test(kind) for kind in schema.types if kind.id not in _BASIC)


def holds_json(kind: pa.DataType) -> bool:
    return holds(kind, is_json)


def without_inferred_mark(field: pa.Field) -> pa.Field:
    if INFERRED_KEY not in (field.metadata or ()):
        return field
    others = {key: each for key, each in field.metadata.items() if key != INFERRED_KEY}
    return field.with_metadata(others) if others else field.remove_metadata()


def with_inferred_mark(field: pa.Field) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), INFERRED_KEY: b""})


def is_dict(kind: pa.DataType) -> bool:
    """Whether the type's values are Python dicts."""
    return bool(pa.types.is_map(kind) or (pa.types.is_struct(kind) and not stored_as(kind)))


def holds_dicts(kind: pa.DataType) -> bool:
    return holds(kind, is_dict)


def is_view(kind: pa.DataType) -> bool:
    return kind.id in _VIEWS


def is_encoding(kind: pa.DataType) -> bool:
    return is_view(kind) or isinstance(kind, pa.DictionaryType)


def walk(kind: pa.DataType) -> Iterator[pa.DataType]:
    """Yield a type and all that are nested in it."""
    pending = [kind]
    while pending:
        yield (kind := pending.pop())
        pending += (kind.field(number).type for number in range(kind.num_fields))


def with_children(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Return a struct, map or list type with `change` applied to the types directly inside it."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change(field.type))

    if pa.types.is_struct(kind):
        return pa.struct(map(changed, kind))
    if pa.types.is_map(kind):
        key, item = changed(kind.key_field), changed(kind.item_field)
        is_same = (key, item) == (kind.key_field, kind.item_field)
        return kind if is_same else pa.map_(key, item, kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(changed(kind.value_field))
    if is_list(kind):
        size = fixed_size(kind)
        return pa.list_(changed(kind.value_field), -1 if size is None else size)
    return kind


def with_large_offsets(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        kind = pa.large_list(kind.value_field)
    large = {pa.string().id: pa.large_string(), pa.binary().id: pa.large_binary()}
    return large.get(kind.id) or with_children(kind, with_large_offsets)


def step_to(kind: pa.DataType, field: pa.Field) -> str | int | None:
    """Return how a `FieldPath` goes from a nested type to one of its fields."""
    if not pa.types.is_struct(kind):
        return ITEMS
    name: str = field.name
    return int(name) if SEQUENCE_KEY in (field.metadata or ()) else name


def path_past(kind: pa.DataType, levels: int) -> FieldPath | None:
    """Return the way to a part of the type that is nested in more than that many levels."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if kind.num_fields and not levels:
        return ()
    for field in map(kind.field, range(kind.num_fields)):
        if (path := path_past(field.type, levels - 1)) is not None:
            return step_to(kind, field), *path
    return None


def fixed_size(kind: pa.DataType) -> int | None:
    return kind.list_size if isinstance(kind, pa.FixedSizeListType) else None


def stored_as(kind: pa.DataType) -> str | None:
    """Return which Python sequence the type stands for: `LIST`, `TUPLE`, `ARRAY` or none."""
    if is_list(kind):
        name: str = kind.value_field.name
        return name if name in (TUPLE, ARRAY) else LIST
    if pa.types.is_struct(kind) and kind.num_fields:
        return (kind.field(0).metadata or {}).get(SEQUENCE_KEY, b"").decode() or None
    return None


def layout_of(kind: pa.DataType) -> ArrayLayout | None:
    dims = []
    while is_list(kind):
        dims.append(fixed_size(kind))
        kind = kind.value_type
    dtype = number_dtype(kind)
    return None if dtype is None else ArrayLayout(dtype, tuple(dims))


def with_default_dtype(kind: pa.DataType) -> pa.DataType:
    """Return floats for arrays that are all empty, and so gave no type. Others keep theirs."""
    is_untyped = stored_as(kind) == ARRAY and pa.types.is_null(kind.value_type)
    return with_children(kind, lambda _: pa.float64()) if is_untyped else kind


def list_items(array: pa.Array) -> tuple[Array, pa.Array]:
    """Return a list array's offsets, from zero, and the items that they point into."""
    size = fixed_size(array.type)
    if size is not None:
        items = array.values.slice(array.offset * size, len(array) * size)
        return np.arange(len(array) + 1) * size, items
    offsets = buffer_offsets(array)
    start, stop = int(offsets[0]), int(offsets[-1])
    return offsets - start, array.values.slice(start, stop - start)


def buffer_offsets(array: pa.Array) -> Array:
    """Return the offsets of text, bytes or lists as they are stored, without copying."""
    kind = array.type
    large = kind in (pa.large_string(), pa.large_binary()) or pa.types.is_large_list(kind)
    dtype = np.dtype(np.int64 if large else np.int32)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def arrow_numbers(values: Array, is_valid: Array | None = None) -> pa.Array:
    """Return flat numbers as Arrow. `pa.array` would import pandas where it is installed."""
    data = (
        bitmap(values) if values.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(values))
    )
    validity = None if is_valid is None else bitmap(is_valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def make_list(
    kind: pa.DataType, offsets: Array, items: pa.Array, nulls: Array | None = None
) -> pa.Array:
    mask = None if nulls is None or not nulls.any() else pa.array(nulls)
    if fixed_size(kind) is not None:
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=mask)
    maker = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
    width = np.int64 if pa.types.is_large_list(kind) else np.int32
    if len(offsets) and offsets[-1] > np.iinfo(width).max:
        raise Misfit(f"{offsets[-1]:,} items are too many for one {kind}; use large_list")
    return maker.from_arrays(arrow_numbers(offsets.astype(width)), items, type=kind, mask=mask)


def make_bytes(data: bytes | Array, offsets: Array) -> pa.Array:
    """Return the pieces of `data` between the offsets, without a copy."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def make_map(kind: pa.DataType, offsets: Array, keys: pa.Array, items: pa.Array) -> pa.Array:
    if keys.null_count:
        raise Misfit("a map cannot have None as a key")
    return pa.MapArray.from_arrays(offsets, keys, items, type=kind)


def map_items(array: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Return a map array's offsets, from zero, and the keys and items that they point into."""
    offsets, pairs = list_items(array)
    return offsets, pairs.field(0), pairs.field(1)


def check_sizes(sizes: Array, kind: pa.DataType) -> None:
    size = fixed_size(kind)
    if size is not None and (sizes != size).any():
        raise Misfit(f"found {sizes[sizes != size][0]} items where {size} are expected")


def safe_to_take(array: pa.Array) -> pa.Array:
    """Return the array, or a copy if Arrow's `take` and `filter` would give wrong values of it.

    They apply a slice's offset twice where one fixed-size list holds another, as in an image.
    """
    return pa.concat_arrays([array]) if holds_matrices(array.type) and _is_cut(array) else array


def holds_matrices(kind: pa.DataType) -> bool:
    return bool(kind.num_fields) and holds(kind, _is_matrix)


def _is_matrix(kind: pa.DataType) -> bool:
    return bool(fixed_size(kind) and fixed_size(kind.value_type))


def _is_cut(array: pa.Array) -> bool:
    if array.offset or not array.type.num_fields:
        return bool(array.offset)
    return any(map(_is_cut, array.flatten() if pa.types.is_struct(array.type) else [array.values]))


def with_nulls(present: pa.Array, nulls: Array) -> pa.Array:
    """Spread values over the rows that are not null."""
    if not nulls.any():
        return present
    if not _holds_views(present.type):
        return safe_to_take(present).take(pa.array((~nulls).cumsum() - 1, mask=nulls))
    # Arrow cannot `take` views, so they are joined run by run.
    runs, used, null = [], 0, pa.nulls(len(nulls), present.type)
    for run in np.split(nulls, np.flatnonzero(np.diff(nulls)) + 1):
        runs.append(null[: len(run)] if run[0] else present[used : (used := used + len(run))])
    return pa.concat_arrays(runs)


def without_nulls(array: pa.Array) -> pa.Array:
    if array.null_count == len(array):  # Arrow cannot make an empty array with JSON nested in it
        return array[:0]
    if not _holds_views(array.type):
        return safe_to_take(array).drop_null()
    edges = np.flatnonzero(np.diff(np.asarray(array.is_valid()), prepend=False, append=False))
    return pa.concat_arrays([array[:0], *(array[a:b] for a, b in edges.reshape(-1, 2).tolist())])


def _holds_views(kind: pa.DataType) -> bool:
    return holds(kind, lambda each: is_view(getattr(each, "storage_type", each)))


def make_struct(fields: list[pa.Field], children: list[pa.Array], nulls: Array) -> pa.Array:
    if not fields:
        return pa.array([None if null else {} for null in nulls], pa.struct([]))
    mask = pa.array(nulls) if nulls.any() else None
    return pa.StructArray.from_arrays(children, fields=fields, mask=mask)
