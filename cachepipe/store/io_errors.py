"""Explaining an I/O error that nothing nearer to the call has explained.

There are two seams. The files that cachepipe opens for readers and for users' functions are
`ExplainedFile`s, and whatever else escapes from a build goes through `explained`.
"""

import errno
import io
import traceback
from typing import Any, TypeVar

from cachepipe.errors import CachepipeError, FatalError
from cachepipe.keys.libraries import is_users_module
from cachepipe.tracebacks import call_notes

E = TypeVar("E", bound=BaseException)

_ADVICE = {
    (errno.ENOENT, errno.ESTALE): "Something removed it while it was in use. Run again.",
    (errno.ENOSPC, errno.EDQUOT): "Free some space (`cachepipe prune` may help), and run again.",
    (errno.EACCES, errno.EPERM, errno.EROFS): "Check its permissions, and run again.",
    (errno.EMFILE, errno.ENFILE): "Raise the limit on open files (`ulimit -n`), and run again.",
    (errno.ENOMEM, errno.EAGAIN): "Free some memory or use fewer jobs, and run again.",
}
_USUAL_ADVICE = "Check the disk or the network file system that holds it, and run again."


class DiskError(FatalError, OSError):
    """It is an `OSError` too, with the same `errno`, for the programs that catch those."""

    @classmethod
    def of(cls, error: OSError, path: object = None) -> "DiskError":
        return cls(error.errno, error.strerror, error.filename or path)

    def __str__(self) -> str:
        advice = next((text for numbers, text in _ADVICE.items() if self.errno in numbers), None)
        subject = self.filename or "a source or a file in the cache"
        return f"Cannot use {subject}: {self.strerror}. {advice or _USUAL_ADVICE}"


def explained(error: E) -> E | DiskError:
    """Return a `DiskError` for a system call of ours that failed. A user's own error stays."""
    if not isinstance(error, OSError) or isinstance(error, CachepipeError | ConnectionError):
        return error
    modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__))
    if not error.errno or call_notes(error) or any(map(is_users_module, modules)):
        return error
    failure = DiskError.of(error)
    failure.__cause__ = error
    return failure


class ExplainedFile(io.FileIO):
    """A file whose read errors name it, which those of the system do not. Read it buffered."""

    def readinto(self, buffer: Any) -> int | None:
        try:
            return super().readinto(buffer)
        except OSError as error:
            raise DiskError.of(error, self.name) from error

    def readall(self) -> bytes:
        try:
            return super().readall()
        except OSError as error:
            raise DiskError.of(error, self.name) from error
