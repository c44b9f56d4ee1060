"""The keys of downloads, extractions, references and remote pointers.

This encoding is a stored format, and never changes. Another would make every cache download its
files again, and `Dataset.from_cache` would lose every name in every remote.
"""

import hashlib
from typing import Any


def address_key(*parts: object) -> str:
    """Return the digest of plain values, and of our objects that say what identifies them."""
    return hashlib.sha256(_encoded(parts)).hexdigest()[:32]


def _encoded(value: Any) -> bytes:
    if isinstance(value, str):
        return _piece(b"str", value.encode("utf-8", "surrogatepass"))
    if isinstance(value, bytes):
        return _piece(b"bytes", value)
    if isinstance(value, bool | float | None):
        return _piece(b"scalar", repr(value).encode())
    if isinstance(value, int):
        return _piece(b"int", b"%x" % value)
    if type(value) in (tuple, list):
        return _nested(type(value).__name__.encode(), value)
    if hasattr(value, "__cachepipe_key__"):
        return _nested(b"keyed", [value.__cachepipe_key__()])
    raise TypeError(f"An address cannot hold a {type(value).__name__}.")


def _piece(tag: bytes, payload: bytes = b"") -> bytes:
    return b"%s %d:%s" % (tag, len(payload), payload)


def _nested(tag: bytes, items: Any) -> bytes:
    return b"".join([_piece(tag), *map(_encoded, items), _piece(b"end")])
