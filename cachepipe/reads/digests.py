"""Stamps, which show that a file has changed, and the digests of what functions read."""

import operator
import os
import posix
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash

from cachepipe.store.entry import checksum_of

ABSENT = "absent"
# A watched path that ends in a slash means a folder's listing. One that ends in two means only
# whether there is a file or a folder, and its digest says which.
PRESENCE = "//"
NOTHING = "nothing"
VARIABLE = "/="  # after a name, in place of a path: the environment variable of that name

Stamp = tuple[int, int, int, int]

# What this process has hashed or recalled, by absolute path. A `Ledger` keeps it between runs.
known: dict[str, tuple[Stamp, str]] = {}


# A stamp detects a changed file. ctime catches tools that restore mtime, and the inode catches a
# retargeted symlink.
as_stamp: Callable[[os.stat_result], Stamp] = operator.attrgetter(
    "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino"
)


def stamp_of(path: str | Path | int) -> Stamp:
    return as_stamp(posix.stat(path))  # during a build `os.stat` is watched, which is slow


def stamps_of(paths: Iterable[str]) -> list[Stamp | None]:
    """Return the stamp of each regular file, and of each folder whose path ends in a slash."""
    stamps: list[Stamp | None] = []
    for path in paths:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            stamps.append(None)
            continue
        if stat.S_ISREG(status.st_mode) or path[-1] == "/":
            stamps.append(as_stamp(status))
        else:
            stamps.append(None)
    return stamps


def has_stamp(path: str, stamp: Stamp) -> bool:
    try:
        return stamp_of(path) == stamp
    except OSError:
        return False


def absolute_paths(paths: list[str]) -> list[str]:
    """Much quicker than `os.path.abspath`, and it keeps a final slash."""
    if all(path[:1] == "/" for path in paths):
        return paths
    here = os.getcwd()
    return [path if path[:1] == "/" else f"{here}/{path}" for path in paths]


def ending_of(path: str) -> str:
    return path[len(path.rstrip("/")) :]


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def outwait_clock_tick(stamp: Stamp) -> None:
    """File times are coarse: an edit in the same tick as the last would leave the stamp alone."""
    changed = stamp[2]
    tick = 2.0 if changed % 10**9 == 0 else 0.02
    age = time.time() - changed / 10**9
    if abs(age) < tick:
        time.sleep(tick - age)


def digest_of(path: str, *, waits: bool = True) -> str | None:
    """Return `ABSENT` if nothing can be read there, and None for a device, a pipe or the like.

    Without `waits`, a file that has only just changed is hashed at once, and its digest is not
    remembered.
    """
    if path.endswith(VARIABLE):
        value = os.environ.get(path.removesuffix(VARIABLE))
        return NOTHING if value is None else xxhash.xxh3_128_hexdigest(os.fsencode(value))
    if path.endswith(PRESENCE):
        return _presence_of(path.removesuffix(PRESENCE))
    absolute, is_listing = absolute_paths([path])[0], path.endswith("/")
    try:
        status = os.stat(path)
        if not (stat.S_ISDIR if is_listing else stat.S_ISREG)(status.st_mode):
            return None
        if not status.st_size and path.endswith("-wal"):  # SQLite's readers leave an empty log
            return ABSENT
        stamp = as_stamp(status)
        if (before := known.get(absolute)) and before[0] == stamp:
            return before[1]
        is_settled = waits or time.time_ns() - stamp[2] > 2 * 10**9
        if waits:
            outwait_clock_tick(stamp)
        digest = _of_listing(path) if is_listing else checksum_of(Path(path))
    except (OSError, ValueError):
        return ABSENT
    if is_settled:
        known[absolute] = stamp, digest
    return digest


def _presence_of(path: str) -> str:
    try:
        return "folder" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
    except (OSError, ValueError):
        return NOTHING


def _of_listing(folder: str) -> str:
    names = sorted(name for name in os.listdir(os.fsencode(folder)) if name != b"__pycache__")
    return xxhash.xxh3_128_hexdigest(b"\0".join(names))
