"""A streamed member that stands in for a stored one, so that a peek extracts no archive."""

import io
import math
import posixpath
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from cachepipe.extraction.members import StreamedMember, _no_path
from cachepipe.once import Once
from cachepipe.store.staging import writing_to
from cachepipe.store.temporary import Lease

_LARGEST_IN_MEMORY = 2**22
_COPY_BYTES = 2**18


class PeekedMember(StreamedMember):
    """A small one is held in memory. A large one is copied to disk, as far as it is read."""

    def __init__(self, member: StreamedMember, layout: str, lease: Callable[[], Lease]) -> None:
        self._key, self.name, self.size = member._key, member.name, member.size
        self._layout, self._lease, self._once = layout, lease, Once()
        is_small = self.size is not None and self.size <= _LARGEST_IN_MEMORY
        self._data = member._unchecked() if is_small else None
        self._member = None if is_small else member

    def __repr__(self) -> str:
        size = "" if self.size is None else f": {self.size:,} bytes"
        return f"<Member {self.name!r}{size}>"

    @property
    def path(self) -> Path:
        if self._layout != "files":
            _no_path(self.name, self._layout)
        self._copy.extend_to(math.inf)
        return self._copy.path

    def _open(self) -> BinaryIO:
        if self._data is not None:
            return io.BytesIO(self._data)
        return io.BufferedReader(_Reader(self._copy))

    def _in_memory(self) -> StreamedMember:
        if self._data is None:
            self.size = self._copy.extend_to(math.inf)
        return self

    @property
    def _copy(self) -> "_Copy":
        return self._once("copy", self._start_copy)

    def _start_copy(self) -> "_Copy":
        source = (self._member or self)._open()
        lease = self._lease()
        return _Copy(source, lease.path(lease.folder / posixpath.basename(self.name)))


class _Copy:
    def __init__(self, source: BinaryIO, path: Path) -> None:
        self.path, self._source, self._size = path, source, 0
        self._lock = threading.Lock()  # several threads may read the member
        with writing_to(path.parent):
            path.touch()

    def extend_to(self, position: float) -> int:
        """Return the size that the copy has then."""
        with self._lock:
            while self._size < position and not self._source.closed:
                if not (chunk := self._source.read(_COPY_BYTES)):
                    self._source.close()
                with writing_to(self.path.parent), open(self.path, "ab") as file:
                    self._size += file.write(chunk)
            return self._size


class _Reader(io.FileIO):
    def __init__(self, copy: _Copy) -> None:
        super().__init__(copy.path)
        self._copy = copy

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._copy.extend_to(math.inf if whence == io.SEEK_END else 0)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int | None:
        self._copy.extend_to(self.tell() + len(buffer))
        return super().readinto(buffer)

    def readall(self) -> bytes:
        self._copy.extend_to(math.inf)
        return super().readall()

    def fileno(self) -> int:
        self._copy.extend_to(math.inf)  # whoever asks may read past `readinto`
        return super().fileno()
