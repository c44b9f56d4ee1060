"""The base of readers that fetch their bytes by position."""

import io


class Positioned(io.RawIOBase):
    """A file of a known size that keeps its own position, so a seek touches nothing else."""

    def __init__(self, size: int) -> None:
        self._size, self._at = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at
