"""Writing an archive's members into an entry, or handing them on as they are inflated."""

import functools
import io
import os
import posixpath
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

from cachepipe import progress
from cachepipe.errors import CachepipeError
from cachepipe.extraction.broken_links import note_broken_link
from cachepipe.extraction.index import IndexWriter, OnBatch
from cachepipe.extraction.linking import link_as_pack
from cachepipe.extraction.members import FILES, INDEX, PACK, Member, StreamedMember
from cachepipe.extraction.repeats import Repeats
from cachepipe.formats.archives.links import LinkError, NoSecondPass
from cachepipe.formats.archives.names import FilepathFn, are_one_name, collision, place_members
from cachepipe.formats.archives.reader import is_plain_tar, read_archive
from cachepipe.formats.archives.tar_headers import BLOCK
from cachepipe.formats.compression import codec_of
from cachepipe.formats.members import MemberBatch, Single, UnreadBatch
from cachepipe.formats.streams import stream_of
from cachepipe.sources import File
from cachepipe.sources.file import is_pinned, open_once
from cachepipe.store import Staging
from cachepipe.store.staging import writing_to
from cachepipe.threads import checkpoint

_COPY_BYTES = 2**20
# For a lone compressed file that is itself streamed, whose size nobody knows yet.
_UNKNOWN_SIZE = 2**30
# `shutil.rmtree` takes a stack frame and a descriptor for each level, and has about 1,000 of each.
_MOST_FOLDERS = 500


class _Opened(NamedTuple):
    name: str
    size: int | None
    content: BinaryIO
    span: Callable[[], tuple[int, int] | None] = lambda: None


class _SparseMember(Exception):
    """A member's bytes are not in one piece in the tar."""


_Kept = Iterator[tuple[list[str], MemberBatch | _Opened]]


def _kept(
    file: Any, filepath_fn: FilepathFn | None, staging: Staging | None, *, is_copied: bool = False
) -> Generator[tuple[list[str], MemberBatch | _Opened], None, None]:
    """Yield the members that are not skipped, with their paths."""
    size = _UNKNOWN_SIZE if file.size is None else file.size
    opener = _opener(file, is_copied)
    pieces = read_archive(opener, file.name, size, is_whole=_is_whole(file), in_batches=is_copied)
    with closing(pieces):
        for piece in pieces:
            checkpoint()
            names = [piece.name] if isinstance(piece, Single) else piece.names
            placed = place_members(file.name, names, filepath_fn)
            if not (paths := list(filter(None, placed))):
                continue
            if isinstance(piece, Single):
                if content := _content(piece, paths[0], staging):
                    with content:
                        yield paths, _Opened(piece.name, piece.size, content, piece.span)
                continue
            if len(paths) < len(placed):
                piece = piece.only([at for at, path in enumerate(placed) if path])
            yield paths, piece.read() if isinstance(piece, UnreadBatch) else piece


def _opener(file: Any, is_copied: bool) -> Callable[[], BinaryIO]:
    if type(file) is StreamedMember:  # its subclass is held in memory
        unopened = [file]

        def open_first_time() -> BinaryIO:
            if not unopened:
                raise NoSecondPass
            return unopened.pop().open()

        return open_first_time
    return functools.partial(open_once, file) if is_copied and isinstance(file, File) else file.open


def _is_whole(file: Any) -> bool:
    """Whether a pin, or the archive that it came from, shows that a file is not cut short."""
    is_from_archive = type(file) is Member or isinstance(file, StreamedMember)
    if isinstance(file, File):
        return is_pinned(file)
    return is_from_archive or getattr(file, "is_pinned", False)  # a download that still grows


def _content(member: Single, path: str, staging: Staging | None) -> BinaryIO | None:
    """Open a member. A broken link's error is put off until someone reads it."""
    try:
        return member.open()
    except LinkError as error:
        if staging:
            note_broken_link(staging, path, error)
            return None

        def refuse(_: int, error: LinkError = error) -> NoReturn:
            raise error

        return stream_of(refuse)


def _one_by_one(kept: _Kept) -> Iterator[tuple[str, _Opened]]:
    for paths, piece in kept:
        if isinstance(piece, MemberBatch):
            for path, name, content in zip(paths, piece.names, piece.contents, strict=True):
                yield path, _Opened(name, len(content), io.BytesIO(content))
        else:
            yield paths[0], piece


def stream_members(
    file: Any, filepath_fn: FilepathFn | None, key: str
) -> Generator[StreamedMember, None, None]:
    repeats = Repeats(file.name)
    for place, (path, opened) in enumerate(_one_by_one(_kept(file, filepath_fn, None))):
        name, size, content, _ = opened
        with ExitStack() as stack:
            if type(content) is io.BytesIO:
                repeats.check_whole(name, content.getvalue())
            else:
                content = stack.enter_context(repeats.checking(name, size, content))
            # Nothing is stored, so two members may have one path. Their places tell them apart.
            member = StreamedMember(f"{key}/{place}", path, size, content)
            stack.callback(member._expire)
            yield member


def write_pack(
    file: Any, filepath_fn: FilepathFn | None, staging: Staging, on_batch: OnBatch | None = None
) -> None:
    """`on_batch` is told of members once they are in the pack, if they have to be copied there."""
    if (offset := link_as_pack(file, staging)) is not None:
        try:
            _index_in_place(file, filepath_fn, staging, offset)
            return
        except _SparseMember:
            with writing_to(staging.root):
                for name in (PACK, INDEX):
                    (staging.folder / name).unlink()
    _copy_into_pack(file, filepath_fn, staging, on_batch)


def write_while_growing(
    file: Any, filepath_fn: FilepathFn | None, layout: str, staging: Staging, on_batch: OnBatch
) -> None:
    """Unpack a download that is under way. `file.whole()` waits for it to be verified."""

    def link() -> None:
        if link_as_pack(file.whole(), staging) is None:
            raise ValueError("the tar cannot be linked")

    head = file.head(BLOCK)
    if not (is_plain_tar(head) or codec_of(head)):
        raise ValueError("it cannot be read from its start")  # a zip's index is at its end
    if layout == "files":
        write_files(file, filepath_fn, staging)
    elif is_plain_tar(head):
        _index_in_place(file, filepath_fn, staging, 0, link)
    else:
        _copy_into_pack(file, filepath_fn, staging, on_batch)


def _index_in_place(
    file: Any,
    filepath_fn: FilepathFn | None,
    staging: Staging,
    tar_offset: int,
    link: Callable[[], None] = lambda: None,
) -> None:
    with (
        IndexWriter(staging, file.name) as index,
        progress.meter(f"extract {file.name}", "B") as advance,
        closing(_kept(file, filepath_fn, staging)) as kept,
    ):
        for paths, piece in kept:
            if isinstance(piece, MemberBatch):
                offsets = piece.starts + (tar_offset + piece.chunk_offset)
                index.add(paths, piece.names, offsets.tolist(), piece.sizes.tolist())
                advance(int(piece.sizes.sum()))
                continue
            if (span := piece.span()) is None:
                raise _SparseMember
            index.add(paths, [piece.name], [tar_offset + span[0]], [span[1]])
            advance(span[1])
        link()  # before the index is closed, which compares repeated members in the pack


def _copy_into_pack(
    file: Any, filepath_fn: FilepathFn | None, staging: Staging, on_batch: OnBatch | None = None
) -> None:
    held = bytearray()  # small members that come one by one, as a zip's do

    def flush() -> None:
        advance(pack.write(bytes(held)))
        held.clear()

    def announce(*batch: Any) -> None:
        if on_batch:
            flush()
            on_batch(*batch)

    with (
        IndexWriter(staging, file.name, announce) as index,
        staging.create(PACK) as pack,
        progress.meter(f"extract {file.name}", "B") as advance,
    ):
        for paths, piece in _kept(file, filepath_fn, staging, is_copied=True):
            start = pack.size + len(held)
            if isinstance(piece, MemberBatch):
                flush()
                advance(pack.write(piece.joined()))
                offsets = start + piece.sizes.cumsum() - piece.sizes
                index.add(paths, piece.names, offsets.tolist(), piece.sizes.tolist())
                continue
            while chunk := piece.content.read(_COPY_BYTES):
                if len(held) + len(chunk) < _COPY_BYTES:
                    held += chunk
                else:
                    flush()
                    advance(pack.write(chunk))
                    checkpoint()
            index.add(paths, [piece.name], [start], [pack.size + len(held) - start])
        flush()


def write_files(file: Any, filepath_fn: FilepathFn | None, staging: Staging) -> None:
    files: dict[str, str] = {}  # each path, and the member that took it
    folders: dict[str, str] = {}
    offset = 0
    with writing_to(staging.root):
        room = os.pathconf(staging.folder, "PC_PATH_MAX") - len(bytes(staging.folder / FILES)) - 2
    with (
        IndexWriter(staging, file.name) as index,
        progress.meter(f"extract {file.name}", "B") as advance,
    ):
        kept = _kept(file, filepath_fn, staging, is_copied=True)
        for path, (name, _, content, _) in _one_by_one(kept):
            if not _fits_on_disk(path, room):
                shown = name if len(name) < 300 else f"{name[:60]}...{name[-60:]}"
                raise CachepipeError(
                    f"The member {shown!r} of {file.name} has too long a name for a file, or lies "
                    f"more than {_MOST_FOLDERS} folders deep. Shorten it with filepath_fn, or use "
                    "the default layout."
                )
            if other := files.get(path) or folders.get(path):
                if are_one_name(other, name) and _holds(staging, Path(FILES, path), content):
                    continue
                raise collision(file.name, other, name, path)
            folder = path
            while (folder := posixpath.dirname(folder)) and folder not in folders:
                if folder in files:
                    raise collision(file.name, files[folder], name, folder)
                folders[folder] = name
            files[path] = name
            with staging.create(f"{FILES}/{path}") as target:
                while chunk := content.read(_COPY_BYTES):
                    advance(target.write(chunk))
                    checkpoint()
            index.add([path], [name], [offset], [target.size])
            offset += target.size


def _fits_on_disk(path: str, room: int) -> bool:
    parts = (encoded := os.fsencode(path)).split(b"/")
    return len(encoded) <= room and len(parts) <= _MOST_FOLDERS + 1 and max(map(len, parts)) <= 255


def _holds(staging: Staging, path: Path, content: BinaryIO) -> bool:
    """Whether a file that has been written has exactly this content."""
    with writing_to(staging.root), open(staging.folder / path, "rb") as written:
        while chunk := content.read(_COPY_BYTES):
            if written.read(len(chunk)) != chunk:
                return False
        return not written.read(1)
