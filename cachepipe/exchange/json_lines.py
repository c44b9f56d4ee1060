"""Writing rows as JSON Lines."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import brief
from cachepipe.arrow.decode import assemble, numbers, python_values
from cachepipe.arrow.encodings import size_of
from cachepipe.arrow.json_text import type_fits_json
from cachepipe.errors import CachepipeError

_STEP_BYTES = 2**20
_STEP_ROWS = 4096

_lines = msgspec.json.Encoder().encode_lines
_strict = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def write_json_lines(
    file: IO[bytes], batches: Iterable[pa.RecordBatch], shape: types.Shape, codec: str | None
) -> None:
    """Write each row as an object of its columns, and a bare value as itself."""
    with _compressing(file, codec) as sink:
        for batch in batches:
            step = max(min(_STEP_BYTES * len(batch) // (size_of(batch) + 1), _STEP_ROWS), 1)
            for start in range(0, len(batch), step):
                piece = batch.slice(start, step)
                columns = list(map(_values, piece.schema.names, piece.columns))
                form: types.Shape = "value" if shape == "value" else "dict"
                sink.write(_lines(assemble(columns, piece.schema.names, form)))


def _values(name: str, array: pa.Array) -> list[Any]:
    """Return what `msgspec` spells exactly. It would turn NaN into null, and bytes into text."""
    if not type_fits_json(array.type):
        raise _refused(name, f"values of the type {brief(array.type)} would come back as others")
    values = python_values(array)
    try:
        if types.holds_json(array.type):
            # A lone surrogate has no UTF-8, and its escape in Python is also its escape in JSON.
            texts = (_strict(value).encode(errors="backslashreplace") for value in values)
            return list(map(msgspec.Raw, texts))
        if all(np.isfinite(floats).all() for floats in _floats_in(array)):
            return values
    except ValueError:
        pass
    raise _refused(name, "it has a NaN or an infinity")


def _floats_in(array: pa.Array) -> Iterator[types.Array]:
    kind = array.type
    if not any(map(pa.types.is_floating, types.walk(kind))):
        return
    array = types.without_nulls(array)
    if pa.types.is_floating(kind):
        yield numbers(array)
    else:
        for child in array.flatten() if pa.types.is_struct(kind) else [types.list_items(array)[1]]:
            yield from _floats_in(child)


def _refused(name: str, reason: str) -> CachepipeError:
    return CachepipeError(
        f"JSON Lines cannot hold the column {name!r}: {reason}. Write a .parquet file, convert the "
        f"values in a map, or leave the column out with drop_columns({name!r})."
    )


def _compressing(file: IO[bytes], codec: str | None) -> Any:
    """No name or time enters a header, so the same rows give the same bytes."""
    if codec is None:
        return nullcontext(file)
    if codec == "gzip":
        from isal import igzip

        return igzip.IGzipFile("", "wb", fileobj=file, mtime=0)  # type: ignore[no-untyped-call]
    if codec == "bzip2":
        import bz2

        return bz2.BZ2File(file, "wb")
    if codec == "xz":
        import lzma

        return lzma.LZMAFile(file, "wb")
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})
