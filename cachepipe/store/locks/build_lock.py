"""Locks that keep two builders from doing the same work. No result depends on them."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cachepipe import progress
from cachepipe.patterns import regex
from cachepipe.threads import checkpoint

_LOCK_NAME = regex(r"([0-9a-f]{32}|removal)\.lock")
_POLL_SECONDS = 0.02
_FIRST_NOTICE_SECONDS = 1.0
_SECONDS_BETWEEN_NOTICES = 60.0

_held_here: set[Path] = set()


@contextmanager
def build_lock(
    path: Path, subject: str, is_done: Callable[[], bool], verb: str = "building"
) -> Iterator[None]:
    """Wait until the lock is ours, locking turns out not to work, or the work `is_done`.

    The kernel drops a dead process's lock, so a waiter takes over at once and needs no timeout.
    """
    import filelock

    # A soft lock outlives a killed builder, which is worse than no lock.
    lock = filelock.FileLock(path, fallback_to_soft=False, thread_local=False)
    next_notice = time.monotonic() + _FIRST_NOTICE_SECONDS
    while True:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if is_done():
                break
        except (OSError, NotImplementedError):
            break
        else:
            _held_here.add(path)
            break
        if time.monotonic() >= next_notice and path not in _held_here:
            progress.say(f"waiting for another process, which is {verb} {subject}")
            next_notice = time.monotonic() + _SECONDS_BETWEEN_NOTICES
        checkpoint()
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if lock.is_locked:
            _held_here.discard(path)
            with suppress(OSError):
                path.unlink()  # filelock notices a lock taken on a file that was unlinked
            with suppress(OSError):
                lock.release()


def stale_locks(folder: Path, *, remove: bool) -> list[Path]:
    """Return the lock files that nobody holds, as killed builders leave them."""
    stale = []
    for path in sorted(path for path in folder.glob("*") if _LOCK_NAME.fullmatch(path.name)):
        with suppress(OSError), open(path, "r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            except OSError:
                pass  # where locks do not work, nobody holds one
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                if remove:
                    path.unlink()
                stale.append(path)
    return stale
