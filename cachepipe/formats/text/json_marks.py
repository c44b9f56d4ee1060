"""What Arrow's parser hides about JSON Lines: absent keys, the order of keys, and 1 among floats.

The text is known to be valid, so the braces and colons that stand outside strings show every key
of every object. NumPy finds them for a whole chunk.
"""

import json
from functools import reduce

import numpy as np
import pyarrow as pa

from cachepipe.arrow.types import Array, holds_dicts
from cachepipe.formats import bits

_OPEN, _CLOSE, _COLON, _QUOTE, _BACKSLASH, _SPACE, _NINE = b'{}:"\\ 9'
_WORD_BYTES = 8


class Marks:
    """A chunk's braces and colons. The rows' own are at depth 1, and lists add no depth.

    An object or a key is named by the index of its mark among those of its depth.
    """

    def __init__(self, data: bytes) -> None:
        data = b" " * _WORD_BYTES + data  # so that a whole word ends with the first key
        self._view = np.frombuffer(data, np.uint8)
        self._words = np.ndarray(len(data) - _WORD_BYTES + 1, "<u8", data, strides=[1])
        self._outside = ~bits.odd_so_far(_quotes(data))
        self._positions = self._outside_strings(b"{}:")
        kinds = self._view.take(self._positions)
        is_open, is_close = kinds == _OPEN, kinds == _CLOSE
        self._depths_after = (is_open.view(np.int8) - is_close).cumsum(dtype=np.int32)
        self._depths = self._depths_after + is_close
        self._unchecked = int(np.count_nonzero(is_open))
        self._by_depth: dict[int, tuple[Array, Array]] = {}

    def has_all_keys(self, row: pa.StructType, *, in_rows: bool) -> bool:
        """Whether each nested object has the keys of its type, in order. Rows may count too."""
        positions, kinds = self._at_depth(1)
        rows = np.flatnonzero(kinds == _OPEN)
        if in_rows:
            return self._objects_fit(row, rows, 1) and not self._unchecked
        self._unchecked -= len(rows)
        colons = np.flatnonzero(kinds == _COLON)
        for field in row:
            if holds_dicts(field.type):
                keys = colons[self._are_named(positions.take(colons), field.name)]
                if not self._values_fit(field.type, keys, 1):
                    return False
        return not self._unchecked  # some are left if a key has an unusual spelling

    def float_count(self, least_depth: int) -> int:
        """Count the numbers that Python reads as floats, in the objects of that depth or more."""
        positions = self._outside_strings(b",\n.eENI")  # the last two are in NaN and Infinity
        kinds = self._view.take(positions)
        ends_word = (kinds == ord("e")) & (self._view.take(positions - 1) > _NINE)  # true or false
        positions, in_float = positions[~ends_word], kinds[~ends_word] > ord(",")
        firsts = positions[in_float & ~np.roll(in_float, 1)]
        depths = self._depths_after.take(self._positions.searchsorted(firsts) - 1)
        return int(np.count_nonzero(depths >= least_depth))

    def _objects_fit(self, kind: pa.StructType, objects: Array, depth: int) -> bool:
        positions, kinds = self._at_depth(depth)
        self._unchecked -= len(objects)
        if (kinds.take(objects + kind.num_fields + 1, mode="clip") != _CLOSE).any():
            return False
        for number, field in enumerate(kind, 1):
            if (kinds.take(keys := objects + number) != _COLON).any():
                return False
            if not self._are_named(positions.take(keys), field.name).all():
                return False
            if holds_dicts(field.type) and not self._values_fit(field.type, keys, depth):
                return False
        return True

    def _values_fit(self, kind: pa.DataType, keys: Array, depth: int) -> bool:
        """Check the objects that stand under `keys`, in lists or not."""
        while pa.types.is_list(kind):
            kind = kind.value_type
        outer, _ = self._at_depth(depth)
        inner, kinds = self._at_depth(depth + 1)
        objects = np.flatnonzero(kinds == _OPEN)
        is_chosen = np.zeros(len(outer), bool)
        is_chosen[keys] = True
        owners = outer.searchsorted(inner.take(objects)) - 1
        return self._objects_fit(kind, objects[is_chosen.take(owners)], depth + 1)

    def _at_depth(self, depth: int) -> tuple[Array, Array]:
        """Return those marks' positions and bytes. Each object's lie side by side."""
        if depth not in self._by_depth:
            positions = self._positions.take(np.flatnonzero(self._depths == depth))
            self._by_depth[depth] = positions, self._view.take(positions)
        return self._by_depth[depth]

    def _are_named(self, colons: Array, name: str) -> Array:
        ends = colons.astype(np.intp)
        ends -= self._view.take(ends - 1) == _SPACE
        spellings = {json.dumps(name, ensure_ascii=escapes).encode() for escapes in (True, False)}
        return reduce(np.logical_or, (self._are_before(ends, text) for text in spellings))

    def _are_before(self, ends: Array, text: bytes) -> Array:
        """Whether the string `text`, with its quotes, ends at each position."""
        found: Array = self._view.take(ends - len(text) - 1, mode="clip") != _BACKSLASH
        for done in range(0, len(text), _WORD_BYTES):
            piece = text[: len(text) - done][-_WORD_BYTES:]
            words = self._words[np.maximum(ends - (done + _WORD_BYTES), 0)]
            found &= words >> 8 * (_WORD_BYTES - len(piece)) == int.from_bytes(piece, "little")
        return found

    def _outside_strings(self, wanted: bytes) -> Array:
        found = reduce(np.bitwise_or, (bits.where(self._view, byte) for byte in wanted))
        return bits.positions(found & self._outside)


def _quotes(data: bytes) -> Array:
    """Return the bits of the quotes that open or close a string."""
    quotes = bits.where(view := np.frombuffer(data, np.uint8), _QUOTE)
    if _BACKSLASH not in data:
        return quotes
    backslashes = bits.where(view, _BACKSLASH)
    escaped = quotes & bits.after(backslashes)
    if (escaped & bits.after(backslashes & bits.after(backslashes))).any():  # it may be escaped too
        return _quotes(data.replace(b"\\\\", b"  "))
    return quotes & ~escaped
