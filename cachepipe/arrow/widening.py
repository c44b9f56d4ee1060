"""The type that holds the values of two others.

It follows the rules of `infer`, so that where rows were cut into blocks never shows in them.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from cachepipe.arrow import token_ids, types
from cachepipe.arrow.cast import common_scalar, family_of, follows, same_type, storable_type
from cachepipe.arrow.decode import python_values
from cachepipe.arrow.infer import dict_keys, infer
from cachepipe.arrow.json_text import type_fits_json
from cachepipe.arrow.types import Irregular, Misfit, inside

# Gives the common type of two nested types.
_Nested = Callable[[pa.DataType, pa.DataType], pa.DataType]


def common_type(known: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Return the type that holds the values of both, or raise `Misfit`."""
    try:
        return _regular(known, new)
    except Irregular:
        if type_fits_json(known) and type_fits_json(new):
            return types.JSON
    return _merged(known, new, common_type)


def common_type_by_values(
    known: pa.DataType, new: pa.DataType, arrays: Iterable[pa.Array]
) -> pa.DataType:
    """Like `common_type`, where JSON meets dicts that hold what JSON cannot, such as bytes.

    The JSON then has to become structs, and only its values show which keys those need. `arrays`
    are all the values so far, in order.
    """
    common = beyond_json = common_type(_beyond_json(known), _beyond_json(new))
    kinds = [
        _as_structs(python_values(array), beyond_json)
        if types.holds_json(array.type)
        else array.type
        for array in arrays
    ]
    # Going backwards leaves the keys in the order of their first appearance.
    for kind in reversed(kinds):
        common = common_type(kind, common)
    return common


def _regular(known: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Raise `Irregular` if the result would change a dict."""
    if same_type(known, new) or pa.types.is_null(known) or pa.types.is_null(new):
        return new if pa.types.is_null(known) else known
    if types.is_json(known) or types.is_json(new):
        raise Irregular
    if pa.types.is_struct(known) and types.stored_as(known) == types.LIST:
        return _merged(known, new, _within_dict if types.holds_dicts(known) else _regular)
    if not (types.is_dict(known) and types.is_dict(new)):
        return _merged(known, new, _regular)
    if pa.types.is_struct(known) and pa.types.is_struct(new) and known.names != new.names:
        raise Irregular
    try:
        return _merged(known, new, _within_dict)
    except Misfit:
        raise Irregular from None


def _within_dict(known: pa.DataType, new: pa.DataType) -> pa.DataType:
    both = known, new
    if any(map(pa.types.is_integer, both)) and any(map(pa.types.is_floating, both)):
        raise Irregular
    if pa.uint64() in both and any(map(pa.types.is_signed_integer, both)):
        raise Irregular  # no type of integers holds both
    if any(map(types.is_dict, both)):
        return _regular(known, new)
    return _merged(known, new, _within_dict)


def _merged(known: pa.DataType, new: pa.DataType, nested: _Nested) -> pa.DataType:
    if same_type(known, new) or pa.types.is_null(new):
        return known
    if pa.types.is_null(known):
        return new
    if types.is_encoding(known) or types.is_encoding(new):
        return _common_encoding(known, new)
    if family_of(known) != family_of(new) or types.stored_as(known) != types.stored_as(new):
        raise follows(known, new)
    if pa.types.is_map(known):
        with inside(types.ITEMS):
            key = known.key_field.with_type(nested(known.key_type, new.key_type))
            item = known.item_field.with_type(nested(known.item_type, new.item_type))
        return pa.map_(key, item.with_nullable(True))
    if types.is_list(known):
        with inside(types.ITEMS):
            item = (new if token_ids.are_ids(new) else known).value_field
            item = item.with_type(nested(known.value_type, new.value_type))
        size = types.fixed_size(known)
        if size is not None and size == types.fixed_size(new):
            return pa.list_(item.with_nullable(True), size)
        large = pa.types.is_large_list(known) or pa.types.is_large_list(new)
        return (pa.large_list if large else pa.list_)(item.with_nullable(True))
    if pa.types.is_struct(known):
        if types.stored_as(known) and known.num_fields != new.num_fields:
            raise follows(known, new)
        fields = {field.name: field.with_nullable(True) for field in known}
        for field in new:
            old = fields.setdefault(field.name, field.with_nullable(True))
            with inside(types.step_to(new, field)):
                fields[field.name] = old.with_type(nested(old.type, field.type))
        return pa.struct(fields.values())
    return common_scalar(known, new)


def _common_encoding(known: pa.DataType, new: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(known) and pa.types.is_dictionary(new):
        codes = common_type(known.index_type, new.index_type)
        words = common_type(known.value_type, new.value_type)
        return pa.dictionary(codes, words, known.ordered and new.ordered)
    return common_type(storable_type(known), storable_type(new))


def _beyond_json(kind: pa.DataType) -> pa.DataType:
    """Return the type with null in place of each part that JSON could hold."""
    return pa.null() if type_fits_json(kind) else types.with_children(kind, _beyond_json)


def _as_structs(values: list[Any], guide: pa.DataType) -> pa.DataType:
    """Return the values' type, with a struct wherever `guide` has one."""
    present = [value for value in values if value is not None]
    if pa.types.is_struct(guide) and all(isinstance(value, Mapping) for value in present):
        guides = {field.name: field.type for field in guide}
        children = {
            key: _as_structs([value.get(key) for value in present], guides.get(key, pa.null()))
            for key in dict_keys(present)
        }
        return pa.struct(children) if present else pa.null()
    sequence, item_name = (
        (tuple, types.TUPLE) if types.stored_as(guide) == types.TUPLE else (list, types.LIST)
    )
    if types.is_list(guide) and all(isinstance(value, sequence) for value in present):
        items = _as_structs(list(chain.from_iterable(present)), guide.value_type)
        return pa.list_(pa.field(item_name, items)) if present else pa.null()
    return infer(values).type
