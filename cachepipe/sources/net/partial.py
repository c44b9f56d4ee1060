"""A download in the making, which outlives broken connections and killed processes.

The file only ever grows at its end, also when it is fetched in ranges. So it has no holes, its
size is its valid prefix in every release, and another thread can read it while it grows.
"""

import io
import json
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from cachepipe.sources import digests
from cachepipe.sources.file import stored_name
from cachepipe.store import StagedFile, Staging, Store
from cachepipe.store.entry import RECORD
from cachepipe.store.folders import make_folder
from cachepipe.store.locks import owner
from cachepipe.store.staging import writing_to
from cachepipe.threads import checkpoint

_NOTE = "resume.json"


class Version(NamedTuple):
    """Which file the bytes so far are the start of."""

    address: str = ""
    total: int | None = None
    validator: str | None = None
    etag: str | None = None


class Restarted(Exception):
    """The bytes that a follower has read were thrown away. The download starts again."""


class Abandoned(Exception):
    """The location failed, or its file did not verify. Another mirror has its own `Partial`."""


class Partial:
    def __init__(self, staging: Staging, name: str, algorithm: str) -> None:
        self.staging = staging
        self.version = Version()
        self.is_whole_try = True  # no byte of it came from an earlier request, or from a range
        self.disposition: str | None = None  # of the latest reply
        self.setbacks = 0  # how often bytes were thrown away
        self._changed = threading.Condition()
        self._is_finished = self._is_abandoned = False
        self._name = stored_name(name)
        self._path = staging.folder / self._name
        self._hash = digests.hasher(algorithm)
        with suppress(OSError, ValueError, TypeError):
            self.version = Version(**json.loads((staging.folder / _NOTE).read_bytes()))
        self._file = StagedFile(staging, self._name, resume=self._path.exists())
        if self._path.stat().st_size:
            self.is_whole_try = False
            for chunk in self._file.reread():
                self._hash.update(chunk)

    @property
    def size(self) -> int:
        return self._file.size

    @property
    def digest(self) -> str:
        return f"{self._hash.name}:{self._hash.hexdigest()}"

    def peek(self, start: int, size: int) -> bytes:
        with writing_to(self.staging.root), open(self._path, "rb") as file:
            file.seek(start)
            return file.read(size)

    def write(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self._file.write(chunk)
        with self._changed:
            self._changed.notify_all()

    def follow(self) -> io.BufferedReader:
        """Open the download from its start, for another thread to read while it grows.

        A read waits for more bytes, and raises `Restarted` or `Abandoned` if those so far are void.
        The bytes are unverified until the stream ends, which it does only after `finish`. Call
        this inside the block of `partial_download`. The stream stays valid after that block.
        """
        with self._changed, writing_to(self.staging.root):
            if self._is_abandoned:
                raise Abandoned
            return io.BufferedReader(_Follower(self))

    def restart(self, version: Version) -> None:
        # The old bytes go before the note changes, so that no kill leaves them under the new one.
        with self._changed, writing_to(self.staging.root):
            self._changed.notify_all()
            if self.size:
                self.setbacks += 1
                self._file.close()
                self._path.unlink()
                self._file = StagedFile(self.staging, self._name)
                self._hash = digests.hasher(self._hash.name)
            (self.staging.folder / _NOTE).write_text(json.dumps(version._asdict()))
        self.version, self.is_whole_try = version, True

    def finish(self) -> None:
        """Close a download that is complete and verified."""
        self._file.close()
        with writing_to(self.staging.root):
            # The record is that of a process which was killed while it published these bytes.
            for name in (_NOTE, RECORD):
                (self.staging.folder / name).unlink(missing_ok=True)
        with self._changed:
            self._is_finished = True
            self._changed.notify_all()

    def release(self, label: str) -> None:
        """Leave the bytes so far for a later try."""
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()
        self._file.close()
        folder = self.staging.folder
        if self.size:
            with suppress(OSError):
                folder.rename(folder.with_name(owner.released_name(label)))


class _Follower(io.RawIOBase):
    def __init__(self, partial: Partial) -> None:
        self._partial, self._setbacks, self._position = partial, partial.setbacks, 0
        self._file = io.FileIO(partial._path)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        partial = self._partial
        with partial._changed:
            while True:
                checkpoint()
                if partial._is_abandoned:
                    raise Abandoned
                if partial.setbacks != self._setbacks:
                    raise Restarted
                if (ready := partial.size - self._position) or partial._is_finished:
                    break
                partial._changed.wait(0.1)
        count = self._file.readinto(memoryview(buffer)[:ready]) or 0
        self._position += count
        return count

    def close(self) -> None:
        if hasattr(self, "_file"):  # Python closes this object even if opening the file failed
            self._file.close()
        super().close()


@contextmanager
def partial_download(store: Store, label: str, name: str, algorithm: str) -> Iterator[Partial]:
    """Yield a download that starts with whatever an earlier one under `label` left."""
    with store.staging(label) as staging:
        staging.name = name
        _take_over(store, label, staging.folder, stored_name(name))
        store.clear_left_overs(label)
        with writing_to(store.root):
            partial = Partial(staging, name, algorithm)
        try:
            yield partial
        except BaseException:
            partial.release(label)
            raise


def _take_over(store: Store, label: str, ours: Path, name: str) -> None:
    def progress_of(folder: Path) -> int:
        with suppress(OSError):
            return (folder / name).stat().st_size
        return 0

    earlier = [folder for folder in store.work(label) if progress_of(folder)]
    if not earlier:
        return
    best = max(earlier, key=progress_of)
    try:
        is_writable = all(os.access(p, os.W_OK) for p in (best, (best / name).parent, best / name))
        if is_writable and owner.owner_is_gone(best):  # another user's may not be writable
            best.rename(ours)  # of all who try this, one succeeds
            return
        # If file locks do not work here, its owner may be alive. So copy the file.
        note = (best / _NOTE).read_bytes()
        make_folder((ours / name).parent, store.root)
        shutil.copyfile(best / name, ours / name)
        if (best / _NOTE).read_bytes() == note:
            (ours / _NOTE).write_bytes(note)
            return
    except OSError:
        pass
    with writing_to(store.root):
        (ours / name).unlink(missing_ok=True)
