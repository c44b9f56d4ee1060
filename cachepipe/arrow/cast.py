"""Casts that lose nothing."""

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import Array, Misfit, inside

_LONGEST_TYPE_SHOWN = 120


def same_type(a: pa.DataType, b: pa.DataType) -> bool:
    # Plain equality ignores the names and metadata that tell lists, tuples and arrays apart.
    return bool(a.equals(b, check_metadata=True))


def common_scalar(known: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Return the type that holds both, which are not nested, or raise `Misfit`."""
    if same_type(known, new):
        return known
    if family_of(known) != family_of(new):
        raise follows(known, new)
    a, b = types.number_dtype(known), types.number_dtype(new)
    if a is not None and b is not None:
        dtype = np.promote_types(a, b)
        # NumPy takes int64 and uint64 to a float. Integers stay integers; the cast checks signs.
        whole = dtype.kind == "f" and "f" not in (a.kind, b.kind)
        return pa.uint64() if whole else pa.from_numpy_dtype(dtype)
    if pa.types.is_timestamp(known):
        new = pa.timestamp(new.unit, known.tz)
    try:
        schemas = [pa.schema([("", known)]), pa.schema([("", new)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise follows(known, new) from None


def follows(known: pa.DataType, new: pa.DataType) -> Misfit:
    return Misfit(f"{brief(new)} follows {brief(known)}")


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return the same values as `kind`, or raise `Misfit`. Only a narrower float may round."""
    if same_type(array.type, kind):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(kind, pa.BaseExtensionType):
        if _is_json_text(array.type) and _is_json_text(kind):
            array = array.storage
        return pa.ExtensionArray.from_storage(kind, cast(array, kind.storage_type))
    if pa.types.is_dictionary(kind):
        return _cast_to_dictionary(array, kind)
    if pa.types.is_dictionary(array.type):
        words = array.dictionary
        return cast(cast(words, storable_type(words.type)).take(array.indices), kind)
    families = family_of(array.type), family_of(kind)
    if families[0] != families[1] and families != ("number", "decimal"):
        raise Misfit(f"found {brief(array.type)} where {brief(kind)} is expected")
    if types.is_list(kind) or pa.types.is_map(kind):
        return _cast_list(array, kind)
    if pa.types.is_struct(kind):
        return _cast_struct(array, kind)
    try:
        # An integer rounds as it would if a float had stood beside it in its block.
        widen = pa.types.is_integer(array.type) and pa.types.is_floating(kind)
        result = (array.cast(pa.float64()) if widen else array).cast(kind)
    except pa.ArrowException as error:
        raise Misfit(f"{describe(kind)} cannot hold it: {error}") from None
    if pa.types.is_floating(kind) and _infinities(result) != _infinities(array):
        raise Misfit(f"a number is too large for {describe(kind)}")
    if pa.types.is_floating(array.type) and pa.types.is_decimal(kind):  # Arrow rounds these.
        floats = array.drop_null().to_numpy()
        if (np.array(result.drop_null().to_pylist(), floats.dtype) != floats).any():
            raise Misfit(f"a number has too many digits for {describe(kind)}")
    return result


def storable_type(kind: pa.DataType, *, keep_text: bool = False) -> pa.DataType:
    """Return the type without dictionaries and views, which do not suit blocks read at random.

    With `keep_text`, those of text and bytes stay. Numbers must be plain to make arrays.
    """
    if types.is_encoding(kind):
        words = kind.value_type if pa.types.is_dictionary(kind) else None
        if keep_text and (words is None or types.is_text(words) or types.is_bytes(words)):
            return kind
        if words is not None:
            return storable_type(words)
        return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    if not kind.num_fields:
        return kind
    return types.with_children(kind, lambda child: storable_type(child, keep_text=keep_text))


def describe(kind: pa.DataType) -> str:
    text = str(kind).replace(f"{types.LIST}: ", "")
    return text.replace(str(types.JSON), "json").replace(str(pa.json_()), "json")


def brief(kind: pa.DataType) -> str:
    text = describe(kind)
    return text if len(text) <= _LONGEST_TYPE_SHOWN else f"{text[:_LONGEST_TYPE_SHOWN]}..."


def family_of(kind: pa.DataType) -> object:
    """Arrow casts text to numbers and numbers to booleans. Here a cast stays in its family."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "number"
    if types.is_text(kind) or pa.types.is_string_view(kind):
        return "text"
    if types.is_bytes(kind) or kind.id in (pa.binary(1).id, pa.binary_view().id):
        return "bytes"
    if pa.types.is_timestamp(kind):
        return "naive time" if kind.tz is None else "zoned time"
    if types.is_list(kind):
        return "list"
    for family in ("decimal", "date", "time"):
        if getattr(pa.types, f"is_{family}")(kind):
            return family
    return kind.id


def _is_json_text(kind: pa.DataType) -> bool:
    return types.is_json(kind) or isinstance(kind, pa.JsonType)


def _infinities(array: pa.Array) -> int:
    if not pa.types.is_floating(array.type):
        return 0
    return int(np.isinf(array.to_numpy(zero_copy_only=False)).sum())


def _nulls(array: pa.Array) -> Array:
    return np.asarray(array.is_null())


def _cast_to_dictionary(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if not pa.types.is_dictionary(array.type):
        array = cast(array, kind.value_type).dictionary_encode()
    try:
        codes = array.indices.cast(kind.index_type)
    except pa.ArrowInvalid:
        raise Misfit(f"there are more distinct values than {kind.index_type} can number") from None
    words = cast(array.dictionary, kind.value_type)
    return pa.DictionaryArray.from_arrays(codes, words, ordered=kind.ordered)


def _cast_list(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.null_count:
        return types.with_nulls(_cast_list(types.without_nulls(array), kind), _nulls(array))
    if pa.types.is_map(kind):
        offsets, keys, items = types.map_items(array)
        with inside(types.ITEMS):
            keys, items = cast(keys, kind.key_type), cast(items, kind.item_type)
        return types.make_map(kind, offsets, keys, items)
    offsets, items = types.list_items(array)
    types.check_sizes(np.diff(offsets), kind)
    with inside(types.ITEMS):
        return types.make_list(kind, offsets, cast(items, kind.value_type))


def _cast_struct(array: pa.Array, kind: pa.DataType) -> pa.Array:
    children, wanted = dict(zip(array.type.names, array.flatten(), strict=True)), set(kind.names)
    for name, child in children.items():
        if name not in wanted and child.null_count < len(child):
            raise Misfit(f"the key {name!r} is not among {kind.names}")
    absent, columns = pa.nulls(len(array)), []
    for field in kind:
        with inside(types.step_to(kind, field)):
            columns.append(cast(children.get(field.name, absent), field.type))
    return types.make_struct(list(kind), columns, _nulls(array))
