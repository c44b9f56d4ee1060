"""The order of `Dataset.sort`, in memory that follows the number of rows and not their bytes.

Each column is reduced to a rank for each row: a whole number that compares as its value does.
"""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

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
from cachepipe.table.view import View

# Text is first ranked by this many bytes, which tell most rows apart. Only ties are read again.
_PREFIX_BYTES = 32
# At most so many bytes of whole values are held at once.
_HELD_BYTES = 2**25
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


class _Column:
    def __init__(self, view: View, name: str) -> None:
        self._view, self._name = narrowed(view, name), name

    def ranks(self, reverse: bool) -> Array:
        """NaN comes after every number, and None after that, in both directions."""
        count = len(self._view)
        if not count:
            return np.zeros(0, np.int64)
        keys, sizes = self._keys()
        is_none = ~_flags(keys.is_valid())
        is_nan = np.zeros(count, bool)
        if pa.types.is_floating(keys.type):
            is_nan = np.isnan(numbers(keys)) & ~is_none
        ranks = np.zeros(count, np.int64) if is_none.all() else _ranks_of(keys)
        if sizes is not None:
            is_tied = (np.bincount(ranks)[ranks] > 1) & (sizes > _PREFIX_BYTES) & ~is_none
            if is_tied.any():
                # A value that is just the prefix comes before those that go on.
                rest, tied = np.zeros(count, np.int64), np.flatnonzero(is_tied)
                rest[tied] = 1 + self._whole_ranks(tied, sizes[tied])
                ranks = _within(ranks, rest)
        last = ranks.max()
        ranks = last - ranks if reverse else ranks
        ranks[is_nan], ranks[is_none] = last + 1, last + 2
        return ranks

    def _keys(self) -> tuple[pa.Array, Array | None]:
        """Return the column, or for text and bytes the values' prefixes and their sizes."""
        batches, sizes, kinds = [], [], set()
        try:
            for piece in map(self._flat, self._view.column_pieces(self._name)):
                size = np.zeros(len(piece), np.int64)
                if types.is_text(piece.type) or types.is_bytes(piece.type):
                    kinds.add(types.is_text(piece.type))
                    size = np.diff(types.buffer_offsets(piece))
                    piece = pc.binary_slice(_as_bytes(piece), 0, _PREFIX_BYTES)
                batches.append(pa.RecordBatch.from_arrays([piece], [self._name]))
                sizes.append(size)
            if len(kinds) > 1:
                raise Misfit
            keys = pa.concat_arrays([batch.column(0) for batch in unified(batches)])
        except (Misfit, RowConflict):
            raise self._no_order("values that cannot be compared with each other") from None
        return keys, np.concatenate(sizes) if kinds else None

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


def _as_bytes(piece: pa.Array) -> pa.Array:
    """UTF-8 sorts as its characters do."""
    return piece.cast(pa.large_binary())


def _flags(array: pa.Array) -> Array:
    return np.asarray(array)


def _ranks_of(keys: pa.Array) -> Array:
    """Return ranks below the number of keys. Those of None mean nothing."""
    if types.number_dtype(keys.type) is not None:
        return _dense(numbers(keys.fill_null(False) if pa.types.is_boolean(keys.type) else keys))
    coded = pc.dictionary_encode(keys)
    ranks = np.empty(len(coded.dictionary), np.int64)
    ranks[numbers(pc.array_sort_indices(coded.dictionary))] = np.arange(len(ranks))
    return ranks[np.where(_flags(keys.is_valid()), numbers(coded.indices), 0)]


def _dense(values: Array) -> Array:
    if values.dtype.kind == "i" and int(values.max()) - int(values.min()) < len(values):
        return values.astype(np.int64) - int(values.min())
    ranks: Any = np.unique(values, return_inverse=True)[1]
    return ranks  # type: ignore[no-any-return]


def _within(major: Array, minor: Array) -> Array:
    """Return ranks by `major`, and where that is equal by `minor`."""
    return _dense(major.astype(np.uint64) * np.uint64(minor.max() + 1) + minor.astype(np.uint64))
