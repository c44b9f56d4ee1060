"""A replay buffer: a uniform sample of a stream of datasets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.errors import whole_number
from cachepipe.pipe.dataset import Dataset, concat, marked, view_of
from cachepipe.table.order.epoch import own_random


class ReservoirBuffer:
    """A replay buffer, in which every row seen so far is equally likely to be.

    Its `dataset` is a view of the rows that it holds, and `seen` counts those offered. The choice
    depends on the seed and the order of the rows, and not on how they were split into updates.

    Args:
        max_size: The most rows to hold.
        seed: Chooses the rows.

    Example:
        >>> buffer = ReservoirBuffer(4)
        >>> buffer.update(Dataset.from_arrays(n=range(10)))
        >>> len(buffer.dataset), buffer.seen
        (4, 10)
    """

    _stream = 0  # the number of the random stream that is in use

    def __init__(self, max_size: int, seed: int = 0) -> None:
        self.max_size = whole_number("max_size", max_size, 1)
        self.seen = 0
        self.dataset = Dataset.from_arrays(value=pa.nulls(0))
        self._random = np.random.RandomState(np.random.PCG64(whole_number("seed", seed)))

    def __len__(self) -> int:
        return len(self.dataset)

    def update(self, dataset: Dataset) -> None:
        """Offer each of a dataset's rows a place. No row is read or copied.

        Args:
            dataset: The new rows, with the same columns as the earlier ones.
        """
        if not isinstance(dataset, Dataset):
            raise TypeError(f"update takes a Dataset, not {type(dataset).__name__}.")
        held, offered = len(self.dataset), len(dataset)
        # Rows that a buffer chose may lie in the very slots that the same stream would now draw.
        while self._mark in view_of(dataset).marks:
            self._stream += 1
            self._random = own_random("reservoir", self._random.randint(2**31), self._stream)
        free = min(self.max_size - held, offered)
        # Vitter's algorithm R: the n-th row draws one of n slots, and stays if that slot exists.
        slots = self._random.randint(np.arange(free, offered) + self.seen + 1, dtype=np.int64)
        winners = np.flatnonzero(slots < self.max_size)
        if free or len(winners):
            newcomers = dataset.select(np.concatenate([np.arange(free), winners + free]))
            rows = np.arange(held + free)
            # Where several drew one slot, the last one keeps it.
            np.maximum.at(rows, slots[winners], np.arange(len(winners)) + held + free)
            self.dataset = marked(concat([self.dataset, newcomers]).select(rows), self._mark)
        self.seen += offered

    @property
    def _mark(self) -> str:
        return f"reservoir {self._stream}"

    def state_dict(self) -> dict[str, Any]:
        """Return a state to pickle. It refers to cached rows, and contains in-memory ones."""
        return {
            "max_size": self.max_size,
            "seen": self.seen,
            "dataset": self.dataset,
            "random": self._random.get_state(legacy=False),
            "stream": self._stream,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. The cached datasets that it refers to must still be there.

        Args:
            state: What `state_dict` returned.

        Example:
            >>> buffer = ReservoirBuffer(4)
            >>> buffer.update(Dataset.from_arrays(n=range(10)))
            >>> restored = ReservoirBuffer(4)
            >>> restored.load_state_dict(buffer.state_dict())
            >>> list(restored.dataset) == list(buffer.dataset)
            True
        """
        if state["max_size"] != self.max_size:
            raise ValueError(
                f"The state is of a buffer with max_size={state['max_size']}, not {self.max_size}."
            )
        self._random.set_state(state["random"])
        self._stream = state.get("stream", 0)
        self.seen, self.dataset = state["seen"], state["dataset"]
