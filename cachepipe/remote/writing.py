"""Writing to a remote cache through fsspec, such that each file appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cachepipe.errors import CachepipeError
from cachepipe.remote import reading
from cachepipe.remote.compression import compressed
from cachepipe.sources import Source, urls
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo
from cachepipe.store.entry import RECORD
from cachepipe.threads import map_in_threads

_UPLOADS_AT_ONCE = 4
_REQUESTS_AT_ONCE = 16


class Writer:
    """Its methods raise the file system's own errors. `writer_for` explains them."""

    def __init__(self, url: str) -> None:
        from cachepipe.sources.net import filesystems

        # Writing through a cache's prefix would hide from the code below what store this is.
        url = url.removeprefix(urls.around_path(url)[0])
        self._url, self._filesystem = url, filesystems.opened(Source(url))[0]
        self._is_azure = "abfs" in filesystems.protocols_of(self._filesystem)
        self._filesystem.invalidate_cache()
        self.denied_read: OSError | None = None  # which was taken for a missing file

    def record(self, folder: Path, entry_id: EntryId) -> Entry | None:
        """Return None for a record that is missing or damaged, as it is to be replaced."""
        with self._unless_absent(), suppress(DamagedEntry):
            record = self._filesystem.cat_file(self._path(entry_id, RECORD))
            return reading.checked_record(record, folder, entry_id)
        return None

    def has_files(self, entry_id: EntryId, files: Iterable[FileInfo]) -> bool:
        def is_there(info: FileInfo) -> bool:
            with self._unless_absent():
                return bool(self._filesystem.size(self._path(entry_id, info.checksum)) == info.size)
            return False

        return all(map_in_threads(is_there, (each.stored for each in files), _REQUESTS_AT_ONCE))

    def whole(self, folder: Path, entry_id: EntryId) -> Entry | None:
        """Return an entry's record, if all its files are there."""
        there = self.record(folder, entry_id)
        return there if there and self.has_files(entry_id, there.files.values()) else None

    def holds(self, entry: Entry) -> bool:
        if (there := self.whole(entry.folder, entry.id)) is None:
            return False
        # A reference is the one kind of entry whose content may change under its key.
        return entry.id.kind != "references" or there.meta == entry.meta

    def put(self, entry: Entry, advance: Callable[[int], object] = lambda size: None) -> Entry:
        """Upload an entry's files, and then its record. Return it as the remote has it."""
        names = {info.checksum: name for name, info in entry.files.items()}

        def upload(name: str) -> FileInfo:
            info = self.put_file(entry.id, entry.folder / name, entry.files[name])
            advance(info.size)
            return info

        sent = dict(
            zip(names, map_in_threads(upload, names.values(), _UPLOADS_AT_ONCE), strict=True)
        )
        there = entry._replace(files={name: sent[i.checksum] for name, i in entry.files.items()})
        self.put_record(there)
        return there

    def put_file(self, entry_id: EntryId, file: Path, info: FileInfo) -> FileInfo:
        """Upload a file, compressed if that pays. Return what the record must say of it."""
        info, data = compressed(entry_id, file, info) or (info, None)
        with self._new_file(entry_id, info.stored.checksum) as path:
            if data is None:
                self._filesystem.put_file(str(file), path)
            else:
                self._filesystem.pipe_file(path, data)
        return info

    def put_record(self, entry: Entry) -> None:
        with self._new_file(entry.id, RECORD) as path:
            self._filesystem.pipe_file(path, entry.record())

    def copy_file(self, source: EntryId, target: EntryId, info: FileInfo) -> None:
        """Give `target` a file of `source`. A bucket copies it itself, and a folder links it."""
        info = info.stored
        filesystem, old = self._filesystem, self._path(source, info.checksum)
        with self._new_file(target, info.checksum) as new:
            if urls.is_local(self._url):
                with suppress(OSError):
                    os.link(old, new)
                    return
            if self._is_azure:
                from cachepipe.sources.net import azure

                azure.copy(filesystem, old, new, info.size)
                return
            with suppress(NotImplementedError):
                filesystem.cp_file(old, new)
                return
            with filesystem.open(old, "rb") as reader, filesystem.open(new, "wb") as writer:
                shutil.copyfileobj(reader, writer, 2**22)

    def remove(self, entry_ids: Iterable[EntryId]) -> None:
        def remove(entry_id: EntryId) -> None:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(self._path(entry_id, RECORD))
                self._filesystem.rm(self._path(entry_id, ""), recursive=True)

        for _ in map_in_threads(remove, entry_ids, _REQUESTS_AT_ONCE):
            pass

    def _path(self, entry_id: EntryId, name: str) -> str:
        return str(self._filesystem._strip_protocol(reading.url_of(self._url, entry_id, name)))

    @contextmanager
    def _unless_absent(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not reading.means_absent(error, self._url):
                raise
            if not isinstance(error, FileNotFoundError):
                self.denied_read = error

    @contextmanager
    def _new_file(self, entry_id: EntryId, name: str) -> Iterator[str]:
        """Yield the path to write, such that the file appears under `name` only when whole."""
        filesystem, path = self._filesystem, self._path(entry_id, name)
        if self._url.partition("://")[0] in urls.OBJECT_STORES:
            yield path
            return
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        unfinished = f"{path}.{os.urandom(6).hex()}.part"
        try:
            yield unfinished
            filesystem.mv(unfinished, path)
        except BaseException:
            with suppress(Exception):
                filesystem.rm_file(unfinished)
            raise


@contextmanager
def writer_for(url: str) -> Iterator[Writer]:
    def described(error: Exception) -> str:
        from cachepipe.sources.net.filesystems import reason_for

        return f"{type(error).__name__}: {reason_for(error, Source(url))}"

    writer = None
    try:
        yield (writer := Writer(url))
    except CachepipeError:
        raise
    except Exception as error:  # each file system has errors of its own
        reason = described(error)
        if writer and writer.denied_read and (earlier := described(writer.denied_read)) != reason:
            reason += f". Before that, a read gave {earlier}"
        raise CachepipeError(
            f"Cannot write to the remote cache {urls.redacted(url)}: {reason}. "
            "Check the URL, the credentials and the permissions, and try again."
        ) from None
