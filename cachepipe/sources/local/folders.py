"""Listing local files by the shell's rules: all those in a folder, or those that match a pattern.

`glob.glob` will not do: it takes a folder that it cannot list for an empty one, and follows a loop
of links until the system stops it.
"""

import errno
import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cachepipe import threads
from cachepipe.errors import CachepipeError
from cachepipe.patterns import regex
from cachepipe.reads.digests import Stamp, as_stamp
from cachepipe.store import Store

WILDCARD = regex(r"[*?[]")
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


def matches(store: Store, folder: str, pattern: str) -> list[str]:
    """Return the paths, within `folder`, of all that matches `pattern` and is not a folder."""
    parts = pattern.split("/")
    if parts[-1] == "**":
        parts.append("*")
    try:
        start, groups = len(folder) + 1, dict[str, list[str]]()
        caches = _caches_beside(store, folder)
        for parent, names in _matches(folder, parts, caches):
            if not f"{os.path.realpath(parent or '/')}/".startswith(caches):
                groups[f"{parent}/"[start:]] = names  # `**` may lead to one folder twice
        return sorted([parent + name for parent, names in groups.items() for name in names])
    except OSError as error:
        raise CachepipeError(
            f"Cannot list {error.filename or folder} for the pattern {folder}/{pattern}: "
            f"{error.strerror}. Make it readable, or use a pattern that does not lead through it."
        ) from error


def files_in(store: Store, top: str) -> dict[str, list[tuple[str, Stamp]]]:
    """Return `top` and each folder below it, with its regular files' paths and stamps.

    Unlike a pattern, it refuses a broken link and a loop of links.
    """
    try:
        walk = _walk(top.rstrip("/"), _caches_beside(store, top), _refuse_loop)
        return {folder: _regular_files(folder, names) for folder, names in walk}
    except OSError as error:
        raise _unreadable(error.filename, error) from error


def _regular_files(folder: str, names: list[str]) -> list[tuple[str, Stamp]]:
    files, descriptor = [], os.open(folder or "/", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names:
            status = os.stat(name, dir_fd=descriptor)  # quicker than looking up the whole path
            if stat.S_ISREG(status.st_mode):
                files.append((f"{folder}/{name}", as_stamp(status)))
    except OSError as error:
        raise _unreadable(f"{folder}/{name}", error) from error
    finally:
        os.close(descriptor)
    return files


def _caches_beside(store: Store, folder: str) -> tuple[str, ...]:
    """Return the caches to leave out, or each build would add to its own inputs."""
    real = f"{os.path.realpath(folder or '/')}/"
    caches = (f"{os.path.realpath(each.base)}/" for each in (store, Store()))
    return tuple(cache for cache in caches if not real.startswith(cache))


def _walk(
    top: str, caches: tuple[str, ...], on_loop: Callable[[str], None]
) -> Iterator[tuple[str, list[str]]]:
    """Yield `top` and each folder below it, with the names in it that are not folders.

    It follows links, and skips hidden names. A link that leads back into a folder that it lies in
    is given to `on_loop`.
    """
    real = os.path.realpath(top or "/")
    # Each folder comes with its real path, those of the folders above it, and the last link.
    pending = [(top, real, frozenset(map(str, Path(real).parents)), top)]
    while pending:
        threads.checkpoint()
        folder, real, above, link = pending.pop()
        if real in above:
            on_loop(link)
            continue
        files, folders = _listing(folder)
        yield folder, files
        above |= {real}
        for name in folders:
            is_link = os.path.islink(path := f"{folder}/{name}")
            target = os.path.realpath(path) if is_link else os.path.join(real, name)
            if not f"{target}/".startswith(caches):
                pending.append((path, target, above, path if is_link else link))


def _matches(
    folder: str, parts: list[str], caches: tuple[str, ...]
) -> Iterator[tuple[str, list[str]]]:
    """Yield folders, each with the names that match in it."""
    part, *rest = parts
    if part == "**":
        for below, _ in _walk(folder, caches, on_loop=lambda link: None):
            yield from _matches(below, rest, caches)
    elif WILDCARD.search(part):
        fits = None if part == "*" else re.compile(fnmatch.translate(part)).match
        files, folders = _listing(folder, fits, hidden=part.startswith("."))
        if rest:
            for name in folders:
                yield from _matches(f"{folder}/{name}", rest, caches)
        else:
            yield folder, files
    elif rest:
        yield from _matches(f"{folder}/{part}", rest, caches)
    elif not _is_folder(path := f"{folder}/{part}") and os.path.lexists(path):
        yield folder, [part]


def _listing(
    folder: str, fits: Callable[[str], object] | None = None, *, hidden: bool = False
) -> tuple[list[str], list[str]]:
    """Return the names of the files in a folder, and of the folders.

    A broken link counts as a file, so that reading it fails by name.
    """
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder or "/") as entries:
            for entry in entries:
                name = entry.name
                if (hidden or name[0] != ".") and (fits is None or fits(name)):
                    is_folder = _is_folder(entry.path) if entry.is_symlink() else entry.is_dir()
                    (folders if is_folder else files).append(name)
    except OSError as error:
        error.filename = error.filename or folder
        if error.errno not in _LEADS_NOWHERE:
            raise
    return files, folders


def _is_folder(path: str) -> bool:
    status = _status(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path or "/")
    except OSError as error:
        if error.errno in _LEADS_NOWHERE:
            return None
        raise


def _unreadable(path: str, error: OSError) -> CachepipeError:
    if error.errno == errno.ELOOP:
        return _loop(path, "following it never reaches a file")
    if os.path.islink(path) and not isinstance(error, PermissionError):
        return CachepipeError(
            f"The link {path} is broken: it leads to {os.readlink(path)}, which is not there. "
            "Restore that file or remove the link."
        )
    if isinstance(error, FileNotFoundError):
        return CachepipeError(f"{path} was removed while its folder was being listed. Run again.")
    return CachepipeError(
        f"Cannot read {path}: {error.strerror}. Make it readable, or list the files that you need "
        "with Source.glob."
    )


def _loop(path: str, reason: str) -> CachepipeError:
    return CachepipeError(
        f"The link {path} makes a loop: {reason}. Remove the link, or start its name with a dot "
        "to have it left out."
    )


def _refuse_loop(link: str) -> None:
    raise _loop(link, f"it leads to {os.path.realpath(link)}, a folder that it lies in")
