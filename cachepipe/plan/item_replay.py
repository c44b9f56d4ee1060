"""Drawing a pipe's items once, so that its key and its rows come from the same ones."""

import itertools
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from inspect import GEN_CREATED, getgeneratorstate, isgenerator
from typing import IO, Any

from cachepipe.arrow.weight import weight
from cachepipe.errors import CachepipeError
from cachepipe.plan.item_copies import unshared

_MOST_BYTES_HELD = 64 * 2**20
_CHUNK_BYTES = 2**20
_ONE_SHOT_ADVICE = "If it can be gone through only once, give Pipe iter(...) of it."


class Replay:
    """Lets an iterator be gone through again, by keeping what was drawn from it."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._iterator = _at_least_one(values)
        self._drawn: list[Any] = []
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Any]:
        for position in itertools.count():
            if not self._has(position):
                return
            yield self._drawn[position]

    def _has(self, position: int) -> bool:
        with self._lock:
            if position == len(self._drawn):
                if self._failure is not None:  # a generator that failed would now seem to end
                    raise CachepipeError(
                        f"The iterator that this pipe draws from failed after {position:,} items "
                        f"({self._failure!r}), and cannot go on. Make the pipe again."
                    ) from self._failure
                try:
                    self._drawn += itertools.islice(self._iterator, 1)
                except BaseException as error:
                    self._failure = error
                    raise
            return position < len(self._drawn)


def _at_least_one(values: Iterable[Any]) -> Iterator[Any]:
    """Yield copies of the items. Only a new generator is known to be empty, and not used up."""
    may_be_used_up = not (isgenerator(values) and getgeneratorstate(values) == GEN_CREATED)
    for item in values:
        may_be_used_up = False
        yield unshared(item)
    if may_be_used_up:
        raise CachepipeError(
            f"The {type(values).__name__} that a pipe draws from gives no items. It can be gone "
            "through only once, so something else may have used it up. Make a new one for each "
            "pipe, or give Pipe a list, which may be empty."
        )


class Drawn:
    """The items of one pass. Past a bound on memory, they wait in a temporary file."""

    def __init__(self) -> None:
        self.count = 0
        self._chunks: list[list[Any] | tuple[int, int]] = []  # items, or their offset and size
        self._bytes_held = 0
        self._file: IO[bytes] | None = None

    @property
    def is_large(self) -> bool:
        return self._bytes_held > _MOST_BYTES_HELD

    def add(self, items: list[Any]) -> None:
        self.count += len(items)
        if self.is_large:
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                self._chunks.append(self._spilled(pickle.dumps(items, pickle.HIGHEST_PROTOCOL)))
                return
        self._chunks.append(items)
        self._bytes_held += weight(items)

    def _spilled(self, data: bytes) -> tuple[int, int]:
        import tempfile

        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.tell()
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise CachepipeError(
                f"Cannot keep a pipe's items in {tempfile.gettempdir()} while their key is worked "
                f"out: {error.strerror}. Set TMPDIR to a folder with more room."
            ) from error
        return offset, len(data)

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._chunks:
            if isinstance(chunk, list):
                yield from chunk
            elif self._file:
                yield from pickle.loads(os.pread(self._file.fileno(), chunk[1], chunk[0]))


class Unsteady:
    """An iterable of a kind that we do not know. It may not give the same items twice."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = values
        self._has_given_any = False
        self._last_drawn: Iterable[Any] | None = None
        self._unfinished_passes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsteady, (self._values,)

    def __iter__(self) -> Iterator[Any]:
        is_empty = True
        for item in map(unshared, self._values):
            if is_empty:
                is_empty, self._has_given_any = False, True
                self._unfinished_passes += 1
            yield item
        if not is_empty:
            self._unfinished_passes -= 1
        if self._unfinished_passes and not _says_it_is_empty(self._values):
            # If it does not start again now, it did not for this pass, which lacks the first items.
            if not list(itertools.islice(self._values, 1)):
                raise self._used_up("went on where an earlier pass had stopped")
            self._unfinished_passes = 0
        if is_empty and self._has_given_any and not _says_it_is_empty(self._values):
            if self._last_drawn is None:
                raise self._used_up("gave items before, and now gives none")
            yield from self._last_drawn

    def draw(self, on_items: Callable[[list[Any]], None]) -> Iterable[Any]:
        """Go through the items once, for a key, and return those same items for the rows."""
        drawn, count = Drawn(), 0
        # A large dataset that can be indexed is drawn again, as a copy could fill the disk.
        can_redraw = hasattr(self._values, "__getitem__")
        for items in in_chunks(self):
            on_items(items)
            count += len(items)
            if not (can_redraw and drawn.is_large):
                drawn.add(items)
        if drawn.count < count:
            return _Counted(self._values, count)
        self._last_drawn = drawn
        return drawn

    def _used_up(self, sign: str) -> CachepipeError:
        kind = type(self._values).__name__
        return CachepipeError(f"The {kind} that a pipe draws from {sign}. {_ONE_SHOT_ADVICE}")


class _Counted:
    def __init__(self, values: Iterable[Any], count: int) -> None:
        self._values, self._count = values, count

    def __iter__(self) -> Iterator[Any]:
        count = 0
        for count, item in enumerate(self._values, 1):  # noqa: B007
            yield item
        if count != self._count:
            raise CachepipeError(
                f"The {type(self._values).__name__} that a pipe draws from gave {self._count:,} "
                f"items for the key, and {count:,} for the rows. {_ONE_SHOT_ADVICE}"
            )


def _says_it_is_empty(values: object) -> bool:
    return isinstance(values, Collection) and not len(values)


def in_chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    """The keys of pipes of rows depend on these cuts."""
    iterator, size = iter(items), 1
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk
        size = max(1, min(2 * size, 4096, _CHUNK_BYTES * len(chunk) // weight(chunk)))
