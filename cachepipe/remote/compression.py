"""Compressing a file for the remote, and inflating it as it arrives.

A compressed file is one zstd frame. Like any file there, it is named by the checksum of its own
bytes, so pushes that compress differently never write to one name.
"""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from cachepipe.errors import CachepipeError
from cachepipe.store import EntryId, FileInfo
from cachepipe.store.entry import CompressedInfo

VARIABLE = "CACHEPIPE_COMPRESSION"

_LEVEL = 3
_STEP_BYTES = 2**20
_LEAST_SAVED_SHARE, _LEAST_SAVED_BYTES = 0.1, 2**12
_SAMPLES, _SAMPLE_BYTES = 16, 2**16
_MOST_HELD_BYTES = 2**29  # the result is in memory until it is uploaded


def compressed(
    entry_id: EntryId, path: Path, info: FileInfo
) -> tuple[CompressedInfo, bytes] | None:
    """Return None if the file is better sent as it is, as one of JPEGs is."""
    most = min(info.size * (1 - _LEAST_SAVED_SHARE), info.size - _LEAST_SAVED_BYTES)
    most = min(most, _MOST_HELD_BYTES)
    if not _is_wanted() or entry_id.kind == "references" or most <= 0:
        return None
    from cachepipe.formats.compression import zstd_library

    zstd, result = zstd_library(), io.BytesIO()
    with open(path, "rb", buffering=0) as file:
        if info.size > 4 * _SAMPLES * _SAMPLE_BYTES:
            starts = range(0, info.size - _SAMPLE_BYTES, info.size // _SAMPLES)
            sample = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, at) for at in starts)
            if len(zstd.compress(sample, _LEVEL)) * info.size > most * len(sample):
                return None
        compressor = zstd.ZstdCompressor(_LEVEL)
        while result.tell() <= most and (chunk := file.read(_STEP_BYTES)):
            result.write(compressor.compress(chunk))
        result.write(compressor.flush())
    if len(data := result.getvalue()) > most:
        return None
    return CompressedInfo.of(info, FileInfo(len(data), xxhash.xxh3_128_hexdigest(data))), data


def _is_wanted() -> bool:
    if (chosen := os.environ.get(VARIABLE) or "zstd") not in ("zstd", "none"):
        raise CachepipeError(f"{VARIABLE} is {chosen!r}. Set it to zstd or none, or unset it.")
    return chosen == "zstd"


def inflated(chunks: Iterable[bytes], most: int) -> Iterator[bytes]:
    """Yield at most `most` bytes. Damage only ends them early, which the file's checksum shows."""
    from cachepipe.formats.compression import zstd_library

    zstd = zstd_library()
    decompressor = zstd.ZstdDecompressor()
    for chunk in chunks:
        while most and not decompressor.eof and (chunk or not decompressor.needs_input):
            try:
                piece, chunk = decompressor.decompress(chunk, min(most, _STEP_BYTES)), b""
            except zstd.ZstdError:
                return
            most -= len(piece)
            yield piece
