"""Tar headers of every kind, parsed by `tarfile`, and held to more than `tarfile` asks."""

import tarfile
from typing import Any, NamedTuple

from cachepipe.errors import CachepipeError
from cachepipe.formats.members import damaged
from cachepipe.formats.streams import Cursor

BLOCK = 512
_LARGEST_HEADER = 2**24
_MOST_JUNK = 2**16  # the longest record that tape-era archivers wrote
_LABEL_AND_LISTING = (b"V", b"D")  # GNU's own notes, which tarfile would take for files


class Stored(NamedTuple):
    """Where a file's bytes are."""

    offset: int  # in the archive
    size: int
    spans: tuple[tuple[int, int], ...]  # the start and size, in the file, of each stored piece


class HeaderParser:
    """Has `tarfile` parse one member's headers, wherever the cursor stands.

    `TarFile.next` is not used: it takes a damaged or missing header for the end of the archive.
    """

    def __init__(self, cursor: Cursor, archive: str) -> None:
        self._cursor, self._archive = cursor, archive
        self._last_read = b""
        self._start = 0
        # Mode "w" is the only one whose constructor reads nothing. It writes only when closed.
        self._tar: Any = tarfile.TarFile(fileobj=self, mode="w", encoding="utf-8")  # type: ignore[arg-type]

    @property
    def overrides_members(self) -> bool:
        """Whether a global PAX header applies to the members that follow it."""
        return not self._tar.pax_headers.keys() <= {"comment"}

    def tell(self) -> int:
        return self._cursor.tell()

    def read(self, size: int) -> bytes:
        if size < 0 or self.tell() + size - self._start > _LARGEST_HEADER:
            raise tarfile.HeaderError(f"it claims {size:,} bytes")
        self._last_read = self._take(size)
        if len(self._last_read) < size:
            raise damaged(self._archive, "it ends with no end-of-archive marker")
        return self._last_read

    def next(self) -> tuple[tarfile.TarInfo, Stored | None] | None:
        """Return the member, and its bytes' place if it is a file. Return None at a sound end."""
        self._start = start = self.tell()
        try:
            info = tarfile.TarInfo.fromtarfile(self._tar)
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            # An archive may hold nothing but a global header, as git's of an empty tree does.
            may_end = self.tell() == start + BLOCK or (start == 0 and self._tar.pax_headers)
            if may_end and self._last_read == bytes(BLOCK):
                self._require_end()
                return None
            raise self._bad_header(error) from error
        if info.size < 0 or self._tar.offset < self.tell():
            raise self._bad_header("its size is negative")
        if self._last_read[257:265] == tarfile.GNU_MAGIC and self._last_read[345]:
            # Where others keep a name's prefix, GNU keeps times, which tarfile takes for one.
            times = self._last_read[345:500].partition(b"\0")[0]
            info.name = info.name.removeprefix(f"{times.decode('utf-8', 'surrogateescape')}/")
        is_file = info.isreg() or info.type not in (*tarfile.SUPPORTED_TYPES, *_LABEL_AND_LISTING)
        return info, Stored(self.tell(), info.size, self._spans(info)) if is_file else None

    def pass_over(self, info: tarfile.TarInfo) -> None:
        """Move on to the next header, however much of the member was read."""
        if not self._cursor.skip_to(self._tar.offset):
            raise damaged(self._archive, f"it ends inside {info.name}")

    def _spans(self, info: Any) -> tuple[tuple[int, int], ...]:
        listed = [(0, info.size)] if info.sparse is None else info.sparse
        spans = tuple((start, size) for start, size in listed if size)
        end = 0
        for start, size in spans:
            if not end <= start < start + size <= info.size:
                raise self._bad_header("its map of a sparse file is out of order")
            end = start + size
        if not 0 <= self._tar.offset - self.tell() - sum(size for _, size in spans) < BLOCK:
            raise self._bad_header("its sizes do not agree")
        return spans

    def _require_end(self) -> None:
        """Read to the very end, which also has the codec check its CRC.

        Old archivers fill their last record with whatever was in memory, and signers append to it.
        But what is long, or has an end marker of its own, is members that would be lost.
        """
        is_whole_marker = not any(self._take(BLOCK))
        junk = b""
        while len(junk) <= _MOST_JUNK and (piece := self._take(2**20)):
            junk = (junk + piece).lstrip(b"\0")
        if not is_whole_marker or len(junk) > _MOST_JUNK or bytes(2 * BLOCK) in junk:
            raise damaged(
                self._archive,
                f"data follows the end-of-archive marker at byte {self._start:,}, so either a "
                "header was zeroed or several archives were joined, which need repacking",
            )

    def _take(self, size: int) -> bytes:
        pieces = []
        while size and (piece := self._cursor.take(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _bad_header(self, reason: object) -> CachepipeError:
        return damaged(self._archive, f"the header at byte {self._start:,} is bad ({reason})")
