"""Finding the plain members in a chunk of a tar stream, with no Python work for each of them."""

import bisect
import re

import numpy as np
from numpy.typing import NDArray

from cachepipe.formats.archives.tar_headers import BLOCK
from cachepipe.formats.members import MemberBatch

_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 156)
_KIND, _MAGIC, _PREFIX = 156, 257, 345
_FILE, _PAX, _SPACE, _SLASH = b"0x /"
# Python's tarfile and bsdtar put such a PAX header before every member.
_ONLY_TIMES = re.compile(rb"(?:\d+ [acm]time=[\d.]+\n)+")


class Scan:
    """Every block of a chunk that could be a plain header, from some position on.

    Some are only data, as in a tar within the tar. So a run starts only at a header that the reader
    has arrived at, and goes on only while each member ends just where the next header is.
    """

    def __init__(self, chunk: bytes, at: int, chunk_offset: int) -> None:
        self.chunk, self._chunk_offset = chunk, chunk_offset
        blocks = np.frombuffer(chunk, np.uint8, (len(chunk) - at) // BLOCK * BLOCK, at)
        blocks = blocks.reshape(-1, BLOCK)
        numbers = np.flatnonzero(blocks[:, _MAGIC : _MAGIC + 5].view("S5") == b"ustar")
        headers = blocks[numbers]
        sizes, has_size = _octal(headers[:, _SIZE])
        starts = at + (numbers + 1) * BLOCK
        ends = starts + ((sizes + BLOCK - 1) & -BLOCK)
        is_plain = has_size & _is_sound(headers) & (ends <= len(chunk))
        is_file = headers[:, _KIND] == _FILE
        for n in np.flatnonzero(is_plain & ~is_file).tolist():
            records = _ONLY_TIMES.fullmatch(chunk, starts[n], starts[n] + sizes[n])
            is_plain[n] = headers[n, _KIND] == _PAX and records is not None

        self._names = headers[:, _NAME].view("S100")[is_plain, 0]
        self._starts, self._sizes = starts[is_plain], sizes[is_plain]
        self._ends, self._is_file = ends[is_plain], is_file[is_plain]
        self._headers_at = (self._starts - BLOCK).tolist()
        gaps = np.flatnonzero(self._ends[:-1] != self._starts[1:] - BLOCK)
        self._run_stops = [*(gaps + 1).tolist(), len(self._starts)]

    def run_at(self, at: int) -> tuple[MemberBatch, int] | None:
        """Return the members from the header at `at` on, and where they end, if it is plain."""
        first = bisect.bisect_left(self._headers_at, at)
        if self._headers_at[first : first + 1] != [at]:
            return None
        stop = self._run_stops[bisect.bisect_right(self._run_stops, first)]
        files = first + np.flatnonzero(self._is_file[first:stop])
        if not len(files):
            return None
        names = b"\0".join(self._names[files].tolist()).decode("utf-8", "surrogateescape")
        starts, sizes = self._starts[files], self._sizes[files]
        run = MemberBatch(names.split("\0"), self.chunk, starts, sizes, self._chunk_offset)
        return run, int(self._ends[files[-1]])


def _octal(digits: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return each row's value, and whether it is all octal digits."""
    values = digits - np.uint8(ord("0"))
    return values @ 8 ** np.arange(digits.shape[1])[::-1], values.max(1) < 8


def _is_sound(headers: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Whether the checksum holds, and the name and the numbers are written in the usual way."""
    field, name = headers[:, _CHECKSUM], headers[:, _NAME]
    checksum, has_checksum = _octal(field[:, :6])
    # The checksum's own field counts as spaces.
    total = headers.sum(1, np.uint32) - field.sum(1, np.uint32) + 8 * _SPACE
    has_ends = ((headers[:, _SIZE.stop] | _SPACE) == _SPACE) & (field[:, 6] == 0)
    name_length = np.strings.str_len(name.view("S100")[:, 0])
    has_name = (name_length > 0) & (name_length == np.count_nonzero(name, 1))
    has_name &= headers[:, _PREFIX] == 0
    has_name &= name[np.arange(len(name)), name_length - 1] != _SLASH  # an old-style folder
    sound: NDArray[np.bool_] = has_checksum & (total == checksum) & has_ends & has_name
    return sound
