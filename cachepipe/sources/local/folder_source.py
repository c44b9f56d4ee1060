"""A local folder as one source: its files, and the digest of their names and contents."""

import hashlib
import itertools
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import NamedTuple, NoReturn

from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen_value
from cachepipe.reads.digests import Stamp
from cachepipe.reads.hooks import declared, note_path_asked, observer
from cachepipe.sources.digests import FOLDER_PREFIX, stand_in
from cachepipe.sources.file import File, local_stamps, path_of
from cachepipe.sources.local import folders
from cachepipe.sources.local.files import LFS_POINTER, FolderLedger
from cachepipe.sources.location import path_as_given
from cachepipe.sources.source import Source
from cachepipe.store import Store


class Contents(NamedTuple):
    """A folder's files, sorted by their paths within it."""

    names: list[str]
    stamps: list[Stamp]
    digests: list[str]
    lfs_pointers: set[str]  # by name


@frozen_value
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


@local_stamps.register
def _stamps_within(folder: Folder) -> Iterable[tuple[str, Stamp]]:
    """A file that was added meanwhile is in neither the key nor the rows, so it is no fault."""
    top, contents = str(path_of(folder)), files_of(folder)
    return zip([f"{top}/{name}" for name in contents.names], contents.stamps, strict=True)


def files_of(folder: Folder) -> Contents:
    return folder._contents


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
                names = sorted(path[start:] for path in _stamps_in(self._store, self._top))
                self._names = names if _checksum(names) == self._checksum else []
        return self._names[position] if self._names else f"number {position + 1}"


def _checksum(names: list[str]) -> int:
    return zlib.crc32(os.fsencode("\0".join(names)))


def read_folder(
    store: Store, path: str, name: str, *, may_write: bool = True, hashes: bool = True
) -> Folder:
    """List a folder, and hash those of its files that are new or have changed.

    Without `hashes` no file is read, and the digests are good only for a peek.
    """
    with declared():
        found = _stamps_in(store, path)
    if not found:
        raise CachepipeError(
            f"The folder {path} has no files, apart from any whose names start with a dot. "
            "Check the path, and that its disk is mounted."
        )
    paths = sorted(found)
    stamps = list(map(found.__getitem__, paths))
    if hashes:
        digests, faults = FolderLedger(store, path).hashes(paths, stamps, may_write=may_write)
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
    digest = FOLDER_PREFIX + hashlib.sha256(listing).hexdigest()
    size = sum(stamp[0] for stamp in stamps)
    contents = Contents(names, stamps, digests, pointers)
    return Folder(name, size, Path(path), digest, _stamp=stamps[0], _contents=contents)


def note_use(source: Source, store: Store) -> None:
    """Watch the folder of a pipe that a function makes, since a hit would not look at it."""
    if (watching := observer.get()) is None or not os.path.isdir(source.url):
        return
    found = {source.url.rstrip("/"): list[tuple[str, Stamp]]()}
    with declared(), suppress(CachepipeError):  # which comes up again when the folder is read
        found = folders.files_in(store, source.url)
    files = (path for each in found.values() for path, _ in each)
    for path in [*(f"{folder}/" for folder in found), *files]:
        watching.opened(path_as_given(source) + path[len(source.url) :])


def _stamps_in(store: Store, top: str) -> dict[str, Stamp]:
    return dict(itertools.chain.from_iterable(folders.files_in(store, top).values()))
