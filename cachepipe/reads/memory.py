"""The files whose content this process may still hold.

A function may read a file once and keep its content, so rows can depend on a file that was not
opened while they were made.
"""

import functools
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from cachepipe.reads.stack import Site
from cachepipe.reads.uses import Use

_MOST_KEPT_BY_A_LINE = 64

# Files that may outlive a build, by working folder and by what holds them: a function's digest,
# a name under `ignore=`, the name of a `functools.cache` function, or the imported modules.
by_holder: dict[tuple[str, str], dict[str, str]] = {}
lock = threading.RLock()  # held while a task's files are sorted into those that are held, and not


def keep(files: dict[str, str], holders: Iterable[str], folder: str) -> None:
    for holder in holders:
        by_holder.setdefault((folder, holder), {}).update(files)


def kept_by(holders: Iterable[str], folder: str) -> dict[str, str]:
    kept: dict[str, str] = {}
    for holder in holders:
        kept |= by_holder.get((folder, holder), {})
    return kept


@dataclass
class SoFar:
    """The digests of the files that one build may have left in one process's memory."""

    held: dict[str, str] = field(default_factory=dict)  # by the user's code
    # What the functions held when they were sent to this worker, from the sender's earlier builds.
    inherited: dict[str, str] = field(default_factory=dict)
    through_library: dict[Site, dict[str, str]] = field(default_factory=dict)
    # What a library opened without being given its name, such as its own model.
    unnamed: dict[Site, dict[str, str]] = field(default_factory=dict)
    # What the user's own code opened. It may keep that out of sight, as in a library's globals.
    by_own_line: dict[Site, dict[str, str]] = field(default_factory=dict)
    callers: dict[Site, set[int]] = field(default_factory=dict)  # up to two items for each line
    unowned: dict[str, str] = field(default_factory=dict)  # read for no one item
    sources: set[Use] = field(default_factory=set)  # the files of local sources that are held
    has_called: bool = False  # whether the call of a recorded item has ended
    state: object = None  # of the functions, once it has changed
    unchecked: dict[str, str] = field(default_factory=dict)  # read since the state was looked at
    running: dict[int, dict[str, str]] = field(default_factory=dict)  # read by unfinished tasks
    next_check: float = 0
    check_seconds: float = 0  # what the last look cost

    def copy(self) -> "SoFar":
        copied = SoFar()
        with lock:
            copied.held = self.held | self.unchecked
        copied._take_sites(self)
        return copied

    def take_in(self, earlier: "SoFar") -> None:
        for path, digest in earlier.held.items():
            self.held.setdefault(path, digest)
        self.inherited = self.inherited | earlier.inherited
        self._take_sites(earlier)

    def _take_sites(self, other: "SoFar") -> None:
        for ours, theirs in zip(self._by_line(), other._by_line(), strict=True):
            for site, files in theirs.copy().items():
                ours.setdefault(site, {}).update(files)

    def _by_line(self) -> tuple[dict[Site, dict[str, str]], ...]:
        return self.through_library, self.by_own_line

    def _of_other_lines(self, sites_used: Iterable[Site]) -> list[tuple[Site, dict[str, str]]]:
        used = set(sites_used)
        return [
            each for kind in self._by_line() for each in kind.copy().items() if each[0] not in used
        ]

    def note_caller(self, site: Site, item: int) -> None:
        if len(items := self.callers.setdefault(site, set())) < 2:
            items.add(item)

    def forget(self, path: str) -> None:
        for files in (self.held, self.unowned, *self._by_site()):
            files.pop(path, None)

    def _by_site(self) -> list[dict[str, str]]:
        kinds = *self._by_line(), self.unnamed
        return [files for kind in kinds for files in kind.copy().values()]

    def beside_an_items_own(self, sites_used: Iterable[Site]) -> dict[str, str]:
        """Like `in_memory`, for one item. A line that opens many items' files keeps none."""
        kept: dict[str, str] = {}
        for site, files in (*self._of_other_lines(sites_used), *self.unnamed.copy().items()):
            if len(files) <= _MOST_KEPT_BY_A_LINE or len(self.callers.get(site, ())) == 1:
                kept |= files
        return kept | self.unowned | self.held | self.unchecked

    def in_memory(self, sites_used: set[Site]) -> dict[str, str]:
        """Return the files that rows may depend on without having opened them.

        Any code may keep what it read. But where the same line has just opened a file again,
        it reads one for each item, as with labels beside images.
        """
        kept: dict[str, str] = {}
        for _, files in self._of_other_lines(sites_used):
            kept |= files
        return kept | self.held | self.unchecked


@functools.lru_cache(maxsize=64)
def so_far_in(build: str) -> SoFar:
    return SoFar()
