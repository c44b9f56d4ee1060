"""The types of CSV columns that no one has stated.

A column is a number or a boolean only if every field is one, and no digit would be lost.
"""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachepipe.arrow.buffers import cuts_and_bytes, pieces
from cachepipe.arrow.types import arrow_numbers

# A leading zero or plus sign is part of a code or a phone number, and a number would drop it.
_WHOLE = "0|-?[1-9][0-9]*"
_REAL = "-?(?:(?:0|[1-9][0-9]*)(?:{mark}[0-9]+)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?"
_BOOL = "true|True|TRUE|false|False|FALSE"
_DIGITS_THAT_FIT = {"int": 18, "float": 15}


class TypeInference:
    def __init__(self, decimal: str) -> None:
        self._decimal = decimal
        self._patterns = {"int": _WHOLE, "float": _REAL.format(mark=f"[{decimal}]"), "bool": _BOOL}
        self._possible: dict[str, list[str]] = {}  # for each column, in order of preference

    @property
    def found(self) -> dict[str, str]:
        """The type of each column that is not text."""
        return {name: kinds[0] for name, kinds in self._possible.items() if kinds}

    def narrow(self, rows: list[dict[str, Any]] | pa.RecordBatch) -> bool:
        """Take in rows of one file. Return whether any of its columns may still not be text."""
        names = list(rows[0]) if isinstance(rows, list) else rows.schema.names
        for name in names:
            if kinds := self._possible.setdefault(name, list(self._patterns)):
                kinds[:] = self._fitting(_column(rows, name), kinds)
        return any(self._possible[name] for name in names)

    def _fitting(self, strings: pa.Array, kinds: list[str]) -> list[str]:
        if "int" in kinds and self._all_match(strings, "int"):
            if not all(map(_fits_int, _longer_than(strings, _DIGITS_THAT_FIT["int"]))):
                return []
            long = _longer_than(strings, _DIGITS_THAT_FIT["float"])
            is_float = "float" in kinds and all(map(self._fits_float, long))
            return ["int", "float"] if is_float else ["int"]
        if "float" in kinds and self._all_match(strings, "float"):
            doubtful = _longer_than(strings, _DIGITS_THAT_FIT["float"])
            doubtful += strings.filter(pc.match_substring_regex(strings, "[eE]")).to_pylist()
            return ["float"] if all(map(self._fits_float, doubtful)) else []
        return ["bool"] if "bool" in kinds and self._all_match(strings, "bool") else []

    def _all_match(self, strings: pa.Array, kind: str) -> bool:
        pattern = rf"\A(?:{self._patterns[kind]})\z"
        return not pc.match_substring_regex(strings, pattern).false_count

    def _fits_float(self, text: str) -> bool:
        """Whether the nearest float gives the same digits back."""
        text = text.replace(self._decimal, ".")
        if text.lstrip("-").isdigit():
            return len(text) < 20 and abs(int(text)) <= 2**53
        number = float(text)
        if repr(number) == text:
            return True
        exact = Decimal(text)
        rounded = f"{number:.{len(exact.as_tuple().digits) - 1}e}"
        return math.isfinite(number) and exact in (Decimal(repr(number)), Decimal(rounded))


def _fits_int(text: str) -> bool:
    return len(text) <= 20 and -(2**63) <= int(text) < 2**63


def _longer_than(strings: pa.Array, size: int) -> list[str]:
    rows = np.flatnonzero(np.diff(cuts_and_bytes(strings)[0]) > size)
    return strings.take(arrow_numbers(rows)).to_pylist()  # type: ignore[no-any-return]


def _column(rows: list[dict[str, Any]] | pa.RecordBatch, name: str) -> pa.Array:
    if not isinstance(rows, list):
        return rows[name]
    encoded = [row[name].encode("utf-8", "replace") for row in rows]
    return pieces(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))
