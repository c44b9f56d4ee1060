"""Values to the type that `schema=` or `json=` gives their column."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast, describe, storable_type
from cachepipe.arrow.json_text import to_json
from cachepipe.arrow.types import Misfit, inside


def typed(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Return Python values as `kind`, or raise `Misfit`."""
    from cachepipe.arrow.infer import infer

    if types.is_json(kind):
        return to_json(values)
    if is_never_inferred(kind):
        return _by_parts(values, kind)
    try:
        inferred = infer(values)
        # Irregular dicts are inferred as JSON, but a struct that was asked for takes them.
        return _by_parts(values, kind) if types.holds_json(inferred.type) else cast(inferred, kind)
    except Misfit:
        if len(values) == 1:
            raise
    # Values with no common type of their own, such as lists and arrays, may each fit `kind`.
    plain = storable_type(kind)
    return cast(pa.concat_arrays([typed([value], plain) for value in values]), kind)


def is_never_inferred(kind: pa.DataType) -> bool:
    return types.holds(kind, lambda each: pa.types.is_map(each) or types.is_json(each))


def _by_parts(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Take containers apart as their type says. Inference would make a field of each map key."""
    nulls = np.array([value is None for value in values], bool)
    if nulls.all():
        return pa.nulls(len(values), kind)
    present = [value for value in values if value is not None]
    is_list = types.is_list(kind)
    expected = Mapping if types.is_dict(kind) else (list, tuple) if types.stored_as(kind) else ()
    for found in set(map(type, present)):
        if not issubclass(found, expected):
            raise Misfit(f"found a {found.__qualname__} where {describe(kind)} is expected")
    if pa.types.is_struct(kind):
        return _struct(values, kind, nulls)
    flat = itertools.chain.from_iterable
    sizes = np.fromiter(map(len, present), np.int64, len(present))
    offsets = np.concatenate([[0], sizes.cumsum()])
    with inside(types.ITEMS):
        if is_list:
            items = typed(list(flat(present)), kind.value_type)
        else:
            keys = typed(list(flat(present)), kind.key_type)
            items = typed(list(flat(value.values() for value in present)), kind.item_type)
    if is_list:
        types.check_sizes(sizes, kind)
        array = types.make_list(kind, offsets, items)
    else:
        array = types.make_map(kind, offsets, keys, items)
    return types.with_nulls(array, nulls)


def _struct(values: Sequence[Any], kind: pa.DataType, nulls: types.Array) -> pa.Array:
    from cachepipe.arrow.infer import dict_keys

    if types.stored_as(kind):  # a list or tuple of unlike items, whose fields are their positions
        values = [value and {str(at): item for at, item in enumerate(value)} for value in values]
    for key in dict_keys(values):
        if kind.get_field_index(key) < 0 and any(v and v.get(key) is not None for v in values):
            raise Misfit(f"the key {key!r} is not among {kind.names}")
    children = []
    for field in kind:
        with inside(field.name):
            children.append(typed([v.get(field.name) if v else None for v in values], field.type))
    return types.make_struct(list(kind), children, nulls)
