"""Reading a tar stream in one pass.

`tarfile` spends far longer on a small member's header than inflating the member takes, so plain
headers are found a chunk at a time, by `tar_scan`. Every other header goes to `tarfile`.
"""

import functools
import posixpath
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import BinaryIO

from cachepipe.formats.archives.links import (
    LinkError,
    NoSecondPass,
    Tree,
    require_inside,
    target_of,
)
from cachepipe.formats.archives.tar_headers import BLOCK, HeaderParser, Stored
from cachepipe.formats.archives.tar_scan import Scan
from cachepipe.formats.faults import damaged, guarded
from cachepipe.formats.members import Allowance, MemberBatch, Single
from cachepipe.formats.streams import Cursor, stream_of

_CHUNK_BYTES = 2**20


def starts_like_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[:BLOCK], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:263] in (b"ustar\0", b"ustar ")  # damaged, and to be reported as that
    return True


def read_tar(
    cursor: Cursor,
    allowance: Allowance,
    open_again: Callable[[], AbstractContextManager[BinaryIO]],
    is_whole: Callable[[], bool] = lambda: False,
) -> Iterator[MemberBatch | Single]:
    """`open_again` gives the tar as a seekable file. `is_whole` excuses a missing end marker."""
    archive = allowance.archive
    headers = HeaderParser(cursor, archive, is_whole)
    scan: Scan | None = None
    with _Links(allowance, open_again) as links:
        while True:
            cursor.fill()
            if not headers.overrides_members:
                if scan is None or scan.chunk is not cursor.chunk:
                    scan = Scan(cursor.chunk, cursor.at, cursor.tell() - cursor.at)
                if plain := scan.run_at(cursor.at):
                    run, cursor.at = plain
                    allowance.spend(len(run.names), int(run.sizes.sum()))
                    yield run
                    continue
            if (header := headers.next()) is None:
                return
            info, stored = header
            allowance.spend(1, stored.size if stored else 0)
            if stored:
                content = functools.partial(_open, cursor, stored, info.name, archive)
                yield Single(info.name, info.size, content, stored.span)
            elif _target(info):
                span = functools.partial(links.span, info)
                yield Single(info.name, None, functools.partial(links.open, info), span)
            headers.pass_over(info)


def _target(info: tarfile.TarInfo) -> str | None:
    """Return where a link leads. A file that is named twice to tar gets a hard link to itself."""
    if not (info.islnk() or info.issym()):
        return None
    target = target_of(info.name, info.linkname, relative=info.issym())
    return None if info.islnk() and target == posixpath.normpath(info.name) else target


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
    """Reaches the targets of links through a second opening, which is made when first needed."""

    def __init__(
        self, allowance: Allowance, open_again: Callable[[], AbstractContextManager[BinaryIO]]
    ) -> None:
        super().__init__()
        self._allowance, self._open_again = allowance, open_again
        self._tree: Tree[Stored] = Tree(allowance.archive)
        self._held_by_link: dict[int, Stored | str] = {}  # by the offset of its header
        self._tar: BinaryIO | None = None

    def open(self, link: tarfile.TarInfo) -> BinaryIO | None:
        require_inside(self._allowance.archive, link.name, str(_target(link)))
        try:
            self._tar = self._tar or self._read_tree()
        except NoSecondPass:
            problem = 'is out of reach while the archive around that tar has layout="stream"'
            raise LinkError(self._allowance.archive, link.name, problem) from None
        if (stored := self._follow(link)) is None:
            return None
        self._allowance.spend(0, stored.size)
        self._tar.seek(stored.offset)
        cursor = _cursor_on(self._tar, min(stored.size, _CHUNK_BYTES))
        return _open(cursor, stored, link.name, self._allowance.archive)

    def span(self, link: tarfile.TarInfo) -> tuple[int, int] | None:
        """Return the place of the target of a link that has been opened."""
        stored = self._follow(link)
        return stored.span() if stored else None

    def _follow(self, link: tarfile.TarInfo) -> Stored | None:
        held = self._held_by_link.get(link.offset)
        return None if held is None else self._tree.follow(link.name, held)

    def _read_tree(self) -> BinaryIO:
        archive = self._allowance.archive
        tar = guarded(self.enter_context(self._open_again()), archive)
        # The first pass refuses a missing end marker, if it must.
        headers = HeaderParser(_cursor_on(tar, _CHUNK_BYTES), archive, lambda: True)
        while header := headers.next():
            info, stored = header
            if target := _target(info):
                held = self._tree.now_at(target) if info.islnk() else target
                if self._tree.add(info.name, held):  # or this link was named twice to tar
                    self._held_by_link[info.offset] = held
            elif stored or info.isdir():
                self._tree.add(info.name, stored)
            headers.pass_over(info)
        return tar


def _cursor_on(file: BinaryIO, chunk_bytes: int) -> Cursor:
    return Cursor(iter(lambda: file.read(chunk_bytes), b""))
