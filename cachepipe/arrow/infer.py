"""Python values to one Arrow array, refusing whatever would not come back equal.

`pyarrow.array` alone turns text into bytes, booleans into numbers, sets into lists and naive times
into zoned ones, so containers are taken apart here and it only sees values of one family.

Dicts become a struct if they are regular: the same keys in the same order, and one kind of value
under each. Otherwise the whole column becomes JSON. If JSON cannot hold it, as with bytes, the
dicts are stored like rows: each key is a column, which is None where a dict lacks it.
"""

import contextlib
import datetime
import decimal
import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.buffers import array_of, plain_strings
from cachepipe.arrow.cast import cast, common_scalar
from cachepipe.arrow.json_text import to_json
from cachepipe.arrow.sparse import refuse_sparse_dicts
from cachepipe.arrow.token_lists import small_ints
from cachepipe.arrow.types import Array, Irregular, Misfit, inside
from cachepipe.value_types import types_of

_MAX_OFFSET = 2**31 - 1

# Makes the array of the values that are nested in others.
_Nested = Callable[[Sequence[Any]], pa.Array]

# In order: a bool is an int, and a datetime is a date.
_FAMILIES: dict[str, Any] = {
    "a bool": bool | np.bool_,
    "text": str,
    "bytes": bytes | bytearray | memoryview,
    "a NumPy time": np.datetime64 | np.timedelta64,
    "a number": int | float | np.integer | np.floating,
    "a list": list,
    "a tuple": tuple,
    "a dict": Mapping,
    "an array": np.ndarray,
    "a datetime": datetime.datetime,
    "a date": datetime.date,
    "a time": datetime.time,
    "a timedelta": datetime.timedelta,
    "a decimal": decimal.Decimal,
    "a UUID": uuid.UUID,
}


def is_tensor(kind: type) -> bool:
    return any((base.__module__, base.__name__) == ("torch", "Tensor") for base in kind.__mro__)


def infer(values: Sequence[Any]) -> pa.Array:
    """Return the values in the narrowest type that holds them all, or raise `Misfit`."""
    with contextlib.suppress(Irregular):
        return _regular(values)
    with contextlib.suppress(Misfit):
        return to_json(values)
    return _array(values, infer)


def _regular(values: Sequence[Any]) -> pa.Array:
    """Raise `Irregular` if a struct would change a dict among the values."""
    return _array(values, _regular)


def infer_exactly(values: Sequence[Any]) -> pa.Array:
    """Like `infer`, for values within a dict: ints beside floats are `Irregular` too."""
    return _array(values, infer_exactly)


def _array(values: Sequence[Any], nested: _Nested) -> pa.Array:
    kinds = types_of(values) - {NoneType}
    if not kinds:
        return pa.nulls(len(values))
    try:
        families = {_family(kind) for kind in kinds}
        if "an array" in families and (plain := _plain_arrays(values)) is not None:
            return _array(plain, nested)
        if len(families) > 1:
            seen = dict.fromkeys(_family(type(value)) for value in values if value is not None)
            first, second, *_ = seen
            raise Misfit(f"{second} follows {first}")
        family = families.pop()
        if family == "a dict":
            return _dicts_as_rows(values) if nested is infer else _regular_dicts(values)
        if family in _SEQUENCES:
            return _sequences(_SEQUENCES[family], values, nested)
        if family == "a number" and nested is infer_exactly and _mixes_ints_and_floats(kinds):
            raise Irregular
        return _BUILDERS.get(family, _scalars)(values, kinds)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise Misfit(str(error)) from None


def from_numpy(array: Array, stored_as: str = types.ARRAY) -> pa.Array:
    """Return one value for each step along the first axis, sharing memory where it can."""
    result = _flat_numbers(array)
    for axis in range(array.ndim - 1, 0, -1):
        sizes = np.broadcast_to(array.shape[axis], math.prod(array.shape[:axis]))
        result = _nest(result, sizes, stored_as, array.shape[axis])
    return result


def _family(kind: type) -> str:
    for family, members in _FAMILIES.items():
        if issubclass(kind, members):
            return family
    if is_tensor(kind):
        return "an array"
    raise Misfit(
        f"Arrow cannot hold a {kind.__qualname__}; turn it into numbers, text, bytes, "
        "lists, dicts or arrays"
    )


def _plain_arrays(values: Sequence[Any]) -> list[Any] | None:
    """Return the values with each kind of array as what it stands for, if any is another."""
    plain = list(values)
    for i, value in enumerate(values):
        if type(value) is not np.ndarray and is_tensor(type(value)):
            value = plain[i] = value.numpy(force=True)
        if isinstance(value, np.ma.MaskedArray):
            raise Misfit("a masked array would lose its mask; call .filled() or .tolist() on it")
        if isinstance(value, np.ndarray) and value.ndim == 0:
            plain[i] = value[()]
        elif isinstance(value, types.ShownList):
            plain[i] = np.asarray(value).tolist()
    return None if all(a is b for a, b in zip(plain, values, strict=True)) else plain


def _scalars(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    return pa.array(values)


def _bools(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    return array_of(values, pa.bool_())


def _strings(
    small: pa.DataType, large: pa.DataType, values: Sequence[Any], kinds: set[type]
) -> pa.Array:
    is_plain = kinds in ({bytes}, {str}) and None not in values
    if is_plain and (array := plain_strings(values, small)) is not None:
        return array
    array = array_of(values, small) if small == pa.string() else pa.array(values, small)
    return pa.array(values, large) if isinstance(array, pa.ChunkedArray) else array


def _mixes_ints_and_floats(kinds: set[type]) -> bool:
    return len({issubclass(kind, float | np.floating) for kind in kinds}) > 1


def _numbers(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    if len(kinds) > 1:
        # Each kind is converted alone, so that a checked cast sees an int that a float would round.
        groups = [[v if type(v) is kind else None for v in values] for kind in kinds]
        arrays = [infer(group) for group in groups]
        common = functools.reduce(common_scalar, (array.type for array in arrays))
        return functools.reduce(pa.Array.fill_null, (cast(array, common) for array in arrays))
    (kind,) = kinds
    if issubclass(kind, np.generic):
        return pa.array(values, pa.from_numpy_dtype(kind))
    if issubclass(kind, float):
        return array_of(values, pa.float64())
    with contextlib.suppress(OverflowError, TypeError):  # one is None, or too large
        return types.arrow_numbers(np.fromiter(values, np.int64, len(values)))
    with contextlib.suppress(OverflowError, pa.ArrowInvalid):
        return array_of(values, pa.int64())
    with contextlib.suppress(OverflowError, pa.ArrowInvalid):
        return pa.array(values, pa.uint64())
    raise Misfit("the integers do not fit in 64 bits; store them as text")


def _datetimes(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    if len({value.tzinfo is None for value in values if value is not None}) > 1:
        raise Misfit("datetimes with and without a time zone are mixed")
    # pandas' subclass holds nanoseconds, which Arrow drops unless asked.
    if any(getattr(value, "nanosecond", 0) for value in values):
        return pa.array(values, pa.timestamp("ns", pa.array(values).type.tz))
    return pa.array(values)


def _times(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    if any(value is not None and value.tzinfo is not None for value in values):
        raise Misfit("Arrow cannot hold a time of day with a zone; store it as text")
    return pa.array(values)


def _numpy_times(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    for dtype in {value.dtype for value in values if value is not None}:
        if np.datetime_data(dtype)[1] != 1:  # Arrow would read five steps of 10 s as 5 s.
            raise Misfit(f"Arrow has no unit for {dtype}; convert it with .astype()")
    return pa.array(values)


def _sequences(name: str, values: Sequence[Any], nested: _Nested) -> pa.Array:
    present = [value for value in values if value is not None]
    try:
        with inside(types.ITEMS):
            if (items := small_ints(present)) is None:
                items = nested(list(itertools.chain.from_iterable(present)))
    except Irregular:
        raise
    except Misfit:
        if len(set(map(len, present))) > 1 or len(present[0]) == 1:
            raise
        mark = {types.SEQUENCE_KEY: name}
        fields = functools.partial(_struct, values, range(len(present[0])), operator.getitem)
        array = fields(nested, mark)
        # Beside a dict, the other items may yet become JSON with it, so they must be exact too.
        if nested is _regular and name == types.LIST and types.holds_dicts(array.type):
            return fields(infer_exactly, mark)
        return array
    sizes = np.array([0 if value is None else len(value) for value in values])
    return _nest(items, sizes, name, nulls=_nulls(values))


def dict_keys(values: Sequence[Any]) -> list[str]:
    """Return the keys of all the dicts, in the order in which they first appear."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(filter(None, values))))
    for key in keys:
        if not isinstance(key, str):
            raise Misfit(f"the dict key {key!r} is not text")
    return keys


def regular_columns(values: Sequence[Any]) -> dict[str, list[Any]] | None:
    """Return the values by key, if all are plain dicts with the same text keys in one order."""
    if set(map(type, values)) != {dict}:
        return None
    keys = tuple(values[0])
    if set(map(type, keys)) != {str} or not all(map(keys.__eq__, map(tuple, values))):
        return None
    flat = list(itertools.chain.from_iterable(map(dict.values, values)))
    return {key: flat[at :: len(keys)] for at, key in enumerate(keys)}


def _regular_dicts(values: Sequence[Any]) -> pa.Array:
    present = (value for value in values if value is not None)
    keys = tuple(next(present))
    if not all(map(keys.__eq__, map(tuple, present))):
        raise Irregular
    try:
        return _struct(values, dict_keys([keys]), operator.getitem, infer_exactly)
    except Misfit:
        raise Irregular from None


def _dicts_as_rows(values: Sequence[Any]) -> pa.Array:
    try:
        keys = dict_keys(values)
    except Misfit as misfit:
        raise Misfit(f"{misfit}; such dicts need a pyarrow.map_ type in schema=") from None
    refuse_sparse_dicts(values, len(keys))
    return _struct(values, keys, lambda value, key: value.get(key), infer)


def _struct(
    values: Sequence[Any],
    keys: Sequence[Any],
    get: Callable[[Any, Any], Any],
    nested: _Nested,
    metadata: dict[bytes, str] | None = None,
) -> pa.Array:
    children = []
    for key in keys:
        with inside(key):
            children.append(nested([None if v is None else get(v, key) for v in values]))
    fields = [
        pa.field(str(key), child.type, metadata=metadata)
        for key, child in zip(keys, children, strict=True)
    ]
    return types.make_struct(fields, children, _nulls(values))


def _arrays(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    present = [np.asarray(value) for value in values if value is not None]
    if len({array.ndim for array in present}) > 1:
        raise Misfit(f"an array of shape {present[-1].shape} follows one of {present[0].shape}")
    # `numpy.array([])` is of floats only because NumPy had nothing to go by, so it has no say.
    flat = [each.reshape(-1) for each in present if each.shape != (0,) or each.dtype != np.float64]
    if not flat:
        result = pa.nulls(0)
    elif len({array.dtype for array in flat}) == 1:
        result = _flat_numbers(np.concatenate(flat))
    else:
        pieces = [_flat_numbers(array) for array in flat]
        common = functools.reduce(common_scalar, (piece.type for piece in pieces))
        result = pa.concat_arrays([cast(piece, common) for piece in pieces])
    shapes = np.array([array.shape for array in present])
    for axis in range(shapes.shape[1] - 1, -1, -1):
        sizes = shapes[:, axis]
        same = int(sizes[0]) if (sizes == sizes[0]).all() else None
        result = _nest(result, sizes.repeat(shapes[:, :axis].prod(axis=1)), types.ARRAY, same)
    return types.with_nulls(result, _nulls(values)) if len(present) < len(values) else result


def _flat_numbers(array: Array) -> pa.Array:
    if array.dtype.kind not in types.NUMBER_KINDS:
        remedy = "call .tolist() on it"
        if array.dtype.kind == "c":
            remedy = "store its .real and its .imag as two arrays"
        raise Misfit(f"an array of dtype {array.dtype} cannot be stored; {remedy}")
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return types.arrow_numbers(native.reshape(-1))


def _nest(
    items: pa.Array, sizes: Array, name: str, size: int | None = None, nulls: Array | None = None
) -> pa.Array:
    field = pa.field(name, items.type)
    if size:  # Arrow cannot count the rows of a list whose fixed size is zero.
        return pa.FixedSizeListArray.from_arrays(items, type=pa.list_(field, size))
    kind = pa.large_list(field) if len(items) > _MAX_OFFSET else pa.list_(field)
    return types.make_list(kind, np.concatenate([[0], sizes.cumsum()]), items, nulls)


def _nulls(values: Sequence[Any]) -> Array:
    return np.array([value is None for value in values])


_SEQUENCES = {"a list": types.LIST, "a tuple": types.TUPLE}
_BUILDERS: dict[str, Callable[[Sequence[Any], set[type]], pa.Array]] = {
    "a bool": _bools,
    "text": functools.partial(_strings, pa.string(), pa.large_string()),
    "bytes": functools.partial(_strings, pa.binary(), pa.large_binary()),
    "a NumPy time": _numpy_times,
    "a number": _numbers,
    "an array": _arrays,
    "a datetime": _datetimes,
    "a time": _times,
}
