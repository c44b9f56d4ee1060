"""A digest of record batches that depends on their values, and not on cuts or layout."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from cachepipe.arrow import encodings, types

_Path = tuple[int | str, ...]


def content_digest(batches: Iterable[pa.RecordBatch]) -> str:
    """Each nested field's values, lengths and Nones are hashed apart, through all the batches."""
    hashes: dict[_Path, Any] = defaultdict(xxhash.xxh3_128)
    for batch in filter(len, batches):
        for number, column in enumerate(batch.columns):
            _add(hashes, (number,), column)
    parts = sorted((repr(path), each.hexdigest()) for path, each in hashes.items())
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _may_have_nulls(array: pa.Array) -> bool:
    """A union or the like does not count its own."""
    return bool(array.null_count or array.type.num_fields)


def _add(hashes: dict[_Path, Any], path: _Path, array: pa.Array) -> None:
    array = encodings.plain(getattr(array, "storage", array))
    present = np.asarray(array.is_valid()) if _may_have_nulls(array) else b"\1" * len(array)
    hashes[*path, "present"].update(present)
    kind = array.type
    if not len(array := types.without_nulls(array) if array.null_count else array):
        return
    values = hashes[*path, "values"]
    if pa.types.is_struct(kind):
        for number, child in enumerate(array.flatten()):
            _add(hashes, (*path, number), child)
    elif types.is_list(kind) or pa.types.is_map(kind):
        offsets, items = types.list_items(array)
        values.update(np.diff(offsets).astype(np.int64))
        _add(hashes, (*path, 0), items)
    elif types.is_text(kind) or types.is_bytes(kind):
        offsets = types.buffer_offsets(array)
        hashes[*path, "lengths"].update(np.diff(offsets).astype(np.int64))
        values.update(memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    elif pa.types.is_boolean(kind):
        values.update(np.asarray(array))
    elif kind.num_fields:  # a union or the like, which may differ by its cuts
        values.update(encodings.serialized(pa.record_batch([array], [""])))
    else:
        width = kind.byte_width
        values.update(array.buffers()[1].slice(array.offset * width, len(array) * width))
