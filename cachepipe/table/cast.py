"""The type that holds two others, and casts that lose nothing."""

import numpy as np
import pyarrow as pa

from cachepipe.table import types
from cachepipe.table.types import Array, Misfit


def same_type(a: pa.DataType, b: pa.DataType) -> bool:
    # Plain equality ignores the names and metadata that tell lists, tuples and arrays apart.
    return bool(a.equals(b, check_metadata=True))


def common_type(known: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Return the type that holds the values of both, or raise `Misfit`."""
    if same_type(known, new) or pa.types.is_null(new):
        return known
    if pa.types.is_null(known):
        return new
    misfit = Misfit(f"{describe(new)} follows {describe(known)}")
    if _family(known) != _family(new) or types.stored_as(known) != types.stored_as(new):
        raise misfit
    if types.is_list(known):
        item = known.value_field.with_type(common_type(known.value_type, new.value_type))
        size = types.fixed_size(known)
        if size is not None and size == types.fixed_size(new):
            return pa.list_(item.with_nullable(True), size)
        large = pa.types.is_large_list(known) or pa.types.is_large_list(new)
        return (pa.large_list if large else pa.list_)(item.with_nullable(True))
    if pa.types.is_struct(known):
        if types.stored_as(known) and known.num_fields != new.num_fields:
            raise misfit
        fields = {field.name: field.with_nullable(True) for field in known}
        for field in new:
            old = fields.setdefault(field.name, field.with_nullable(True))
            fields[field.name] = old.with_type(common_type(old.type, field.type))
        return pa.struct(fields.values())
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
        raise misfit from None


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return the same values as `kind`, or raise `Misfit`. Only a narrower float may round."""
    if same_type(array.type, kind):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, cast(array, kind.storage_type))
    if pa.types.is_dictionary(array.type):
        return cast(array.dictionary_decode(), kind)
    families = _family(array.type), _family(kind)
    if families[0] != families[1] and families != ("number", "decimal"):
        raise Misfit(f"found {describe(array.type)} where {describe(kind)} is expected")
    if types.is_list(kind):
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


def storable_type(kind: pa.DataType) -> pa.DataType:
    """Return the type without the encodings that do not suit blocks read at random."""
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):  # Arrow cannot `take` them.
        return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    if pa.types.is_dictionary(kind):  # A file has one a column, but each block brings its own.
        return storable_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(storable_type(field.type)) for field in kind])
    if types.is_list(kind):
        item = kind.value_field.with_type(storable_type(kind.value_type))
        if pa.types.is_large_list(kind):
            return pa.large_list(item)
        return pa.list_(item, kind.list_size if pa.types.is_fixed_size_list(kind) else -1)
    return kind


def describe(kind: pa.DataType) -> str:
    return str(kind).replace(f"{types.LIST}: ", "")


def _family(kind: pa.DataType) -> object:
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


def _infinities(array: pa.Array) -> int:
    if not pa.types.is_floating(array.type):
        return 0
    return int(np.isinf(array.to_numpy(zero_copy_only=False)).sum())


def _nulls(array: pa.Array) -> Array:
    return np.asarray(array.is_null())


def _cast_list(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.null_count:
        nulls = _nulls(array)
        present = _cast_list(array.drop_null(), kind)
        return present.take(pa.array((~nulls).cumsum() - 1, mask=nulls))
    offsets, items = types.list_items(array)
    size, sizes = types.fixed_size(kind), np.diff(offsets)
    if size is not None and (sizes != size).any():
        raise Misfit(f"found {sizes[sizes != size][0]} items where {size} are expected")
    return types.make_list(kind, offsets, cast(items, kind.value_type))


def _cast_struct(array: pa.Array, kind: pa.DataType) -> pa.Array:
    children = dict(zip(array.type.names, array.flatten(), strict=True))
    for name, child in children.items():
        if name not in kind.names and child.null_count < len(child):
            raise Misfit(f"the key {name!r} is not among {kind.names}")
    absent = pa.nulls(len(array))
    columns = [cast(children.get(field.name, absent), field.type) for field in kind]
    return types.make_struct(list(kind), columns, _nulls(array))
