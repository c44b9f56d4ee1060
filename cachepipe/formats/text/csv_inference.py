"""The types of CSV columns that no one has stated.

A column is a number or a boolean only if every field is one or is missing, and no digit would be
lost.
"""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachepipe.arrow.buffers import cuts_and_bytes
from cachepipe.arrow.types import Array, arrow_numbers
from cachepipe.formats.text.column_casts import rows_among, text_array

# A leading zero or plus sign is part of a code or a phone number, and a number would drop it.
_WHOLE = "0|-?[1-9][0-9]*"
_REAL = "-?(?:(?:0|[1-9][0-9]*)(?:{mark}[0-9]+)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?"
_INFINITE = "-?(?:inf|Inf|Infinity)"
_PATTERNS = {
    "int": _WHOLE,
    ".": f"{_REAL.format(mark='[.]')}|{_INFINITE}",
    ",": f"{_REAL.format(mark=',')}|{_INFINITE}",
    "bool": "true|True|TRUE|false|False|FALSE",
}
_NOT_GROUPING = r"\A-?(?:0?|[0-9]{4,}),|,(?:[0-9]{1,2}|[0-9]{4,})\z|,.*[eE]"  # unlike 1,234
_DIGITS_THAT_FIT = 15  # a float


class Column(NamedTuple):
    """What some of a column's fields show."""

    # The kinds that fit them all, in order of preference. A float's is its decimal mark.
    kinds: tuple[str, ...]
    is_filled: bool = False  # whether any is not empty
    has_value: bool = False  # whether any is not missing
    has_decimal_comma: bool = False  # whether any has a comma that cannot group thousands

    def merged(self, other: "Column") -> "Column":
        return Column(
            tuple(kind for kind in self.kinds if kind in other.kinds),
            self.is_filled or other.is_filled,
            self.has_value or other.has_value,
            self.has_decimal_comma or other.has_decimal_comma,
        )

    def kind(self, decimal: str | None) -> str | None:
        """Return the best kind, or None for text. A comma that was not stated needs proof."""
        proved = (k for k in self.kinds if k != "," or decimal == "," or self.has_decimal_comma)
        return next(proved, None) if self.has_value else None


def survey(
    batches: Iterable[list[dict[str, Any]] | pa.RecordBatch],
    names: Sequence[str],
    decimals: str,
    missing: Sequence[str],
) -> dict[str, Column]:
    """Describe columns of one file, whose floats may have any of the marks in `decimals`.

    It stops reading once all are known to be text.
    """
    columns = dict.fromkeys(names, Column(tuple(_PATTERNS)))
    for rows in batches:
        for name, known in columns.items():
            if known.kinds:
                strings = (
                    text_array([row[name] for row in rows])
                    if isinstance(rows, list)
                    else rows[name]
                )
                columns[name] = known.merged(_described(strings, known, decimals, missing))
        if not any(column.kinds for column in columns.values()):
            break
    return columns


def _described(strings: pa.Array, known: Column, decimals: str, missing: Sequence[str]) -> Column:
    is_filled = len(cuts_and_bytes(strings)[1]) > 0
    if len(gaps := rows_among(strings, missing)):
        strings = strings.take(arrow_numbers(np.delete(np.arange(len(strings)), gaps)))
    if not len(strings):
        return Column(known.kinds, is_filled)
    kinds = _fitting(strings, known.kinds, decimals)
    is_comma = kinds == (",",) and (known.has_decimal_comma or _count(strings, _NOT_GROUPING) > 0)
    has_value = known.has_value or not kinds or not _all_match(strings, _INFINITE)
    return Column(kinds, is_filled or not kinds, has_value, is_comma)


def _fitting(strings: pa.Array, kinds: tuple[str, ...], decimals: str) -> tuple[str, ...]:
    cuts, data = cuts_and_bytes(strings)
    text = data.tobytes()
    sizes = np.diff(cuts)
    # Plain digits are the usual case, and are told much sooner than a pattern is matched.
    are_digits = (
        text.isdigit() and sizes.all() and not ((data[cuts[:-1]] == ord("0")) & (sizes > 1)).any()
    )
    if "int" in kinds and (are_digits or _all_match(strings, _WHOLE)):
        if not all(map(_fits_int, long := _long_fields(strings, sizes))):
            return ()
        return ("int", *decimals) if all(map(_fits_float, long)) else ("int",)
    for mark in decimals:
        if mark in kinds and _all_match(strings, _PATTERNS[mark]):
            doubtful = _long_fields(strings, sizes)
            if b"e" in text or b"E" in text:
                doubtful += strings.filter(pc.match_substring_regex(strings, "[eE]")).to_pylist()
            if not all(map(_fits_float, doubtful)):
                return ()
            return (mark,) if mark.encode() in text else (*decimals,)
    return ("bool",) if "bool" in kinds and _all_match(strings, _PATTERNS["bool"]) else ()


def _all_match(strings: pa.Array, pattern: str) -> bool:
    """The first field alone often settles it."""
    whole = rf"\A(?:{pattern})\z"
    return bool(re.fullmatch(pattern, strings[0].as_py())) and _count(strings, whole) == len(
        strings
    )


def _count(strings: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(strings, pattern).true_count)


def _fits_float(text: str) -> bool:
    """Whether the nearest float gives the same digits back."""
    text = text.replace(",", ".")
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


def _long_fields(strings: pa.Array, sizes: Array) -> list[str]:
    rows = np.flatnonzero(sizes > _DIGITS_THAT_FIT)
    return strings.take(arrow_numbers(rows)).to_pylist() if len(rows) else []
