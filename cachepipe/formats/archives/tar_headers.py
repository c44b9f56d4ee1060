"""Tar headers of every kind, parsed by `tarfile`, and held to more than `tarfile` asks."""

import tarfile
from collections.abc import Callable
from typing import Any, NamedTuple

from cachepipe.errors import CachepipeError
from cachepipe.formats.compression import MOST_JUNK
from cachepipe.formats.faults import damaged, tar_volume
from cachepipe.formats.streams import Cursor

BLOCK = 512
_LARGEST_HEADER = 2**24
_LABEL_AND_LISTING = (b"V", b"D")  # GNU's own notes, which tarfile would take for files
_CONTINUED = b"M"  # the rest of a file that began in an earlier volume


class Stored(NamedTuple):
    """Where a file's bytes are."""

    offset: int  # in the archive
    size: int
    spans: tuple[tuple[int, int], ...]  # the start and size, in the file, of each stored piece

    def span(self) -> tuple[int, int] | None:
        """Return its offset and size, unless it has holes."""
        is_dense = sum(size for _, size in self.spans) == self.size
        return (self.offset, self.size) if is_dense else None


class _NoMoreBytes(Exception):
    """The archive ends within a header, or just before one."""


class HeaderParser:
    """Has `tarfile` parse one member's headers, wherever the cursor stands.

    `TarFile.next` is not used: it takes a damaged or missing header for the end of the archive.
    """

    def __init__(self, cursor: Cursor, archive: str, is_whole: Callable[[], bool]) -> None:
        """`is_whole` says, at the end of the bytes, whether they are known not to be cut."""
        self._cursor, self._archive, self._is_whole = cursor, archive, is_whole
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
            raise _NoMoreBytes
        return self._last_read

    def next(self) -> tuple[tarfile.TarInfo, Stored | None] | None:
        """Return the member, and its bytes' place if it is a file. Return None at a sound end."""
        self._start = start = self.tell()
        try:
            info = tarfile.TarInfo.fromtarfile(self._tar)
        except _NoMoreBytes:
            if self.tell() - start >= BLOCK or any(self._last_read):
                raise damaged(self._archive, "it ends inside a header") from None
            if not (start and self._is_whole()):
                raise _no_end_marker(self._archive) from None
            return None
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            # An archive may hold nothing but a global header, as git's of an empty tree does.
            may_end = self.tell() == start + BLOCK or (start == 0 and self._tar.pax_headers)
            if may_end and self._last_read == bytes(BLOCK):
                self._require_end()
                return None
            raise self._bad_header(error) from error
        if info.type == _CONTINUED or "GNU.volume.filename" in info.pax_headers:
            raise tar_volume(self._archive)
        if info.sparse is not None:
            self._mend_sparse(info)
        if info.size < 0 or self._tar.offset < self.tell():
            raise self._bad_header("its size is negative")
        if self._last_read[257:265] == tarfile.GNU_MAGIC and self._last_read[345]:
            # Where others keep a name's prefix, GNU keeps times, which tarfile takes for one.
            times = self._last_read[345:500].partition(b"\0")[0]
            info.name = info.name.removeprefix(f"{times.decode('utf-8', 'surrogateescape')}/")
        if info.isreg() or info.isdir():
            self._tell_folder_from_file(info)
        is_file = info.isreg() or info.type not in (*tarfile.SUPPORTED_TYPES, *_LABEL_AND_LISTING)
        return info, Stored(self.tell(), info.size, self._spans(info)) if is_file else None

    def _mend_sparse(self, info: Any) -> None:
        """Prefer a PAX sparse file's own name and size to those of the entry that stores it.

        tarfile takes whichever comes last, which matters for a long name and for 8 GiB of data.
        """
        pax = info.pax_headers
        info.name = pax.get("GNU.sparse.name", info.name)
        if "size" in pax and (size := pax.get("GNU.sparse.realsize", pax.get("GNU.sparse.size"))):
            info.size = int(size)  # tarfile has parsed it once, so it is a number
            stored = sum(length for _, length in info.sparse)
            self._tar.offset = self.tell() + stored + -stored % BLOCK

    def _tell_folder_from_file(self, info: tarfile.TarInfo) -> None:
        """Before tar had a type for folders, they were empty files whose names end in a slash."""
        has_long_name = self.tell() > self._start + BLOCK
        if not info.size:
            if info.pax_headers.get("path", info.name).endswith("/"):
                info.type = tarfile.DIRTYPE
        elif info.isdir() and has_long_name and self._last_read[156:157] == tarfile.AREGTYPE:
            info.type = tarfile.REGTYPE  # tarfile looked only at the name's first 100 bytes
            self._tar.offset = self.tell() + info.size + -info.size % BLOCK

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
        while len(junk) <= MOST_JUNK and (piece := self._take(2**20)):
            junk = (junk + piece).lstrip(b"\0")
        if not is_whole_marker or len(junk) > MOST_JUNK or bytes(2 * BLOCK) in junk:
            raise damaged(
                self._archive,
                f"data follows the end-of-archive marker at byte {self._start:,}, so either a "
                "header was zeroed or several archives were joined (`tar -xif` unpacks those)",
            )

    def _take(self, size: int) -> bytes:
        pieces = []
        while size and (piece := self._cursor.take(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _bad_header(self, reason: object) -> CachepipeError:
        return damaged(self._archive, f"the header at byte {self._start:,} is bad ({reason})")


def _no_end_marker(archive: str) -> CachepipeError:
    return damaged(
        archive,
        "it ends with no end-of-archive marker. Some programs write none: if you know that the "
        "file is whole, state its `digest` in its source, and it will be read",
    )
