"""A folder, here or at a URL, in which files get their names only when all of them are whole."""

import io
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from cachepipe.errors import CachepipeError
from cachepipe.sources import Source, urls
from cachepipe.sources.net import filesystems
from cachepipe.store.staging import WRITEBACK_BYTES, start_writeback, sync_path
from cachepipe.tracebacks import call_notes


class _LocalFile(io.BufferedWriter):
    """Goes to the disk while it is written, so that the sync at its end has little to wait for."""

    def __init__(self, path: str) -> None:
        super().__init__(io.FileIO(path, "xb"))
        self._sent = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        if (unsent := self.tell() - self._sent) >= WRITEBACK_BYTES:
            start_writeback(self.fileno(), self._sent, unsent)
            self._sent += unsent
        return count


class Destination:
    def __init__(self, filesystem: Any, folder: str, *, is_local: bool) -> None:
        self._filesystem, self._folder, self._is_local = filesystem, folder, is_local
        self._protocols = set(filesystems.protocols_of(filesystem))
        self._is_bucket = bool(self._protocols & urls.OBJECT_STORES)
        self._unfinished: list[str] = []

    def names(self) -> list[str]:
        """Return the paths of all files below the folder."""
        return [
            posixpath.relpath(path, self._folder) for path in self._filesystem.find(self._folder)
        ]

    def open(self, name: str) -> IO[bytes]:
        return self._filesystem.open(self._path(name), "rb")  # type: ignore[no-any-return]

    @contextmanager
    def new_file(self) -> Iterator[IO[bytes]]:
        """Yield a file with a hidden name, which `load` and `datasets` both pass over."""
        if not self._unfinished and not self._is_bucket:
            self._filesystem.makedirs(self._folder, exist_ok=True)
        self._unfinished.append(path := self._path(f".cachepipe-{os.urandom(6).hex()}.part"))
        with _LocalFile(path) if self._is_local else self._filesystem.open(path, "wb") as file:
            yield file
        if self._is_local:
            sync_path(Path(path))

    def publish(self, names: Sequence[str], instead_of: Sequence[str] = ()) -> None:
        """Name the new files. Old ones go first, so that no reader finds rows of both."""
        if not self._is_bucket:
            self._filesystem.makedirs(posixpath.dirname(self._path(names[0])), exist_ok=True)
        for name in instead_of:
            if name != names[0]:  # which is replaced in one step
                self._filesystem.rm_file(self._path(name))
        for unfinished, name in zip(self._unfinished, names, strict=True):
            self._move(unfinished, self._path(name))
        self._unfinished = []

    def discard(self) -> None:
        while self._unfinished:
            with suppress(Exception):
                self._filesystem.rm_file(self._unfinished.pop())

    def _move(self, old: str, new: str) -> None:
        """fsspec's `mv` takes brackets in a name for a pattern, so a bucket's file is copied."""
        filesystem = self._filesystem
        if self._is_local:
            with suppress(FileNotFoundError):  # a private file stays private
                os.chmod(old, os.stat(new).st_mode & 0o777)
            os.replace(old, new)
        elif not self._is_bucket:
            filesystem.mv(old, new)
        else:
            if "abfs" in self._protocols:
                from cachepipe.sources.net import azure

                azure.copy(filesystem, old, new, filesystem.size(old))
            else:
                filesystem.cp_file(old, new)
            filesystem.rm_file(old)

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)


@contextmanager
def destination_at(url: str, *, is_folder: bool) -> Iterator[tuple[Destination, str]]:
    """Yield the folder at the URL, or else the one that holds it, and the URL's last name."""
    is_local, destination = urls.is_local(url), None
    try:
        if is_local:
            from fsspec.implementations.local import LocalFileSystem

            filesystem, path = LocalFileSystem(), os.path.realpath(url)
        else:
            filesystem, path = filesystems.opened_afresh(Source(url))
        folder, name = posixpath.split(path.rstrip("/"))
        folder = posixpath.join(folder, name) if is_folder else folder
        yield (destination := Destination(filesystem, folder, is_local=is_local)), name
    except Exception as error:  # each file system has errors of its own
        is_of_the_place = isinstance(error, OSError) or not is_local
        if not is_of_the_place or isinstance(error, CachepipeError) or call_notes(error):
            raise
        reason = filesystems.reason_for(error, Source(url)) or type(error).__name__
        raise CachepipeError(
            f"Cannot write {urls.redacted(url)}: {reason}. Check the place, the permissions and "
            "the free room, and write again."
        ) from (error if is_local else None)  # a file system's own error may hold a secret
    finally:
        if destination:
            destination.discard()
