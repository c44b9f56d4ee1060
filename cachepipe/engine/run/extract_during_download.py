"""Extracting an archive while it is downloaded.

A follower unpacks the unverified bytes into a private folder, and publishes nothing. The ordinary
extraction takes that work over once it has the verified file, and so also its key. If a follower
fails for any reason, its work is thrown away and the ordinary extraction starts from the file. So
errors, keys and entries are the same with a follower as without. Builds get no member of a
follower's before the file is verified.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from cachepipe.extraction.growing import Announcer
from cachepipe.keys import key_of
from cachepipe.log import log
from cachepipe.plan.stages import Extract
from cachepipe.reads.record import Reads
from cachepipe.reads.watch import Watch, watching
from cachepipe.sources import File
from cachepipe.sources.file import entry_of
from cachepipe.sources.net.partial import Abandoned, Partial, Restarted
from cachepipe.store import EntryId, Staging, Store
from cachepipe.store.staging import writing_to
from cachepipe.store.temporary import Lease
from cachepipe.threads import checkpoint, in_thread, stop

_SMALLEST_BYTES = 2**20  # less than this is extracted in a few milliseconds
_POLL_SECONDS = 0.05
# A process that uses more of a core than this is not waiting for its link. A follower would then
# only compete for the GIL, with work that a worker process could have done.
_MOST_CPU_SHARE = 0.8
_AT_ONCE = 4  # each holds an inflater's buffers


class _Staged(NamedTuple):
    lease: Lease
    staging: Staging
    reads: Reads


Start = Callable[[Announcer], None]


class _Follower(NamedTuple):
    work: Future[_Staged | None]
    start: Future[Start]  # is set when the ordinary extraction takes over


class _Growing:
    """One try at reading a download, in the form in which the unpacker takes a file."""

    def __init__(self, partial: Partial, is_pinned: bool, verified: Future[File]) -> None:
        self.name, self.is_pinned = partial.staging.name, is_pinned
        self._partial, self._setbacks, self._verified = partial, partial.setbacks, verified
        self._stream: BinaryIO = partial.follow()
        self._is_opened = False

    def size(self) -> int:
        """Return what has arrived. A size that the server only declares must not raise a limit."""
        return self._partial.size

    def open(self) -> BinaryIO:
        """A tar is opened again to follow its links, which takes the whole of it."""
        was_opened, self._is_opened = self._is_opened, True
        return self.whole().open() if was_opened else self._stream

    def head(self, size: int) -> bytes:
        return self._partial.peek(0, size)

    def whole(self) -> File:
        """Wait for the verified file. Raise `Restarted` if it will not be of the bytes read."""
        while True:
            is_done = bool(wait([self._verified], _POLL_SECONDS).done)
            checkpoint()
            if self._partial.setbacks != self._setbacks:
                raise Restarted
            if is_done:
                return self._verified.result()

    def close(self) -> None:
        self._stream.close()


class Followers:
    """The followers of one session's downloads."""

    def __init__(self) -> None:
        self._slots = threading.Semaphore(_AT_ONCE)
        self._started: dict[tuple[Path, EntryId | None, str], _Follower] = {}

    @contextmanager
    def following(
        self, store: Store, node: Extract, is_pinned: bool, partial: Partial
    ) -> Iterator[Callable[[File], None]]:
        """Follow a download during this block. It yields a function to call with the file."""
        verified: Future[File] = Future()
        choice = threading.Lock()  # taken by the follower to start, or here to say it is too late
        start: Future[Start] = Future()
        work = in_thread(self._follow, store, node, is_pinned, partial, verified, choice, start)
        try:
            yield verified.set_result
        except BaseException:
            stop([work])
            raise
        if not choice.acquire(blocking=False):
            key = (store.root, entry_of(verified.result()), key_of(node))
            if self._started.setdefault(key, _Follower(work, start)).work is not work:
                _discard([work])

    def has_followed(self, store: Store, file: File, node: Extract) -> bool:
        return bool(self._started) and (store.root, entry_of(file), key_of(node)) in self._started

    def hand_over(
        self,
        store: Store,
        file: object,
        node: Extract,
        staging: Staging,
        reads: Reads,
        start: Start,
    ) -> bool:
        """Move a follower's work into `staging`. Return False if there is none for this file."""
        if not (isinstance(file, File) and entry_of(file)):
            return False
        store.clear_left_overs(_label_of(file.name))
        if not (follower := self._started.get(key := (store.root, entry_of(file), key_of(node)))):
            return False
        with suppress(InvalidStateError):  # a thread that was cancelled has set it
            follower.start.set_result(start)
        work = follower.work
        while not wait([work], _POLL_SECONDS).done:
            checkpoint()
        is_ours = self._started.pop(key, None) is follower
        if not is_ours or work.exception() or (staged := work.result()) is None:
            return False
        with writing_to(staging.root):
            for path in staged.staging.folder.iterdir():
                path.rename(staging.folder / path.name)
        staging.files |= staged.staging.files
        staging.meta |= staged.staging.meta
        reads.update(staged.reads)
        staged.lease.end()
        log.debug("%s was extracted as it arrived", file.name)
        return True

    def close(self) -> None:
        started, self._started = self._started, {}
        _discard([follower.work for follower in started.values()])

    def _follow(
        self,
        store: Store,
        node: Extract,
        is_pinned: bool,
        partial: Partial,
        verified: Future[File],
        choice: threading.Lock,
        start: Future[Start],
    ) -> _Staged | None:
        if not self._take_slot(partial, verified):
            return None
        try:
            if not choice.acquire(blocking=False):
                return None
            while not verified.done():
                try:
                    return _try_once(store, node, _Growing(partial, is_pinned, verified), start)
                except Restarted:
                    while partial.size < _SMALLEST_BYTES and not verified.done():
                        checkpoint()
                        wait([verified], _POLL_SECONDS)
                except Abandoned:
                    break
            return None
        finally:
            self._slots.release()

    def _take_slot(self, partial: Partial, verified: Future[File]) -> bool:
        """Wait until following is worth it. Return False if the download ends first."""
        while True:
            checkpoint()
            started, used = time.monotonic(), time.process_time()
            if wait([verified], _POLL_SECONDS).done:
                return False
            share = (time.process_time() - used) / (time.monotonic() - started)
            is_worth_it = partial.size >= _SMALLEST_BYTES and share < _MOST_CPU_SHARE
            if is_worth_it and self._slots.acquire(blocking=False):
                return True


def _try_once(store: Store, node: Extract, file: _Growing, start: Future[Start]) -> _Staged | None:
    from cachepipe.extraction.unpack import write_while_growing

    store.clear_left_overs(label := _label_of(file.name))
    lease, reads = Lease.on_new_folder(store, label), Reads()
    staging = Staging(store.root, lease.folder)
    announcer = Announcer(staging)

    def announce(*batch: Any) -> None:
        if start.done():
            file.whole()  # which raises unless this try has read the bytes that were verified
            start.result()(announcer)
        announcer(*batch)

    try:
        with watching(Watch.over(node.functions()), reads):
            filepath_fn = node.filepath_fn.fn if node.filepath_fn else None
            write_while_growing(file, filepath_fn, node.layout, staging, announce)
        file.whole()
    except BaseException as error:
        lease.end()
        if not isinstance(error, Exception) or isinstance(error, Restarted | Abandoned):
            raise
        log.debug("%s is not extracted as it arrives: %r", file.name, error)
        file.whole()  # the fault may lie in bytes that will be fetched again
        return None
    finally:
        file.close()
    return _Staged(lease, staging, reads)


def _discard(followers: list[Future[_Staged | None]]) -> None:
    stop(followers)
    for work in followers:
        if work.done() and not work.exception() and (staged := work.result()):
            staged.lease.end()


def _label_of(name: str) -> str:
    return key_of("follower", name)
