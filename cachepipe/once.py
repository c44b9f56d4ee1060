"""Doing a piece of work once for all the threads that ask for it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Once:
    """Does each piece of work once, however many threads ask for it."""

    def __init__(self) -> None:
        self._turns: dict[Hashable, threading.Lock] = {}
        self._outcomes: dict[Hashable, tuple[Any, Exception | None]] = {}

    def __call__(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """Do `work` for the first thread that asks, and give all of them its result or error."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = work(), None
                except Exception as error:
                    self._outcomes[key] = None, error
            result, failure = self._outcomes[key]
        if failure is not None:
            raise failure
        return result  # type: ignore[no-any-return]

    def forget(self, key: Hashable, outdated: object) -> None:
        """Have the work done again, unless another thread has replaced that result already."""
        with self._turns[key]:
            if key in self._outcomes and self._outcomes[key][0] is outdated:
                del self._outcomes[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, ()  # another process does the work for itself
