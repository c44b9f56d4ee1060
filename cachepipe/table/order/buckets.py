"""An epoch's order in which each batch holds rows of like length."""

import numpy as np
import pyarrow as pa

from cachepipe.arrow.cast import describe
from cachepipe.arrow.lengths import has_lengths, lengths_of
from cachepipe.arrow.types import Array
from cachepipe.table.columns import ArrowColumn
from cachepipe.table.file_by_file import FileByFile
from cachepipe.table.index import as_array
from cachepipe.table.view import View

# In a shuffled epoch, a row may change places with rows that are up to this much longer.
_SLACK = 1.03


class Buckets:
    """The rows of a view, sorted by the length of their values in one column."""

    def __init__(self, view: View, column: str) -> None:
        self.column = column
        lengths = _lengths(view.only(column), column)
        self.shortest_first = _stable_order(lengths)
        self.shortest_first.flags.writeable = False
        lengths = lengths[self.shortest_first]
        # Rows of one length form a group, which begins at a position in `shortest_first`.
        self._starts = np.flatnonzero(np.diff(lengths, prepend=-1))
        self._counts = np.diff(self._starts, append=len(lengths))
        self._reach = lengths.searchsorted((lengths[self._starts] * _SLACK).astype(int), "right")

    def shuffled(self, size: int, random: "np.random.RandomState") -> Array:
        """Return whole batches in random order, and then the short one, if there is any."""
        count = len(self.shortest_first)
        # Each row draws a position among the rows of about its length. It may move by a batch at
        # least, so that batches differ between epochs even where no two lengths are close.
        widths = np.maximum(self._reach - self._starts, size)
        positions = random.random_sample(count) * widths.repeat(self._counts)
        positions += self._starts.repeat(self._counts)
        positions *= _largest_key(count) // 2 / (count + size)
        rows = self.shortest_first[_stable_order(positions.astype(np.int64))]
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
    def measured(arrays: list[pa.Array]) -> Array:
        for array in arrays:
            if not has_lengths(array.type):
                raise ValueError(
                    f"bucket_by needs a column of lists, arrays, text or bytes, but {column!r} "
                    f"holds {describe(array.type)}. Name the column that is to be padded."
                )
        return np.concatenate([np.zeros(0, np.int64), *map(lengths_of, arrays)])

    if view.known_names is None or any(isinstance(p.table, FileByFile) for p in view.parts):
        cuts = view.stored_cuts()
        each = (measured([batch.column(0) for batch in view.batches(cut)]) for cut in cuts)
        return np.concatenate([measured([]), *each])
    stored = []
    for part in view.parts:
        values = part.table.columns[column]
        if isinstance(values, ArrowColumn):
            stored.append(measured(list(values.chunks)))
        else:  # A NumPy array's rows have one shape.
            first = measured([values.arrow(range(min(part.table.length, 1)))])
            stored.append(first.repeat(part.table.length))
    rows = as_array(view.index)
    if view.owners is not None:
        rows = rows + np.cumsum([0, *map(len, stored)])[view.owners]
    lengths: Array = np.concatenate(stored)[rows]
    return lengths
