"""The order of `Dataset.sort`, in memory that follows the number of rows and not their bytes.

Each column is reduced to a rank for each row: a whole number that compares as its value does.
"""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cachepipe.arrow import encodings, types
from cachepipe.arrow.decode import numbers, python_values
from cachepipe.arrow.infer import infer
from cachepipe.arrow.schema import RowConflict
from cachepipe.arrow.types import Array, Misfit
from cachepipe.table.column_reads import narrowed
from cachepipe.table.index import grouped
from cachepipe.table.merging import unified
from cachepipe.table.order.prefixes import ranks_by, refine, windows
from cachepipe.table.view import View

# Text is first ranked by this many bytes, which tell most rows apart. Only ties are read again.
_PREFIX_BYTES = 32
_DEEPEST = 512  # bytes into the values, for further windows
# At most so many bytes of whole values are held at once.
_HELD_BYTES = 2**24
_MAPPED_ROWS = 64


def sorted_positions(view: View, by: str | Sequence[str], reverse: bool) -> Array:
    """Return the view's positions in order. Equal rows keep theirs, also in reverse."""
    columns: Any = by if isinstance(by, list | tuple) else [by]
    if not columns or not all(isinstance(name, str) for name in columns):
        raise TypeError(f"sort takes a column's name, or a list of names, not {by!r}.")
    if not isinstance(reverse, bool | np.bool_):
        raise TypeError(f"reverse must be True or False, for all columns, not {reverse!r}.")
    first, *others = (_Column(view, column).ranks(reverse) for column in columns)
    for ranks in others:
        first = _within(first, ranks)
    count = len(view)
    if not count or first.max() < 2**16:  # NumPy has a radix sort for these.
        return first.astype(np.uint16).argsort(kind="stable")
    # Distinct keys need no stable sort, which is several times slower.
    keys = first.astype(np.uint64) * np.uint64(count) + np.arange(count, dtype=np.uint64)
    keys.sort()
    return (keys % np.uint64(count)).astype(np.int64)


class _Piece(NamedTuple):
    """What is kept of some rows of a column. Its keys and sizes are of those that are not None."""

    is_valid: Array
    kind: str | None  # "text", "bytes" or "other", unless all are None
    keys: Any = None  # the values, or a matrix of their prefixes
    sizes: Any = None

    @classmethod
    def of(cls, values: pa.Array) -> "_Piece":
        if values.null_count == len(values):
            return cls(np.zeros(len(values), bool), None)
        is_valid = _flags(values.is_valid()) if values.null_count else np.ones(len(values), bool)
        if not types.is_text(values.type) and not types.is_bytes(values.type):
            return cls(is_valid, "other", values.drop_null() if values.null_count else values)
        rows, kind = np.flatnonzero(is_valid), "text" if types.is_text(values.type) else "bytes"
        sizes = np.diff(types.buffer_offsets(values))[rows]
        return cls(is_valid, kind, windows(values, rows, 0, _PREFIX_BYTES), sizes)


class _Column:
    def __init__(self, view: View, name: str) -> None:
        self._view, self._name = narrowed(view, name), name

    def ranks(self, reverse: bool) -> Array:
        """NaN comes after every number, and None after that, in both directions."""
        count = len(self._view)
        if not count:
            return np.zeros(0, np.int64)
        try:
            pieces = [_Piece.of(self._flat(each)) for each in self._view.column_pieces(self._name)]
            is_none = ~np.concatenate([piece.is_valid for piece in pieces])
            pieces = [piece for piece in pieces if piece.kind]
            if len({piece.kind for piece in pieces}) > 1:
                raise Misfit
            is_nan, ranks = np.zeros(count, bool), np.zeros(count, np.int64)
            if pieces and pieces[0].kind == "other":
                is_nan[~is_none], ranks[~is_none] = self._of_values(pieces)
            elif pieces:
                ranks[~is_none] = self._of_text(pieces, np.flatnonzero(~is_none))
        except (Misfit, RowConflict):
            raise self._no_order("values that cannot be compared with each other") from None
        last = ranks.max()
        ranks = last - ranks if reverse else ranks
        ranks[is_nan], ranks[is_none] = last + 1, last + 2
        return ranks

    def _of_values(self, pieces: list[_Piece]) -> tuple[Array | bool, Array]:
        """Return which of them are NaN, and their ranks."""
        batches = [pa.RecordBatch.from_arrays([piece.keys], [self._name]) for piece in pieces]
        keys = pa.concat_arrays([batch.column(0) for batch in unified(batches)])
        return pa.types.is_floating(keys.type) and np.isnan(numbers(keys)), _ranks_of(keys)

    def _of_text(self, pieces: list[_Piece], positions: Array) -> Array:
        """Rank by prefixes, then ties by further windows while those fit, and the rest whole."""
        sizes = np.concatenate([piece.sizes for piece in pieces])
        prefixes = np.concatenate([piece.keys for piece in pieces])
        pieces.clear()
        ranks, depth = ranks_by(prefixes), _PREFIX_BYTES
        del prefixes
        tied = _tied(ranks, sizes > depth)
        while sizes[tied].sum() > _HELD_BYTES and depth < _DEEPEST and self._is_read_in_place:
            width = min(max(_HELD_BYTES // len(tied), _PREFIX_BYTES), _DEEPEST // 2)
            refine(ranks, tied, self._windows(positions[tied], depth, width))
            tied = _tied(ranks, sizes > (depth := depth + width))
        # Values that are equal when padded with zeros are in the order of their sizes.
        rest, size_of_rank = sizes.astype(np.int64), np.zeros(len(sizes), np.int64)
        if len(tied):
            rest[tied] = self._whole_ranks(positions[tied], sizes[tied])
        size_of_rank[ranks] = rest
        return ranks if np.array_equal(size_of_rank[ranks], rest) else _within(ranks, rest)

    @property
    def _is_read_in_place(self) -> bool:
        """Whether one more pass copies no values, and calls no function."""
        _, index, owners = self._view.by_file()
        return self._view.known_names is not None and owners is None and isinstance(index, range)

    def _windows(self, positions: Array, start: int, width: int) -> Array:
        matrix, first = np.empty((len(positions), width), np.uint8), 0
        for piece in self._view.column_pieces(self._name):
            a, b = positions.searchsorted([first, first + len(piece)])
            if a < b:
                matrix[a:b] = windows(self._flat(piece), positions[a:b] - first, start, width)
            first += len(piece)
        return matrix

    def _flat(self, piece: pa.Array) -> pa.Array:
        piece = infer(python_values(piece)) if types.is_json(piece.type) else encodings.plain(piece)
        piece = piece.storage if piece.type == pa.uuid() else piece
        if pa.types.is_nested(piece.type) or isinstance(piece.type, pa.BaseExtensionType):
            raise self._no_order("lists, arrays or dicts, which have no order")
        return piece.cast(pa.large_binary()) if pa.types.is_fixed_size_binary(piece.type) else piece

    def _whole_ranks(self, positions: Array, sizes: Array) -> Array:
        """Rank long values. If they are too many to hold, a sample cuts them into ranges first."""
        total = int(sizes.sum())
        if total <= _HELD_BYTES or len(positions) == 1:
            return _ranks_of(pa.concat_arrays([*self._pieces(positions, sizes)]))
        # The sample is random, so that no pattern in the rows makes the ranges uneven.
        count = min(max(4 * total // _HELD_BYTES, 2), len(positions))
        sample = np.random.default_rng(0).choice(len(positions), count, replace=False)
        sample = sample[: max(sizes[sample].cumsum().searchsorted(_HELD_BYTES), 1)]
        sampled = self._pieces(positions[sample], sizes[sample])
        bounds = sorted({value for piece in sampled for value in piece.to_pylist()})
        # A value that equals a bound gets an odd range, whose values need no more sorting.
        found = (
            bisect.bisect_left(bounds, value) + bisect.bisect_right(bounds, value)
            for piece in self._pieces(positions, sizes)
            for value in piece.to_pylist()
        )
        ranges = np.fromiter(found, np.int64, len(positions))
        ranks, first = np.empty(len(positions), np.int64), 0
        for number, members in grouped(ranges, np.arange(len(positions)))[0]:
            own = np.asarray(members)
            ranks[own] = (
                first if number % 2 else first + self._whole_ranks(positions[own], sizes[own])
            )
            first += len(own)
        return ranks

    def _pieces(self, positions: Array, sizes: Array) -> Iterator[pa.Array]:
        """Yield the values at these positions as bytes, a few megabytes at a time."""
        limits = np.arange(_HELD_BYTES // 8, sizes.sum(), _HELD_BYTES // 8)
        cuts = {*sizes.cumsum().searchsorted(limits).tolist()}
        if self._view.known_names is None:  # A function's other results may be large.
            cuts.update(range(0, len(positions), _MAPPED_ROWS))
        for some in np.split(positions, sorted(cuts - {0})):
            yield from (_as_bytes(self._flat(batch[0])) for batch in self._view.batches(some))

    def _no_order(self, what: str) -> TypeError:
        return TypeError(
            f"Cannot sort by {self._name!r}: it holds {what}. Add a column of numbers or text to "
            'sort by, as in ds.with_columns(key=ds.map(fn)).sort("key").'
        )


def _tied(ranks: Array, goes_on: Array) -> Array:
    """Return the rows that share their rank, where any of those has more bytes to be read."""
    is_open = np.zeros(len(ranks), bool)
    is_open[ranks[goes_on]] = True
    return np.flatnonzero((is_open & (np.bincount(ranks, minlength=len(ranks)) > 1))[ranks])


def _as_bytes(piece: pa.Array) -> pa.Array:
    """UTF-8 sorts as its characters do."""
    return piece.cast(pa.large_binary())


def _flags(array: pa.Array) -> Array:
    """Arrow's own conversion would import pandas."""
    bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def _ranks_of(keys: pa.Array) -> Array:
    """Return ranks below the number of keys, of which none is None."""
    if types.number_dtype(keys.type) is not None:
        return _dense(_flags(keys) if pa.types.is_boolean(keys.type) else numbers(keys))
    coded = pc.dictionary_encode(keys)
    ranks = np.empty(len(coded.dictionary), np.int64)
    ranks[numbers(pc.array_sort_indices(coded.dictionary))] = np.arange(len(ranks))
    return ranks[numbers(coded.indices)]


def _dense(values: Array) -> Array:
    if values.dtype.kind == "i" and int(values.max()) - int(values.min()) < len(values):
        return values.astype(np.int64) - int(values.min())
    ranks: Any = np.unique(values, return_inverse=True)[1]
    return ranks  # type: ignore[no-any-return]


def _within(major: Array, minor: Array) -> Array:
    """Return ranks by `major`, and where that is equal by `minor`."""
    return _dense(major.astype(np.uint64) * np.uint64(minor.max() + 1) + minor.astype(np.uint64))
