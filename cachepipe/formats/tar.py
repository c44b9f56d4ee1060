"""Reading a tar stream in one pass.

`tarfile` spends far longer on a small member's header than inflating the member takes, so plain
headers are sliced straight from the inflated chunks. Every other header goes to `tarfile`.
"""

import functools
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import BinaryIO

from isal.isal_zlib import adler32

from cachepipe.formats.links import Tree, require_inside
from cachepipe.formats.members import Allowance, Run, Single, damaged
from cachepipe.formats.streams import Cursor, stream_of, temporary_copy
from cachepipe.formats.tar_headers import BLOCK, HeaderParser, Stored

_CHUNK_BYTES = 2**20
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


def read_tar(
    cursor: Cursor, allowance: Allowance, inflate_again: Callable[[], Iterator[bytes]]
) -> Iterator[Run | Single]:
    archive = allowance.archive
    headers = HeaderParser(cursor, archive)
    with _Links(allowance, inflate_again) as links:
        while True:
            cursor.fill()
            if not headers.overrides_members:
                start = cursor.at
                if (run := _plain_run(cursor)).names:
                    allowance.spend(len(run.names), cursor.at - start - BLOCK * len(run.names))
                    yield run
                    continue
            if (header := headers.next()) is None:
                return
            info, stored = header
            allowance.spend(1, stored.size if stored else 0)
            if stored:
                content = functools.partial(_open, cursor, stored, info.name, archive)
                yield Single(info.name, info.size, content)
            elif _target(info, archive):
                yield Single(info.name, None, functools.partial(links.open, info))
            headers.pass_over(info)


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


def _target(info: tarfile.TarInfo, archive: str) -> str | None:
    if info.islnk() or info.issym():
        return require_inside(archive, info.name, info.linkname, relative=info.issym())
    return None


def _open(cursor: Cursor, stored: Stored, name: str, archive: str) -> BinaryIO:
    """Return a member's content, which starts where the cursor stands."""

    def pieces() -> Iterator[bytes | memoryview]:
        at = 0
        for start, size in (*stored.spans, (stored.size, 0)):
            for hole in range(at, start, _CHUNK_BYTES):  # only a sparse file has any
                yield bytes(min(_CHUNK_BYTES, start - hole))
            at = start + size
            while size:
                if not (piece := cursor.take(size)):
                    raise damaged(archive, f"it ends inside {name}")
                size -= len(piece)
                yield piece

    return stream_of(Cursor(pieces()).take)  # type: ignore[arg-type]


class _Links(ExitStack):
    """Reaches the targets of links through an inflated copy, which is made when first needed."""

    def __init__(self, allowance: Allowance, inflate_again: Callable[[], Iterator[bytes]]) -> None:
        super().__init__()
        self._allowance, self._inflate_again = allowance, inflate_again
        self._copy: BinaryIO | None = None
        self._tree: Tree[Stored] = Tree(allowance.archive)
        self._held_by_link: dict[int, Stored | str] = {}  # by the offset of its header

    def open(self, link: tarfile.TarInfo) -> BinaryIO | None:
        copy = self._copy or self._make_copy()
        if (stored := self._tree.follow(link.name, self._held_by_link[link.offset])) is None:
            return None
        self._allowance.spend(0, stored.size)
        copy.seek(stored.offset)
        cursor = _cursor_on(copy, min(stored.size, _CHUNK_BYTES))
        return _open(cursor, stored, link.name, self._allowance.archive)

    def _make_copy(self) -> BinaryIO:
        archive = self._allowance.archive
        copy = self.enter_context(temporary_copy(self._inflate_again(), archive))
        headers = HeaderParser(_cursor_on(copy, _CHUNK_BYTES), archive)
        while header := headers.next():
            info, stored = header
            if target := _target(info, archive):
                held = self._tree.now_at(target) if info.islnk() else target
                self._held_by_link[info.offset] = held
                self._tree.add(info.name, held)
            elif stored or info.isdir():
                self._tree.add(info.name, stored)
            headers.pass_over(info)
        self._copy = copy
        return copy


def _cursor_on(file: BinaryIO, chunk_bytes: int) -> Cursor:
    return Cursor(iter(lambda: file.read(chunk_bytes), b""))
