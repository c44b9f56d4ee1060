"""File locks that show what is in use. The kernel drops them when their process dies."""

import fcntl
import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path

_open: weakref.WeakSet["Hold"] = weakref.WeakSet()
_opening = threading.RLock()


class Hold:
    """An open file, which stays locked until `release` or until nothing refers to this object."""

    def __init__(self, path: Path, flags: int = os.O_RDONLY) -> None:
        self.path = path
        with _opening:
            self.descriptor = os.open(path, flags, 0o666)
            self.release = weakref.finalize(self, os.close, self.descriptor)
            self.release.atexit = False
            _open.add(self)

    @classmethod
    def to_change(cls, path: Path) -> "Hold":
        """Open a file for an exclusive lock, which NFS grants only to a writer."""
        try:
            return cls(path, os.O_RDWR)
        except PermissionError:
            return cls(path)

    def lock(self, *, shared: bool = False, wait: bool = False) -> bool:
        """Return False if the file is held already. Where locks do not work, nothing is held."""
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        with suppress(OSError):
            try:
                fcntl.flock(self.descriptor, mode)
            except BlockingIOError:
                return False
        return True

    def __enter__(self) -> "Hold":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_held(path: Path) -> bool:
    """Whether a process has an exclusive lock on the file."""
    try:
        with Hold(path) as hold:
            return not hold.lock(shared=True)
    except FileNotFoundError:
        return False


def _release_in_child() -> None:
    """A forked child shares its parent's locks, and would keep them after the parent let go."""
    _opening.release()
    for hold in list(_open):
        hold.release()


os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_release_in_child
)
