"""An epoch's order in which each batch holds rows of like length."""

import bisect
import copy
from collections.abc import Iterable
from functools import partial
from operator import mul

import numpy as np
import pyarrow as pa

from cachepipe.arrow.cast import describe
from cachepipe.arrow.lengths import has_lengths, lengths_of
from cachepipe.arrow.types import Array
from cachepipe.table.columns import ArrowColumn
from cachepipe.table.file_by_file import FileByFile
from cachepipe.table.index import as_array
from cachepipe.table.order.weights import Weights
from cachepipe.table.view import View

# In a shuffled epoch, a row may change places with rows that are up to this much longer.
_SLACK = 1.03


class Buckets:
    """The rows of a view, sorted by the length of their values in one column, or by a number."""

    def __init__(self, view: View, column: str) -> None:
        self.column = column
        lengths = _lengths(view, column)
        is_whole = lengths.dtype.kind == "i"
        self.shortest_first = _stable_order(lengths) if is_whole else lengths.argsort(kind="stable")
        self.shortest_first.flags.writeable = False
        self._weights: Weights | None = None
        self._group(lengths[self.shortest_first])

    def _group(self, lengths: Array) -> None:
        # Rows of one length form a group, which begins at a position in `shortest_first`.
        self._starts = np.flatnonzero(np.diff(lengths, prepend=-1))
        self._counts = np.diff(self._starts, append=len(lengths))
        self._lengths = lengths[self._starts]
        self._reach = lengths.searchsorted((self._lengths * _SLACK).astype(lengths.dtype), "right")

    def drawn_by(self, weights: Weights) -> "Buckets":
        """Return buckets that draw a row from each stratum of length, anew in each epoch.

        A stratum counts as long as its longest row, so that all epochs are cut alike.
        """
        drawn = copy.copy(self)
        drawn._weights = weights
        drawn._group(self._lengths.repeat(self._counts)[weights.in_strata(self.shortest_first, 1)])
        return drawn

    def sizes(self, size: int, max_total: float) -> Array:
        """Return the rows in each batch, if the shortest come first and fill `max_total`."""
        if len(self._lengths) and self._lengths[-1] > max_total:
            longest = self._lengths[-1]
            raise ValueError(
                f"The longest row has a length of {longest:,} in {self.column!r}, which is over "
                f"max_total={max_total:,}. Raise max_total, or filter out or cut such rows."
            )
        ends = np.append(0, self._starts + self._counts)

        def fitting(rows: int) -> int:
            """Return how many rows are short enough for a batch of `rows`."""
            return int(ends[bisect.bisect(self._lengths, max_total, key=partial(mul, rows))])

        sizes, start = [np.zeros(0, np.int64)], 0
        while left := len(self.shortest_first) - start:
            choices = range(1, min(size, left) + 1)
            rows = bisect.bisect(choices, -start, key=lambda rows: rows - fitting(rows))
            count = (fitting(rows) - start) // rows
            sizes.append(np.full(count, rows))
            start += count * rows
        return np.concatenate(sizes)

    def shuffled_in(self, sizes: Array, random: "np.random.RandomState") -> tuple[Array, Array]:
        """Return the rows of batches of these `sizes` in random order, and the sizes in that."""
        # A row stays among the batches of its size, in any of which it keeps within the budget.
        places = self._jittered(sizes.repeat(sizes)[self._starts], random)
        places = places[_stable_order(sizes.max(initial=0) - sizes.repeat(sizes)[places])]
        rows, order = self._drawn(random)[places], random.permutation(len(sizes))
        shifts = sizes.cumsum()[order] - sizes[order].cumsum()
        return rows[np.arange(len(rows)) + shifts.repeat(sizes[order])], sizes[order]

    def _drawn(self, random: "np.random.RandomState") -> Array:
        rows = self.shortest_first
        if self._weights is None:
            return rows
        return rows[self._weights.in_strata(rows, 1 - random.random_sample(len(rows)))]

    def _jittered(self, size: int | Array, random: "np.random.RandomState") -> Array:
        # Each row draws a position among the rows of about its length. It may move by a batch at
        # least, so that batches differ between epochs even where no two lengths are close.
        count, widths = len(self.shortest_first), np.maximum(self._reach - self._starts, size)
        positions = random.random_sample(count) * widths.repeat(self._counts)
        positions += self._starts.repeat(self._counts)
        positions *= _largest_key(count) // 2 / (count + int(np.max(size, initial=1)))
        return _stable_order(positions.astype(np.int64))

    def shuffled(self, size: int, random: "np.random.RandomState") -> Array:
        """Return whole batches in random order, and then the short one, if there is any."""
        count = len(self.shortest_first)
        rows = self._drawn(random)[self._jittered(size, random)]
        # The short batch is cut out at a random position. Otherwise the longest rows would always
        # come last, where remainder="drop" leaves rows out.
        whole, left = divmod(count, size)
        cut = size * random.randint(whole + 1, dtype=np.int64)
        batches = np.concatenate([rows[:cut], rows[cut + left :]]).reshape(whole, size)
        return np.concatenate([batches[random.permutation(whole)].ravel(), rows[cut : cut + left]])


def _largest_key(count: int) -> int:
    return (1 << (63 - count.bit_length())) - 1


def _stable_order(keys: Array) -> Array:
    """Like a stable `argsort`, but several times quicker: each key carries its row's number."""
    bits = len(keys).bit_length()
    packed: Array = np.minimum(keys, _largest_key(len(keys))) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def _lengths(view: View, column: str) -> Array:
    def of_array(array: pa.Array) -> Array:
        if has_lengths(array.type):
            return lengths_of(array)
        if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
            raise ValueError(
                f"bucket_by needs a column of lists, arrays, text, bytes or numbers, but "
                f"{column!r} holds {describe(array.type)}. Name the column that is to be padded."
            )
        numbers = np.where(np.asarray(array.is_valid()), np.asarray(array), 0)
        if not ((numbers >= 0) & (numbers < 2**53)).all():
            raise ValueError(
                f"bucket_by takes the numbers in {column!r} for lengths, but some are negative, "
                "too large or NaN. Filter those rows out, or name another column."
            )
        return numbers.astype(np.int64 if pa.types.is_integer(array.type) else np.float64)

    def measured(arrays: Iterable[pa.Array]) -> Array:
        return np.concatenate([np.zeros(0, np.int64), *map(of_array, arrays)])

    whole, view = view, view.only(column)
    is_indirect = any(isinstance(t, FileByFile) or column not in t.columns for t in view.tables)
    if view.known_names is None or is_indirect:
        return measured(whole.column_pieces(column))
    stored = []
    for part in view.parts:
        values = part.table.columns[column]
        if isinstance(values, ArrowColumn):
            stored.append(measured(list(values.chunks)))
            continue
        first = values.arrow(range(min(part.table.length, 1)))
        if has_lengths(first.type):  # A NumPy array's rows have one shape.
            stored.append(measured([first]).repeat(part.table.length))
        else:
            stored.append(measured([values.arrow(range(part.table.length))]))
    rows = as_array(view.index)
    if view.owners is not None:
        rows = rows + np.cumsum([0, *map(len, stored)])[view.owners]
    lengths: Array = np.concatenate(stored)[rows]
    return lengths
