"""Reading a tar stream in one pass.

`tarfile` spends far longer on a small member's header than inflating the member takes, so plain
headers are sliced straight from the inflated chunks. Every other header goes to `tarfile`.
"""

import functools
import re
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from isal.isal_zlib import adler32

from cachepipe.formats.links import TarLinks, require_inside
from cachepipe.formats.members import Allowance, Run, Single, damaged
from cachepipe.formats.streams import Cursor, stream_of

BLOCK = 512
_LARGEST_HEADER = 2**24
_ADLER_MODULUS = 65521
_PLAIN_HEADER = re.compile(
    rb"""(?=([^\0]{1,100})) .{124}  # name
    ([0-7]{11})[\0\ ] .{12}         # size
    (([0-7]{6})\0\ )                # checksum
    (?:0|(x)) .{188}                # a regular file, or a PAX header
    \0 .{166}                       # no prefix to the name
    """,
    re.DOTALL | re.VERBOSE,
)
# Python's tarfile and bsdtar put such a PAX header before every member.
_ONLY_TIMES = re.compile(rb"(?:\d+ [acm]time=[\d.]+\n)+")


def starts_like_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[:BLOCK], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:263] in (b"ustar\0", b"ustar ")  # damaged, and to be reported as that
    return True


def read_tar(cursor: Cursor, allowance: Allowance, links: TarLinks) -> Iterator[Run | Single]:
    archive = allowance.archive
    headers = _HeaderParser(cursor, archive)
    while True:
        cursor.fill()
        if not headers.overrides_members:
            start = cursor.at
            if (run := _plain_run(cursor)).names:
                allowance.spend(len(run.names), cursor.at - start - BLOCK * len(run.names))
                yield run
                continue
        info, end = headers.next()
        if info is None:
            return
        allowance.spend(1, info.size)
        if info.islnk() or info.issym():
            require_inside(archive, info.name, info.linkname, relative=info.issym())
            yield Single(info.name, None, functools.partial(links.open, info.name))
        elif info.sparse is not None:
            yield Single(info.name, info.size, functools.partial(links.open, info.name))
        elif info.isreg() or info.type not in tarfile.SUPPORTED_TYPES:
            yield Single(info.name, info.size, _opener(cursor, info, archive))
        if not cursor.skip_to(end):
            raise damaged(archive, f"it ends inside {info.name}")


def _plain_run(cursor: Cursor) -> Run:
    """Take the plain members that lie wholly in the current chunk."""
    chunk, at, end = cursor.chunk, cursor.at, len(cursor.chunk)
    view, match = memoryview(chunk), _PLAIN_HEADER.match
    names, contents = [], []
    taken = at
    while header := match(chunk, at):
        name, octal_size, field, checksum, is_pax = header.groups()
        start = at + BLOCK
        # Half of an Adler-32 is one plus the sum of the bytes. The field itself counts as spaces.
        total = (adler32(view[at:start]) & 0xFFFF) - 1 - sum(field) + 8 * 32
        stop = start + int(octal_size, 8)
        at = start + ((stop - start + BLOCK - 1) & -BLOCK)
        if at > end or (total - int(checksum, 8)) % _ADLER_MODULUS:
            break
        if not is_pax:
            names.append(name)
            contents.append(view[start:stop])
            taken = at
        elif not _ONLY_TIMES.fullmatch(chunk, start, stop):
            break
    cursor.at = taken
    decoded = b"\0".join(names).decode("utf-8", "surrogateescape").split("\0") if names else []
    return Run(decoded, contents)


def _opener(cursor: Cursor, info: tarfile.TarInfo, archive: str) -> Callable[[], BinaryIO]:
    stop = info.offset_data + info.size

    def pull(most: int) -> bytes | memoryview:
        if (left := stop - cursor.tell()) <= 0:
            return b""
        if not (piece := cursor.take(min(most, left))):
            raise damaged(archive, f"it ends inside {info.name}")
        return piece

    return lambda: stream_of(pull)


class _HeaderParser:
    """Has `tarfile` parse one member's headers, wherever the cursor stands.

    `TarFile.next` is not used: it takes a damaged or missing header for the end of the archive.
    """

    def __init__(self, cursor: Cursor, archive: str) -> None:
        self._cursor, self._archive = cursor, archive
        self._last_read = b""
        # Mode "w" is the only one whose constructor reads nothing. It writes only when closed.
        self._tar: Any = tarfile.TarFile(fileobj=self, mode="w", encoding="utf-8")  # type: ignore[arg-type]

    @property
    def overrides_members(self) -> bool:
        """Whether a global PAX header applies to the members that follow it."""
        return not self._tar.pax_headers.keys() <= {"comment"}

    def tell(self) -> int:
        return self._cursor.tell()

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_HEADER:
            raise tarfile.HeaderError(f"it claims {size:,} bytes")
        data = b""
        while len(data) < size and (piece := self._cursor.take(size - len(data))):
            data += piece
        self._last_read = data
        return data

    def next(self) -> tuple[tarfile.TarInfo | None, int]:
        """Return the member, or None at a sound end, and where the next header starts."""
        start = self.tell()
        try:
            info = tarfile.TarInfo.fromtarfile(self._tar)
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            at_marker = self._last_read == bytes(BLOCK) and self.tell() == start + BLOCK
            if at_marker or (self._last_read == bytes(BLOCK) and self._tar.pax_headers):
                self._require_only_padding(start)
                return None, start
            if len(self._last_read) < BLOCK:
                raise damaged(self._archive, "it ends with no end-of-archive marker") from error
            reason = f"the header at byte {start:,} is bad ({error})"
            raise damaged(self._archive, reason) from error
        if info.size < 0 or self._tar.offset < self.tell():
            raise damaged(self._archive, f"{info.name} has a negative size")
        return info, self._tar.offset

    def _require_only_padding(self, marker: int) -> None:
        """Reading to the very end also has the codec check its CRC."""
        while piece := self._cursor.take(2**20):
            if piece != bytes(len(piece)):
                raise damaged(
                    self._archive,
                    f"data follows the end-of-archive marker at byte {marker:,}, so either a "
                    "header was zeroed or several archives were joined, which need repacking",
                )
