"""Encoding each distinct word once, which is several times as fast as tokenizers 0.x.

A model encodes each of its pre-tokenizer's pieces alone. So a text's ids are those of its parts, if
it is cut only where the pre-tokenizer is sure to cut, whatever stands further off. For the
pre-tokenizers that are listed here, that is so:

- before a space that follows a visible character. No piece has a space after such a character.
- before a newline or a punctuation mark that follows a letter. A piece ends with its letters.

Only characters whose class is beyond doubt count. The patterns look behind nothing, and look ahead
only after whitespace, where no cut is made. The normalizers join nothing across such a cut. Added
tokens are found before all this, so a text that has one is encoded whole.
"""

import array
import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import Array

_MOST_WORDS, _LONGEST_WORD = 2**19, 40  # that are remembered, in about 100 MB
_MOST_ADDED_TOKENS = 2048
_SPLIT_PATTERNS = [  # Qwen's and Llama 3's
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
]
# The steps of a pre-tokenizer, as `_step` names them, and the normalizers that may come before.
_LOCAL: dict[tuple[str | None, ...], tuple[str | None, ...]] = {
    ("GPT-2",): (None, "NFC"),
    ("Digits", "GPT-2"): (None, "NFC"),
    ("pattern", "bytes"): (None, "NFC"),
    ("BertPreTokenizer",): (None, "BertNormalizer"),
}

# Whether to cut between two bytes, by the two as a little-endian number.
_CUTS = np.zeros((256, 256), bool)
_CUTS[ord(" "), 0x21:0x7F] = True
_CUTS[np.ix_(list(f"\n{string.punctuation}".encode()), list(string.ascii_letters.encode()))] = True


def encoder_for(parts: dict[str, Any], ids_of: Callable[..., list[int]]) -> "_ByWords | None":
    """Return an encoder, if the tokenizer with this JSON is known to allow it."""
    splitter, normalizer = parts["pre_tokenizer"] or {}, (parts["normalizer"] or {}).get("type")
    if normalizer not in _LOCAL.get(
        tuple(map(_step, splitter.get("pretokenizers", [splitter]))), ()
    ):
        return None
    added, truncation = parts["added_tokens"], parts["truncation"]
    if len(added) > _MOST_ADDED_TOKENS or (normalizer and any(a["normalized"] for a in added)):
        return None
    # The special tokens go around a text's ids. Two texts show that, and where.
    one, many = ids_of("a", False), ids_of("a 1 b", False)
    around = ids_of("")
    if parts["padding"] or (truncation and not _is_plain(truncation, len(around))):
        return None
    for at in range(len(around) + 1) if one and set(one).isdisjoint(around) else ():
        before, after = around[:at], around[at:]
        if [ids_of("a"), ids_of("a 1 b")] == [before + one + after, before + many + after]:
            return _ByWords(ids_of, [each["content"] for each in added], before, after, truncation)
    return None


def _is_plain(truncation: dict[str, Any], special_tokens: int) -> bool:
    has_room = truncation["max_length"] > special_tokens
    return has_room and truncation["strategy"] == "LongestFirst" and not truncation["stride"]


def _step(step: dict[str, Any]) -> str | None:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "GPT-2" if step.get("use_regex", True) else "bytes"
        case {"type": "Split", "behavior": "Isolated", "invert": False, "pattern": pattern}:
            return "pattern" if pattern.get("Regex") in _SPLIT_PATTERNS else None
    return step.get("type")


class _ByWords:
    def __init__(
        self,
        ids_of: Callable[..., list[int]],
        added: list[str],
        before: list[int],
        after: list[int],
        truncation: dict[str, Any] | None,
    ) -> None:
        self._truncation = truncation
        self._ids_of, self._before, self._after = ids_of, before, after
        self._added = re.compile("|".join(map(re.escape, added)) or "(?!)")
        self._known: dict[bytes, bytes] = {}  # a word's ids, as uint32

    def __call__(self, texts: list[str]) -> tuple[Array, Array]:
        words, bounds = self._words(texts)
        coded = words.dictionary_encode()
        distinct, find = coded.dictionary.to_pylist(), self._known.get
        found = [find(word) or self._encoded(word) for word in distinct]
        of_distinct = types.make_bytes(b"".join(found), np.cumsum([0, *map(len, found)]))
        each = of_distinct.take(coded.indices)
        edges = types.buffer_offsets(each)[bounds] // 4
        ids = np.frombuffer(each.buffers()[2], np.uint32, edges[-1])
        special = [*self._before, *self._after]
        if truncation := self._truncation:
            kept = np.diff(edges).clip(max=truncation["max_length"] - len(special))
            starts = edges[:-1] if truncation["direction"] == "Right" else edges[1:] - kept
            edges = np.concatenate([[0], kept.cumsum()])
            ids = ids[np.arange(edges[-1]) + (starts - edges[:-1]).repeat(kept)]
        if special:
            sides = np.array([0] * len(self._before) + [1] * len(self._after))
            places = edges[np.arange(len(texts))[:, None] + sides].ravel()
            ids = np.insert(ids, places, np.tile(special, len(texts)))
        return ids, np.diff(edges) + len(special)

    def _words(self, texts: list[str]) -> tuple[pa.Array, Array]:
        """Return all the texts' words, and the number of each text's first word."""
        encoded = [text.encode() for text in texts]
        data, starts = b"".join(encoded), np.cumsum([0, *map(len, encoded)])
        is_cut = np.zeros(len(data) + 1, bool)
        if len(data) > 1:
            pairs = np.ndarray(len(data) - 1, "<u2", data, strides=(1,))
            is_cut[1:-1] = _CUTS.ravel()[pairs]
            # U+00C0 to U+07FF, from accented Latin to Arabic, has no whitespace.
            is_cut[2:-1] |= (pairs[1:] >> 8 == ord(" ")) & ((pairs[:-1] & 0xFF) - 0xC3 < 0x1D)
        for index, text in enumerate(texts):
            if self._added.search(text):
                is_cut[starts[index] : starts[index + 1]] = False
        is_cut[starts] = True
        offsets = np.flatnonzero(is_cut)
        return types.make_bytes(data, offsets), offsets.searchsorted(starts)

    def _encoded(self, word: bytes) -> bytes:
        ids = array.array("I", self._ids_of(word.decode(), False)).tobytes()
        if len(word) <= _LONGEST_WORD:
            if len(self._known) >= _MOST_WORDS:
                self._known.clear()
            self._known[word] = ids
        return ids
