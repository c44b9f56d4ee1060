"""The batches of a streamed dataset: one order for the epoch, and a stretch of it for each rank.

The state lists what is left of all ranks' stretches. Any number of ranks can cut that again.
"""

import bisect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.errors import whole_number
from cachepipe.frozen import frozen_value
from cachepipe.streaming.table import Lookahead
from cachepipe.streaming.windows import Segments, Windows
from cachepipe.table.index import Deal, Draws, Index, as_array, as_run
from cachepipe.table.order.epoch import Batches, EpochOrder, T, check_facts, random_for, unchanged


@frozen_value
class StreamOrder(EpochOrder):
    """With `shuffle` the files are permuted, and then the rows of each window."""

    segments: Segments = field(kw_only=True)

    @property
    def pads_at_end(self) -> bool:
        return self.is_gathered and self.remainder is None and not self.shuffle

    def batches(self, epoch: int, fetch: Callable[[Deal], T]) -> Batches[T]:
        return StreamBatches(self, epoch, fetch, reads=fetch is not unchanged)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "window": self.segments.window, "files": self.segments.digest}


class _Pieces:
    """Ranges of offsets, end to end."""

    def __init__(self, pieces: list[range]) -> None:
        self._pieces = pieces
        self._edges = list(itertools.accumulate(map(len, pieces), initial=0))
        self.length = self._edges[-1]

    def between(self, start: int, stop: int) -> list[range]:
        first = bisect.bisect_right(self._edges, start) - 1
        numbers = range(first, min(bisect.bisect_left(self._edges, stop), len(self._pieces)))
        edges = self._edges
        cut = (self._pieces[n][max(start - edges[n], 0) : stop - edges[n]] for n in numbers)
        return list(filter(None, cut))


class StreamBatches(Batches[T]):
    """`position` counts the rows that all ranks have had, as it does for a plain dataset."""

    _plan: StreamOrder

    def __init__(
        self, plan: StreamOrder, epoch: int, fetch: Callable[[Deal], T], *, reads: bool
    ) -> None:
        super().__init__(plan, epoch, fetch)
        self._reads = reads
        self._lookahead: Lookahead | None = None
        self._begin(self.epoch, [range(plan.length)])

    def _begin(self, epoch: int, left: list[range]) -> None:
        self.close()
        plan = self._plan
        self.epoch, self._left, self._done = epoch, _Pieces(left), 0
        self.position = plan.length - self._left.length
        segments = plan.segments
        order = random_for(plan.seed, epoch).permutation(len(segments)) if plan.shuffle else None
        self._windows = Windows(segments, order)
        self._shuffled: dict[int, Array] = {}
        # The longer stretches come first, so cutting what is left gives the same ones again.
        each, extra = divmod(self._left.length, plan.world_size)
        self._cuts = [rank * each + min(rank, extra) for rank in range(plan.world_size + 1)]
        start, stop = self._cuts[plan.rank : plan.rank + 2]
        stretch = self._left.between(start, start + each if plan.dealing == "drop" else stop)
        is_short = plan.dealing == "even" and (plan.size == 1 or not each)
        self._is_padded = bool(plan.dealing == "pad" or is_short) and 0 < extra <= plan.rank
        if self._is_padded:
            # Padding repeats a row of the batch before, as the epoch's first would cost a file.
            offset = max(self._left.between(stop - 1, stop)[0].start - plan.size, 0)
            stretch.append(range(offset, offset + 1))
        self._stretch = _Pieces(stretch)

    def __next__(self) -> T:
        if not self.position:
            self.check_remainder()
        stop = self._done + self._step()
        pieces = self._stretch.between(self._done, stop)
        if not pieces:
            self._done, self.position = self._cuts[1], self._plan.length
            self.close()
            raise StopIteration
        if self._reads:
            self.fetch_ahead(0)
        plan, offsets = self._plan, list(pieces)
        if self._is_padded and stop >= self._stretch.length:  # A repeat draws its own numbers.
            offsets[-1] = range(plan.length + plan.rank, plan.length + plan.rank + 1)
        draws = Draws(plan.seed, self.epoch, _joined(offsets))
        batch = self._fetch(Deal(self._positions(pieces), draws))
        self.skip()
        return batch

    def _step(self) -> int:
        """Return how many rows of its stretch each rank takes in the next step, at most."""
        plan = self._plan
        each, extra = divmod(self._left.length, plan.world_size)
        shortest = each - self._done
        if extra and plan.dealing == "even" and shortest == plan.size:
            return (plan.size + 1) // 2  # The shorter stretches keep a row for the last step.
        if extra and plan.pads_at_end and shortest > 0:
            return min(shortest, plan.size)  # The odd rows get a step of their own.
        return plan.size

    def __length_hint__(self) -> int:
        plan = self._plan
        each, extra = divmod(self._left.length, plan.world_size)
        if self._done >= self._stretch.length:
            return 0
        if extra and plan.pads_at_end:
            return -((self._done - each) // plan.size) + 1
        longest = self._cuts[1] if plan.dealing == "even" else self._stretch.length
        return -((self._done - longest) // plan.size)

    def skip(self) -> None:
        step = self._step()
        self.position = min(self.position + step * self._plan.world_size, self._plan.length)
        self._done += step
        if self._done >= self._stretch.length:
            self.close()

    def fetch_ahead(self, in_flight: int, *, start: bool = True) -> None:
        if self._done >= self._stretch.length:
            return
        if self._lookahead is None:
            lead, stretch = (in_flight + 1) * self._plan.size, self._stretch
            pieces = stretch.between(0, stretch.length)
            self._lookahead = Lookahead(self._windows, pieces, lead, is_shuffled=self._plan.shuffle)
        self._lookahead.move_to(self._done, start=start)

    def close(self) -> None:
        if self._lookahead is not None:
            self._lookahead.close()
            self._lookahead = None

    def state_dict(self) -> dict[str, Any]:
        left: list[list[int]] = []
        for start, stop in itertools.pairwise(self._cuts):
            for piece in self._left.between(min(start + self._done, stop), stop):
                if left and left[-1][1] == piece.start:
                    left[-1][1] = piece.stop
                else:
                    left.append([piece.start, piece.stop])
        # It has no "position", so a release that cannot stream refuses it too.
        return {**self._plan.facts(), "epoch": self.epoch, "left": left}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "position" in state and "window" not in state:
            raise ValueError(
                "The state is of a dataset that was not streamed, whose rows come in another "
                "order. Finish that epoch without .stream(), or start a new one."
            )
        facts = self._plan.facts()
        if missing := {*facts, "epoch", "left"} - {"draws", *state}:
            raise ValueError(f"This is not a state of batches: it lacks {sorted(missing)}.")
        files = facts.pop("files")
        check_facts(state, facts)
        if state["files"] != files:
            raise ValueError(
                "The state was saved when the rows were cut into other files, so its place is in "
                "another order of rows. Stream the build that it was saved with, or start a new "
                "epoch."
            )
        epoch = whole_number("The state's epoch", state["epoch"])
        self._begin(epoch, _checked_pieces(state["left"], self._plan.length))
        self.may_pad = True

    def _positions(self, pieces: list[range]) -> Index:
        if not self._plan.shuffle:
            return _joined(pieces)
        found = []
        for piece in pieces:
            for number in self._windows.over(piece):
                first = self._windows.edges.item(number)
                found.append(self._window(number)[max(piece.start - first, 0) : piece.stop - first])
        return as_run(np.concatenate(found))

    def _window(self, number: int) -> Array:
        if number not in self._shuffled:
            positions = self._windows.positions(number)
            random_for(self._plan.seed, self.epoch, number).shuffle(positions)
            self._shuffled = {number: positions}
        return self._shuffled[number]


def _joined(pieces: list[range]) -> Index:
    return pieces[0] if len(pieces) == 1 else np.concatenate(list(map(as_array, pieces)))


def _checked_pieces(left: Any, length: int) -> list[range]:
    try:
        pieces = [range(start, stop) for start, stop in left]
    except (TypeError, ValueError):
        raise ValueError("The state's 'left' must be a list of pairs of row numbers.") from None
    edges = [0, *(edge for piece in pieces for edge in (piece.start, piece.stop)), length]
    if edges != sorted(edges):
        raise ValueError(f"The state's 'left' must be ranges in order, within {length:,} rows.")
    return pieces
