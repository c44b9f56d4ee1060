"""Leaving out the items that fail, as far as `max_errors` allows.

An op calls `leave_out`. Each build, shard and task collects its own bad items, and hands them to
the collector above it in the order of the rows.
"""

import errno
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from cachepipe.arrow.conflicts import RowConflict, field_name
from cachepipe.engine.run.item_locations import Trail
from cachepipe.errors import (
    CachepipeError,
    CachepipeWarning,
    FatalError,
    printable,
    printable_lines,
)
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.plan.nodes import Node, Tolerance
from cachepipe.plan.policy import NotCached
from cachepipe.sources import urls
from cachepipe.tracebacks import Advice, shorten

STORE = "store"  # the stage of a row that does not fit the others

_LONGEST_MESSAGE = 1000
_MOST_CAUSES = 16
_FATAL_ERRORS = (FatalError, MemoryError, BrokenExecutor, NotCached, CachepipeWarning)
_FATAL_NAMES = {"OutOfMemoryError", "ResourceExhaustedError"}  # a GPU's, in torch and TensorFlow
_FATAL_NUMBERS = {errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO}

_HOW_TO_GO_ON = (
    "To leave out items that fail, pass max_errors=10 (a number) or max_errors=0.01 (a share) to "
    ".cache or load, or --arg max_errors=10 to a command."
)
_NOT_BEFORE_ZIP = (
    "max_errors leaves out no item before zip, as the later ones would be paired wrongly. Zip "
    "first, and call the function on the pairs."
)


class BadItem(NamedTuple):
    stage: str
    where: str
    error: str  # the name of the exception's type
    message: str
    node: int  # the number of the node that it failed in, or -1 for the store
    digest: str = ""  # of the item, as two items may have one `where`
    is_part: bool = False  # a line of a reader's file, and so not one of the node's own inputs


class _PastLimit(Advice):
    """The note on the first error, once there are too many."""

    items: list[BadItem]


class BadItems:
    """The bad items of a build, a shard or a task. With no `limit`, the one above judges them.

    `outlook` is told of each new item. It gives the counts in words, once a share cannot hold.
    """

    def __init__(
        self,
        limit: int | float | None = None,
        outlook: Callable[[Sequence[BadItem]], str | None] = lambda items: None,
    ) -> None:
        self.limit, self._outlook = limit, outlook
        self.items: list[BadItem] = []
        self.units: set[int] = set()  # the recorded items that failed, whose results are not kept
        # The recorded batches that were tried item by item, each with the units of its items.
        self.split: dict[int, range] = {}
        self.first: BaseException | None = None  # the exception of the first item
        self.has_earlier = False  # whether any is of an earlier build, and was not tried in this
        self._expected: dict[BadItem, BaseException | None] = {}

    def expect(self, found: "BadItems") -> None:
        """Take the first exception of shards that are built out of turn, and are added later."""
        if found.items and not self.items:
            self._expected[found.items[0]] = found.first

    def take_units(self, found: "BadItems") -> None:
        self.units |= found.units
        self.split |= found.split

    def add(self, items: Sequence[BadItem], first: BaseException | None = None) -> None:
        """Raise the first error of all, if the limit can no longer hold."""
        if not items:
            return
        if not self.items:
            self.first, self._expected = first or self._expected.get(items[0]), {}
        self.items += items
        if isinstance(self.limit, int) and len(self.items) > self.limit:
            raise self.past_limit(f"{len(self.items):,} items have failed so far")
        if counts := self._outlook(items):
            raise self.past_limit(counts)

    def past_limit(self, counts: str) -> BaseException:
        if self.first is None or self.has_earlier:
            return UntriedFailures(f"{counts}, which is past max_errors={self.limit}.")
        kinds = Counter(f"{item.error} in {item.stage}" for item in self.items).most_common(5)
        note = _PastLimit(
            f"This was the first error. {counts}, which is past max_errors={self.limit}: "
            f"{', '.join(f'{count:,} {kind}' for kind, count in kinds)}. Mend the cause or raise "
            "max_errors, and run again."
        )
        note.items = self.items
        return _noted(self.first, note)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        from cachepipe.workers.failures import Failure

        first = self.first
        sent = first and Failure.of(first, lambda v: cloudpickle.loads(cloudpickle.dumps(v)))
        return _arrived, (self.items, self.units, self.split, sent)


def _arrived(
    items: list[BadItem], units: set[int], split: dict[int, range], failure: Any
) -> BadItems:
    found = BadItems()
    found.items, found.units, found.split = items, units, split
    found.first = failure and failure.restored()
    return found


class UntriedFailures(CachepipeError):
    """A build is past its limit with items that failed in an earlier one. They may succeed now."""


_current: ContextVar[BadItems | None] = ContextVar("bad_items", default=None)


@contextmanager
def collecting(found: BadItems) -> Iterator[BadItems]:
    """Within this block, the items that are left out go to `found`."""
    token = _current.set(found)
    try:
        yield found
    except Exception as error:
        # A shard went past the limit by itself. The build's first error may be an earlier one.
        note = next((each for each in _notes(error) if isinstance(each, _PastLimit)), None)
        if note and found.limit and error is not found.first:
            found.add(note.items, error)
        raise
    finally:
        _current.reset(token)


def collector() -> BadItems:
    """Return the bad items of this build, shard or task."""
    return _current.get() or BadItems()


def failed_units() -> set[int]:
    return collector().units


def add_found(found: BadItems) -> None:
    """Hand the bad items of a task to the build or the shard that it is part of."""
    collector().add(found.items, found.first)


def leave_out(
    node: Node,
    error: Exception,
    trail: Trail,
    item: object = None,
    *,
    stage: str = "",
    is_part: bool = False,
) -> None:
    """Note that the item of `trail` failed in `node`. Raise `error` if it may not be left out."""
    require_tolerance(node.tolerance, error)
    assert node.tolerance is not None
    kind, message = _described(error)
    where, number = _shown(trail.where(0)), node.tolerance.number
    found = BadItem(stage or str(node), where, kind, message, number, _digest_of(item), is_part)
    _add(found, error, trail.units())


def leave_out_row(conflict: RowConflict) -> None:
    """Note a row that cannot be stored. Its number is not given, as a shard does not know it."""
    message = conflict.reason
    if conflict.column is not None:
        message = f"in the column {field_name(conflict.column, conflict.path)!r}, {message}"
    where = _shown(conflict.place or "a row")
    _add(BadItem(STORE, where, type(conflict).__name__, _shown(message), -1), conflict)


def require_tolerance(tolerance: Tolerance | None, error: Exception) -> None:
    """Raise `error`, unless it is the failure of an item that may be left out."""
    if tolerance is None or not is_of_an_item(error):
        raise error
    if not tolerance.limit:
        raise _noted(error, Advice(_NOT_BEFORE_ZIP if tolerance.limit is None else _HOW_TO_GO_ON))


def is_of_an_item(error: BaseException | None) -> bool:
    """False if the machine or the cache is at fault, or a source is not the one that was named."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        if isinstance(error, _FATAL_ERRORS) or type(error).__name__ in _FATAL_NAMES:
            return False
        if isinstance(error, OSError) and error.errno in _FATAL_NUMBERS:
            return False
        if isinstance(error, BaseExceptionGroup) and not all(map(is_of_an_item, error.exceptions)):
            return False
        error = error.__cause__ or error.__context__
    return True


def _add(item: BadItem, error: Exception, units: Sequence[int] = ()) -> None:
    if found := _current.get():
        found.units.update(units)
        if not found.items:  # it is kept, and its frames would keep the inputs mapped
            shorten(error)
            traceback.clear_frames(error.__traceback__)
        found.add([item], error)


def _notes(error: BaseException) -> list[str]:
    return list(vars(error).get("__notes__", ()))


def _noted(error: BaseException, advice: Advice) -> BaseException:
    others = (note for note in _notes(error) if not isinstance(note, Advice))
    vars(error)["__notes__"] = [*others, advice]
    return error


def _described(error: Exception) -> tuple[str, str]:
    message = ""
    with suppress(Exception):
        message = str(error)
    return printable(type(error).__name__), _shown(message)


def _shown(text: str) -> str:
    """Return text that may be stored and shared: with no secret of a URL, and not too long."""
    words = text[: 4 * _LONGEST_MESSAGE]
    if len(words) < len(text):  # a URL that is cut before its "@" would show its password
        words = words.rpartition(" ")[0] + " ..."
    words = printable_lines(urls.scrubbed(words))
    return words if len(words) <= _LONGEST_MESSAGE else f"{words[:_LONGEST_MESSAGE]}..."


def _digest_of(item: object) -> str:
    with suppress(Exception):
        fingerprint = Fingerprint(code=False)
        fingerprint.add_leniently(item)
        return fingerprint.hexdigest()[:16]
    return ""
