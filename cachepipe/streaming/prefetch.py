"""Fetching the files that one reader will want next, in threads of that reader's process.

This only saves time. Whoever reads a file that is not there fetches it, and reports what is wrong.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.log import log
from cachepipe.sources.net.hosts import CONNECTIONS
from cachepipe.sources.net.transport import GaveUp
from cachepipe.store.locks import owner
from cachepipe.streaming.disk_cap import Note, StreamedFiles, Urgency
from cachepipe.threads import checkpoint, in_thread

POLL_SECONDS = 0.05
_SECONDS_TO_STOP = 2.0

_threads: weakref.WeakSet[Future[None]] = weakref.WeakSet()


def reader_facts(windows: int, window: int) -> dict[str, Any]:
    """Return the note of a reader in this process that keeps so many windows on the disk."""
    process = owner.private_name("process").rpartition(".")[0]
    return {"process": process, "window": window, "files": windows * window, "wants": {}}


class Prefetcher:
    """Fetches one reader's files. `note` is where the root's other readers see its `facts`."""

    def __init__(
        self,
        files: StreamedFiles,
        checksums: Sequence[str],
        download: Callable[[int, Note, Callable[[], None]], None],
        facts: dict[str, Any],
        note: Note,
    ) -> None:
        self._files, self._checksums, self._fetch = files, checksums, download
        self._facts, self._note = facts, note
        # More files at once would slow those that are needed first. Large ones come in ranges.
        self._most_at_once = min(CONNECTIONS.value, facts["window"])
        self._wanted: dict[int, Urgency] = {}
        self._downloads: dict[int, Future[None]] = {}
        self._receiving: set[int] = set()
        self._changed = threading.Event()
        self._thread: Future[None] | None = None

    def want(self, now: Sequence[int], later: Sequence[int]) -> None:
        """Keep these files on the disk, and fetch them in this order. Others are spent."""
        wanted = dict.fromkeys(now, Urgency.THIS_WINDOW)
        wanted |= {number: Urgency.NEXT_WINDOW for number in later if number not in wanted}
        wants = {self._checksums[n]: urgency for n, urgency in reversed(wanted.items())}
        self._note = self._files.announce(self._note, self._facts | {"wants": wants}, None)
        self._wanted = wanted
        self._changed.set()

    def start(self) -> None:
        if self._thread is None:
            _threads.add(thread := in_thread(self._run))
            self._thread = thread

    def close(self) -> None:
        """This never waits, as the garbage collector may call it."""
        if self._thread:
            self._thread.cancel()  # which stops its downloads too
        self._note.remove()

    def _run(self) -> None:
        while True:
            self._changed.clear()
            try:
                is_waiting = self._start_downloads()
            except CachepipeError as error:
                log.info("cannot fetch ahead: %s", error)
                is_waiting = True
            self._changed.wait(POLL_SECONDS if is_waiting else 5 * POLL_SECONDS)
            checkpoint()

    def _start_downloads(self) -> bool:
        """Return whether a file is waiting for room, or for another process that fetches it."""
        files, wanted, is_waiting = self._files, self._wanted, False
        for number, download in list(self._downloads.items()):
            if download.done() and (number not in wanted or _may_pass(download.exception())):
                del self._downloads[number]
        for number, urgency in wanted.items():
            if len(self._receiving) >= self._most_at_once:
                break
            if number in self._downloads or files.has(checksum := self._checksums[number]):
                continue
            checkpoint()
            if claim := files.claim(checksum, urgency):
                self._receiving.add(number)
                self._downloads[number] = download = in_thread(self._download, number, claim)
                _threads.add(download)
            else:
                is_waiting = True
        return is_waiting

    def _download(self, number: int, claim: Note) -> None:
        def arrived() -> None:  # The next download starts while this file is checked and synced.
            self._receiving.discard(number)
            self._changed.set()

        try:
            self._fetch(number, claim, arrived)
        except GaveUp:
            time.sleep(4 * POLL_SECONDS)  # A reader that waits for the file takes over meanwhile.
            raise
        finally:
            arrived()


def _may_pass(error: BaseException | None) -> bool:
    return isinstance(error, GaveUp)


@atexit.register
def _stop_threads() -> None:
    """Let downloads remove their unfinished files, and leave Arrow's code, before Python ends."""
    running = [thread for thread in list(_threads) if not thread.cancel()]
    wait(running, _SECONDS_TO_STOP)


os.register_at_fork(after_in_child=_threads.clear)
