"""The types of CSV columns that no one has stated.

A column is a number or a boolean only if every field is one or is missing, and no digit would be
lost.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cachepipe.arrow.buffers import cuts_and_bytes, spans
from cachepipe.arrow.types import Array
from cachepipe.formats.text import csv_traits as traits
from cachepipe.formats.text.csv_fields import Fields

# In order of preference. A float's kind is its decimal mark.
_KINDS = {"int": traits.INT, **traits.FLOATS, "bool": traits.BOOL}


class Column(NamedTuple):
    """What some of a column's fields show."""

    shared: int = traits.ALL  # the traits that all of them have

    @property
    def is_text(self) -> bool:
        return not self.shared & traits.KINDS

    @property
    def is_filled(self) -> bool:
        return not self.shared & traits.EMPTY

    def merged(self, other: "Column") -> "Column":
        return Column(self.shared & other.shared)

    def kind(self, decimal: str | None) -> str | None:
        """Return the best kind, or None for text. A comma that was not stated needs proof."""
        shared = self.shared
        if shared & traits.NO_VALUE:
            return None
        if shared & traits.NO_DECIMAL_COMMA and decimal != ",":
            shared &= ~traits.FLOATS[","]
        return next((kind for kind, trait in _KINDS.items() if shared & trait), None)


def survey(
    batches: Iterable[list[dict[str, Any]] | Fields],
    header: Sequence[str],
    names: Sequence[str],
    decimals: str,
    missing: Sequence[str],
) -> dict[str, Column]:
    """Describe the columns `names` of one file, whose floats may have any mark in `decimals`.

    It stops reading once all are known to be text.
    """
    wanted = set(names)
    shared = np.array([traits.ALL if name in wanted else 0 for name in header], np.uint8)
    for rows in batches:
        if isinstance(rows, Fields):
            shared[_with_long_words(rows, missing)[: len(shared)]] = 0
        if len(undecided := np.flatnonzero(shared & traits.KINDS)):
            if isinstance(rows, list):
                fields, words = _joined(rows, [header[at] for at in undecided.tolist()]), missing
            else:
                fields, words = _chosen(rows, undecided), list(map(rows.as_written, missing))
            found = traits.traits_of(*fields, decimals, words).reshape(-1, len(undecided))
            shared[undecided] &= np.bitwise_and.reduce(np.ascontiguousarray(found.T), axis=1)
        if not (shared & traits.KINDS).any():
            break
    columns = dict(zip(header, map(Column, shared.tolist()), strict=True))
    return {name: columns[name] for name in names}


def _with_long_words(fields: Fields, missing: Sequence[str]) -> Array:
    """Flag the columns that the first row shows to be text, whose bytes then need no search."""
    starts, longest = fields.starts[0], max(map(len, ["-Infinity", *missing]))
    is_long = fields.ends[0] - starts > 4 * longest  # in bytes
    found: Array = is_long & (fields.data.take(starts) > ord("9"))
    return found


def _joined(rows: list[dict[str, Any]], names: list[str]) -> tuple[Array, Array, Array]:
    """Return bytes, and where each field starts and ends in them, row by row."""
    fields = [row[name].encode("utf-8", "replace") for row in rows for name in names]
    sizes = np.fromiter(map(len, fields), np.int32, len(fields))
    ends = (sizes + 1).cumsum(dtype=np.int32) - 1
    return np.frombuffer(b"\n".join([*fields, b""]), np.uint8), ends - sizes, ends


def _chosen(fields: Fields, columns: Array) -> tuple[Array, Array, Array]:
    """Like `_joined`. Fields that are a small part of their chunk are copied out of it."""
    starts, ends = fields.spans_of(columns)
    if 32 * len(starts) > len(fields.data):
        return fields.data, starts, ends
    cuts, data = cuts_and_bytes(spans(fields.data, starts, ends + 1))
    return data, cuts[:-1], cuts[1:] - 1
