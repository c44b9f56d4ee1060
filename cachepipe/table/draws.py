"""The random numbers of `Dataset.map(fn, rng=...)`. They enter caches, so they never change."""

import hashlib
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from cachepipe.arrow.types import Array
from cachepipe.table.index import Draws, as_array

_globals = threading.RLock()  # for threads that each seed the global generators


def _renew_lock() -> None:
    global _globals
    _globals = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class _Seed(ISpawnableSeedSequence):
    """Seeds a generator from a hash of some text, several times quicker than `SeedSequence`."""

    def __init__(self, text: bytes) -> None:
        self._text, self._children = text, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        size = n_words * np.dtype(dtype).itemsize
        return np.frombuffer(hashlib.shake_128(self._text).digest(size), dtype)

    def spawn(self, n_children: int) -> list["_Seed"]:
        first, self._children = self._children, self._children + n_children
        return [_Seed(b"%s/%d" % (self._text, n)) for n in range(first, self._children)]


@contextmanager
def seeded(
    fn: Callable[..., Any], rng: bool | str, draws: Draws | None, depth: int, count: int
) -> Iterator[Callable[[Any], Any]]:
    """Give a function to call on `count` rows in turn, which seeds each call of `fn`."""
    if draws is None:
        if rng == "global":
            yield fn
            return
        draws = Draws(int.from_bytes(os.urandom(16)), 0, range(count))
    prefix = b"%d %d %d " % (draws.seed, draws.epoch, depth)
    seeds = (_Seed(b"%s%d" % (prefix, at)) for at in as_array(draws.positions).tolist())
    if rng != "global":
        yield lambda row: fn(row, np.random.Generator(np.random.PCG64(next(seeds))))  # type: ignore[arg-type]
        return

    def call(row: Any) -> Any:
        # Python and NumPy have the same generator, so one seed would give both the same numbers.
        words = next(seeds).generate_state(3, np.uint64)
        random.seed(words.item(0))
        np.random.seed(words[1:2].view(np.uint32))
        if of_torch:
            of_torch.manual_seed(words.item(2))
        return fn(row)

    of_torch: Any = getattr(sys.modules.get("torch"), "default_generator", None)
    with _globals:
        states = random.getstate(), np.random.get_state(), of_torch and of_torch.get_state()
        try:
            yield call
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            if of_torch:
                of_torch.set_state(states[2])
