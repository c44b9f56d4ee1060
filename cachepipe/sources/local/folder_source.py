"""A local folder as one source: its files, and the digest of their names and contents."""

import errno
import hashlib
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

from cachepipe.errors import CachepipeError
from cachepipe.reads.digests import Stamp
from cachepipe.reads.hooks import declared, note_path_asked, observer
from cachepipe.reads.record import MOST_FILES
from cachepipe.sources.digests import stand_in
from cachepipe.sources.file import File, check_stamp
from cachepipe.sources.local.ledger import LFS_POINTER, Ledger
from cachepipe.sources.location import path_as_given
from cachepipe.sources.source import Source
from cachepipe.store import Store
from cachepipe.threads import checkpoint

_DIGEST_PREFIX = "folder:"


class Contents(NamedTuple):
    """A folder's files, sorted by their paths within it."""

    names: list[str]
    stamps: list[Stamp]
    digests: list[str]
    lfs_pointers: set[str]  # by name


@dataclass(frozen=True)
class Folder(File):
    """What `Pipe.download` gives for a folder. `size` is that of all its files."""

    _contents: Contents = field(kw_only=True, repr=False, compare=False)

    @property
    def path(self) -> Path:
        note_path_asked(self._path, is_in_cache=False, folder=str(self._path))
        return self._path

    def _open(self, raw: object) -> NoReturn:
        raise CachepipeError(
            f"{self._path} is a folder, not a file. Put .extract() after .download() to get its "
            "files, or list some of them with Source.glob."
        )

    def _check_unchanged(self) -> None:
        """A file that was added meanwhile is in neither the key nor the rows, so it is no fault."""
        folder = str(self._path)
        for name, stamp in zip(self._contents.names, self._contents.stamps, strict=True):
            check_stamp(f"{folder}/{name}", stamp)


class Names:
    """Names a folder's files by position, for messages.

    It goes to a worker with every task, so it leaves the names behind. A worker that has an error
    to report lists the folder again.
    """

    def __init__(self, top: str, store: Store, names: list[str]) -> None:
        self._top, self._store, self._names = top, store, names
        self._checksum = _checksum(names)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_names": []}

    def at(self, position: int) -> str:
        if not self._names:
            with declared(), suppress(CachepipeError):
                start = len(self._top.rstrip("/")) + 1
                names = sorted(path[start:] for path, _ in _Walk(self._store, self._top).files())
                self._names = names if _checksum(names) == self._checksum else []
        return self._names[position] if self._names else f"number {position + 1}"


def _checksum(names: list[str]) -> int:
    return zlib.crc32(os.fsencode("\0".join(names)))


def is_folder_digest(digest: str | None) -> bool:
    return digest is not None and digest.startswith(_DIGEST_PREFIX)


def read_folder(
    store: Store, path: str, name: str, *, may_write: bool = True, hashes: bool = True
) -> Folder:
    """List a folder, and hash those of its files that are new or have changed.

    Without `hashes` no file is read, and the digests are good only for a peek.
    """
    with declared():
        found = dict(_Walk(store, path).files())
    if not found:
        raise CachepipeError(
            f"The folder {path} has no files, apart from any whose names start with a dot. "
            "Check the path, and that its disk is mounted."
        )
    paths = sorted(found)
    stamps = list(map(found.__getitem__, paths))
    if hashes:
        digests, faults = Ledger(store, path).hashes(paths, stamps, may_write=may_write)
    else:
        digests, faults = list(map(stand_in, paths, stamps)), {}
    if not all(digests):
        failed = paths[digests.index("")]
        raise CachepipeError(
            f"Cannot hash {failed}: {faults[failed]}. Every file in a folder enters its key, so "
            "mend or move that file and run again, or list the others with Source.glob."
        )
    start = len(path.rstrip("/")) + 1
    names = [each[start:] for each in paths]
    pointers = {each[start:] for each, fault in faults.items() if fault == LFS_POINTER}
    listing = "\0".join([*names, *digests]).encode("utf-8", "surrogateescape")
    digest = _DIGEST_PREFIX + hashlib.sha256(listing).hexdigest()
    size = sum(stamp[0] for stamp in stamps)
    contents = Contents(names, stamps, digests, pointers)
    return Folder(name, size, Path(path), digest, _stamp=stamps[0], _contents=contents)


def note_use(source: Source, store: Store) -> None:
    """Watch the folder of a pipe that a function makes, since a hit would not look at it."""
    if (watching := observer.get()) is None or not os.path.isdir(source.url):
        return
    walk, files = _Walk(store, source.url), []
    with declared(), suppress(CachepipeError):  # which comes up again when the folder is read
        files = [path for path, _ in walk.files()]
    for path in [*walk.folders, *files][: MOST_FILES + 1]:
        watching.opened(path_as_given(source) + path[len(source.url) :])


class _Walk:
    """Follows links and skips hidden names, as the shell does. It also skips a cache."""

    def __init__(self, store: Store, top: str) -> None:
        self._top, self._real_top = top.rstrip("/"), os.path.realpath(top)
        caches = (f"{os.path.realpath(each.base)}/" for each in (store, Store()))
        self._caches = tuple(c for c in caches if not f"{self._real_top}/".startswith(c))
        self.folders: list[str] = []  # those listed so far, each with a final slash

    def files(self) -> Iterator[tuple[str, Stamp]]:
        # Each folder comes with its real path, and those of the folders that led to it.
        pending: list[tuple[str, tuple[str, ...]]] = [(self._top, (self._real_top,))]
        while pending:
            checkpoint()
            folder, trail = pending.pop()
            self.folders.append(f"{folder}/")
            files, below = _listing(folder)
            yield from files
            for name in below:
                path = f"{folder}/{name}"
                if not os.path.islink(path):
                    real = os.path.join(trail[-1], name)
                elif _holds_any(real := os.path.realpath(path), trail):
                    raise _loop(path, f"it leads to {real}, a folder that it lies in")
                if not f"{real}/".startswith(self._caches):
                    pending.append((path, (*trail, real)))


def _holds_any(folder: str, others: tuple[str, ...]) -> bool:
    return any(f"{other}/".startswith(f"{folder.rstrip('/')}/") for other in others)


def _listing(folder: str) -> tuple[list[tuple[str, Stamp]], list[str]]:
    """Return a folder's regular files, and the names of its folders. Devices and pipes are left."""
    files, folders, name = [], [], ""
    try:
        descriptor = os.open(folder or "/", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):
                if name[0] == ".":
                    continue
                status = os.stat(name, dir_fd=descriptor)
                if stat.S_ISREG(status.st_mode):
                    stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
                    files.append((f"{folder}/{name}", stamp))
                elif stat.S_ISDIR(status.st_mode):
                    folders.append(name)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _unreadable(f"{folder}/{name}", error) from error
    return files, folders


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
