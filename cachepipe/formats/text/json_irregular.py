"""Chunks of JSON Lines with a column that the row writer would store as JSON text.

`msgspec` slices such a column's values out of the lines, and writes each again as the row writer
would. It refuses all that `json.loads` does, and some more, such as NaN. Python reads those chunks.
"""

import functools
import math
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.json_text import DEEPEST_JSON
from cachepipe.formats.text.json_shapes import Depths

_NULL = b"null"
_OPENING, _CLOSING, _BRACKET_TO_BRACE = ord("{"), ord("}"), 0x20
_encoder = msgspec.json.Encoder()


def sliced(data: bytes, depths: Depths) -> tuple[dict[str, pa.Array], bytes] | None:
    """Return the JSON columns and the lines without them, or None to leave all to Python."""
    columns = {}
    try:
        rows = _row_decoder(depths).decode_lines(data)
        for number, (name, depth) in enumerate(depths):
            if depth is not None:
                columns[name] = _texts(list(map(attrgetter(field := f"f{number}"), rows)), depth)
                for row in rows:
                    setattr(row, field, msgspec.UNSET)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
    return columns, _encoder.encode_lines(rows)


@functools.lru_cache(16)
def _row_decoder(depths: Depths) -> "msgspec.json.Decoder[Any]":
    fields: list[Any] = [
        (f"f{number}", msgspec.Raw, msgspec.UNSET if depth is None else _NULL)
        for number, (_, depth) in enumerate(depths)
    ]
    keys = {f"f{number}": name for number, (name, _) in enumerate(depths)}
    row = msgspec.defstruct("Row", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row)


@functools.cache
def _value_decoder(depth: int) -> "msgspec.json.Decoder[Any]":
    """It takes only dicts at that depth, as the row writer refuses a list or text among them."""
    kind: Any = dict | None
    for _ in range(depth):
        kind = list[kind] | None
    return msgspec.json.Decoder(kind, float_hook=_as_python_writes)


def _as_python_writes(text: str) -> msgspec.Raw:
    if math.isinf(number := float(text)):
        raise ValueError(text)
    return msgspec.Raw(repr(number))


def _texts(raws: list[Any], depth: int) -> pa.Array:
    # One value is alive at a time, so the garbage collector has nothing to walk.
    texts = list(map(_encoder.encode, map(_value_decoder(depth).decode, raws)))
    is_valid = np.fromiter(map(_NULL.__ne__, texts), bool, len(texts))
    if not is_valid.all():
        texts = [b"" if text == _NULL else text for text in texts]
    data = b"".join(texts)
    cuts = np.append(0, np.fromiter(map(len, texts), np.int64, len(texts)).cumsum())
    openings = np.flatnonzero(np.frombuffer(data, np.uint8) | _BRACKET_TO_BRACE == _OPENING)
    may_be_deep = np.flatnonzero(np.diff(openings.searchsorted(cuts)) >= DEEPEST_JSON)
    if _depth_of(b"".join(texts[row] for row in may_be_deep)) >= DEEPEST_JSON:
        raise ValueError("too deep")
    validity = None if is_valid.all() else types.bitmap(is_valid)
    buffers = [validity, pa.py_buffer(cuts), pa.py_buffer(data)]
    strings = pa.Array.from_buffers(types.JSON.storage_type, len(texts), buffers)
    return pa.ExtensionArray.from_storage(types.JSON, strings)


def _depth_of(text: bytes) -> int:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(b"".join(unescaped.split(b'"')[::2]), np.uint8) | _BRACKET_TO_BRACE
    steps = (marks == _OPENING).astype(np.int8) - (marks == _CLOSING)
    return int(steps.cumsum().max(initial=0))
