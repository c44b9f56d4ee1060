"""Listing the local files that match a pattern, by the shell's rules.

`glob.glob` will not do: it takes a folder that it cannot list for an empty one, and follows a loop
of links until the system stops it.
"""

import errno
import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cachepipe.errors import CachepipeError

WILDCARD = re.compile(r"[*?[]")
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def fixed_folder(pattern: str) -> str:
    """Return the folder before the first wildcard of an absolute pattern.

    The working folder and the home folder are taken literally, even if their names hold brackets.
    """
    bases = [os.path.expanduser("~")]
    with suppress(FileNotFoundError):  # the working folder was removed
        bases.append(os.getcwd())
    literal = max((len(base) for base in bases if pattern.startswith(f"{base}/")), default=0)
    wildcard = WILDCARD.search(pattern, literal)
    return pattern[: wildcard.start() if wildcard else None].rpartition("/")[0]


def is_absent(folder: str) -> bool:
    try:
        return _status(folder) is None
    except OSError:
        return False  # listing it will give the reason


def matches(folder: str, pattern: str) -> list[str]:
    """Return the paths, within `folder`, of all that matches `pattern` and is not a folder."""
    parts = pattern.split("/")
    if parts[-1] == "**":
        parts.append("*")
    try:
        start, groups = len(folder) + 1, dict[str, list[str]]()
        for parent, names in _matches(folder, parts):
            groups[f"{parent}/"[start:]] = names  # `**` may lead to one folder twice
        return sorted([parent + name for parent, names in groups.items() for name in names])
    except OSError as error:
        raise CachepipeError(
            f"Cannot list {error.filename or folder} for the pattern {folder}/{pattern}: "
            f"{error.strerror}. Make it readable, or use a pattern that does not lead through it."
        ) from error


def outside(caches: Iterable[Path], folder: str, paths: list[str]) -> list[str]:
    """Drop the paths that lead into a cache, or each build would add to its own inputs."""

    def real(below: str) -> str:
        return os.path.realpath(f"{folder}/{below}") + "/"

    starts = (f"{os.path.realpath(cache)}/" for cache in caches)
    skipped = tuple(start for start in starts if not real("").startswith(start))
    parents = [path.rpartition("/")[0] for path in paths]
    if not (inside := {parent for parent in set(parents) if real(parent).startswith(skipped)}):
        return paths
    return [path for path, parent in zip(paths, parents, strict=True) if parent not in inside]


def _matches(folder: str, parts: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield folders, each with the names that match in it."""
    part, *rest = parts
    if part == "**":
        for below in _tree(folder):
            yield from _matches(below, rest)
    elif WILDCARD.search(part):
        fits = re.compile(fnmatch.translate(part)).match
        entries = _entries(folder, hidden=part.startswith("."))
        entries = entries if part == "*" else [entry for entry in entries if fits(entry.name)]
        if rest:
            for entry in filter(_is_folder, entries):
                yield from _matches(entry.path, rest)
        else:  # a broken link matches too, so that reading it fails by name
            files = [e for e in entries if e.is_file(follow_symlinks=False) or not _is_folder(e)]
            yield folder, [entry.name for entry in files]
    elif rest:
        yield from _matches(f"{folder}/{part}", rest)
    else:
        status = _status(path := f"{folder}/{part}")
        if os.path.lexists(path) and not (status and stat.S_ISDIR(status.st_mode)):
            yield folder, [part]


def _tree(top: str) -> Iterator[str]:
    """Yield `top` and all folders below it. A link to a folder that it lies in is not followed."""
    above = Path(os.path.realpath(top or "/")).parents
    pending = [(top, frozenset(_identity(str(parent)) for parent in above))]
    while pending:
        folder, ancestors = pending.pop()
        if (identity := _identity(folder)) is None or identity in ancestors:
            continue
        yield folder
        ancestors |= {identity}
        pending += [(entry.path, ancestors) for entry in _entries(folder) if _is_folder(entry)]


def _entries(folder: str, *, hidden: bool = False) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder or "/") as entries:
            return [entry for entry in entries if hidden or entry.name[0] != "."]
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return []
        error.filename = folder
        raise


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return entry.is_dir()
    status = _status(entry.path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def _identity(folder: str) -> tuple[int, int] | None:
    status = _status(folder)
    return (status.st_dev, status.st_ino) if status else None


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path or "/")
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return None
        raise
