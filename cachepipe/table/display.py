"""Values as short, printable text, for `cachepipe head` and the table in a notebook."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cachepipe.errors import printable, size_text

_LONGEST_LITERAL = 32  # bytes
_DEEPEST = 16


class FileKind(NamedTuple):
    name: str
    ending: str
    start: bytes  # a pattern of its first bytes
    is_image: bool = False  # and one that browsers show


_KINDS = (
    FileKind("JPEG", "jpg", rb"\xff\xd8\xff", True),
    FileKind("PNG", "png", rb"\x89PNG\r\n", True),
    FileKind("GIF", "gif", rb"GIF8[79]a", True),
    FileKind("WebP", "webp", rb"RIFF....WEBP", True),
    FileKind("AVIF", "avif", rb"....ftypavif", True),
    FileKind("BMP", "bmp", rb"BM....\0\0\0\0", True),
    FileKind("TIFF", "tif", rb"II\*\0|MM\0\*"),
    FileKind("WAV", "wav", rb"RIFF....WAVE"),
    FileKind("FLAC", "flac", rb"fLaC"),
    FileKind("MP3", "mp3", rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]"),
    FileKind("Ogg", "ogg", rb"OggS"),
    FileKind("M4A", "m4a", rb"....ftypM4A"),
    FileKind("MP4", "mp4", rb"....ftyp(isom|iso\d|mp4|avc1)"),
    FileKind("Matroska", "mkv", rb"\x1aE\xdf\xa3"),
    FileKind("AVI", "avi", rb"RIFF....AVI "),
    FileKind("PDF", "pdf", rb"%PDF-"),
    FileKind("NumPy", "npy", rb"\x93NUMPY"),
    FileKind("zip", "zip", rb"PK\x03\x04"),
    FileKind("gzip", "gz", rb"\x1f\x8b\x08"),
)
_UNKNOWN = FileKind("bytes", "bin", b"")


def kind_of(data: bytes) -> FileKind:
    return next((kind for kind in _KINDS if re.match(kind.start, data, re.DOTALL)), _UNKNOWN)


def is_pillow_image(value: Any) -> bool:
    return any((c.__module__, c.__name__) == ("PIL.Image", "Image") for c in type(value).__mro__)


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield what a value's dicts, lists and tuples hold, each with the keys that lead to it."""
    if not isinstance(value, Mapping | list | tuple):
        yield path, value
    elif len(path) < _DEEPEST:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, (*path, key))


def shown(value: Any, longest: int) -> str:
    """Return the value much as `repr` would, but on one line, cut, and with files summarized."""
    text = ""
    for piece in _pieces(value, longest):
        text += piece
        if len(text) > longest:
            return text[:longest] + cut_mark(value)
    return text


def cut_mark(value: Any) -> str:
    if isinstance(value, str | list | tuple | Mapping):
        unit = "character" if isinstance(value, str) else "item"
        return f"... ({len(value):,} {unit}{'s' * (len(value) != 1)})"
    return "..."


def _pieces(value: Any, longest: int, depth: int = 0) -> Iterator[str]:
    """Only as much of a large value is looked at as is shown."""
    if not isinstance(value, Mapping | list | tuple):
        yield _leaf(value, longest)
        return
    is_dict, is_tuple = isinstance(value, Mapping), isinstance(value, tuple)
    yield "{" if is_dict else "(" if is_tuple else "["
    for number, item in enumerate(value if depth < _DEEPEST else ()):
        yield ", " if number else ""
        yield from _pieces(item, longest, depth + 1)
        if is_dict:
            yield ": "
            yield from _pieces(value[item], longest, depth + 1)
    yield "..." if depth >= _DEEPEST else "," if is_tuple and len(value) == 1 else ""
    yield "}" if is_dict else ")" if is_tuple else "]"


def _leaf(value: Any, longest: int) -> str:
    if isinstance(value, str):
        return repr(value[:longest])
    if isinstance(value, bytes):
        kind = kind_of(value)
        is_literal = kind is _UNKNOWN and len(value) <= _LONGEST_LITERAL
        return repr(value) if is_literal else f"<{kind.name}, {size_text(len(value))}>"
    if is_pillow_image(value):
        return f"<{value.mode} image, {value.width} x {value.height}>"
    text = repr(value)
    if isinstance(value, np.ndarray):
        numbers = np.array2string(value, separator=", ", threshold=32, edgeitems=2)
        text = f"<{value.dtype} array {value.shape}> {numbers}"
    # An array's repr has a line for each of its rows.
    return printable(" ".join(text.split()) if hasattr(value, "shape") else text)
