"""What `datasets` calls features: the meaning of columns, in a schema's metadata."""

import json
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from cachepipe.arrow import types

KEY = b"huggingface"
FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # an image, a sound or a video

# Each feature's first bytes, and the endings of its files' names. The first to match counts.
_MEDIA = {
    "Image": (
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftypavif",
        "jpg jpeg png gif webp tif tiff bmp avif jp2 ppm pgm",
    ),
    "Audio": (rb"RIFF....WAVE|fLaC|ID3[\2-\4]|....ftypM4A", "wav flac mp3 ogg opus m4a aiff aif"),
    "Video": (rb"RIFF....AVI ", "mp4 mov mkv webm avi mpeg mpg"),
}


def stated(schema: pa.Schema) -> dict[str, Any]:
    """Return the features that the schema states, by column."""
    try:
        features = json.loads((schema.metadata or {})[KEY])["info"]["features"]
    except (LookupError, TypeError, ValueError):
        return {}
    return features if isinstance(features, dict) else {}


def stating(schema: pa.Schema, features: dict[str, Any]) -> pa.Schema:
    """State just these. A fingerprint beside them goes, as `datasets` would take it on trust."""
    document = json.dumps({"info": {"features": features}}).encode()
    return schema.with_metadata({**(schema.metadata or {}), KEY: document})


def with_media(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Schema:
    """State which columns of files are images, sounds or videos, going by their first file.

    So it is found again after any stage, and needs no mark in the cache.
    """
    features = stated(schema)
    files = [field.name for field in types.special_fields(schema) if holds_files(field.type)]
    unknown = [name for name in files if not _is_media(features, name)]
    for batch in batches if unknown else ():
        for name in [name for name in unknown if name in batch.schema.names]:
            if (file := _first_file(batch[name])) is not None:
                unknown.remove(name)
                if medium := _medium_of(file["bytes"] or b"", file["path"] or ""):
                    feature: dict[str, Any] = {"_type": medium}
                    is_list = types.is_list(schema.field(name).type)
                    features[name] = {"feature": feature, "_type": "List"} if is_list else feature
        if not unknown:
            break
    return stating(schema, features) if features else schema


def holds_files(kind: pa.DataType) -> bool:
    """Whether values are `{"bytes", "path"}`, or lists of those. Either key may have only None."""
    kind = kind.value_type if pa.types.is_list(kind) else kind
    if not pa.types.is_struct(kind) or kind.names != FILE.names:
        return False
    return all(own.type in (usual.type, pa.null()) for own, usual in zip(kind, FILE, strict=True))


def _is_media(features: dict[str, Any], name: str) -> bool:
    return bool(re.search('"_type": "(?!Value|List|Sequence)', json.dumps(features.get(name))))


def _first_file(array: pa.Array) -> dict[str, Any] | None:
    files = array.flatten() if types.is_list(array.type) else array
    if not holds_files(files.type) or files.null_count == len(files):
        return None
    return next(file.as_py() for file in files if file.is_valid)  # type: ignore[no-any-return]


def _medium_of(data: bytes, path: str) -> str | None:
    ending = path.rpartition(".")[2].lower()
    by_bytes = (name for name, (start, _) in _MEDIA.items() if re.match(start, data, re.DOTALL))
    by_name = (name for name, (_, endings) in _MEDIA.items() if ending in endings.split())
    return next(by_bytes, None) or next(by_name, None)
