"""Reading a zip file's members in the order of its directory."""

import functools
import io
import lzma
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from cachepipe.errors import CachepipeError
from cachepipe.formats.archives.links import Tree, target_of
from cachepipe.formats.archives.zip_methods import open_member
from cachepipe.formats.archives.zip_names import member_names
from cachepipe.formats.faults import damaged, is_named_like_part, one_part, zip_part
from cachepipe.formats.members import Allowance, Single, UnreadBatch
from cachepipe.formats.streams import stream_of

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, OverflowError, ValueError),
)
_MEMBER, _END, _END64_LOCATOR = b"PK\3\4", b"PK\5\6", b"PK\6\7"
# A split zip starts with the first. One that turned out to need a single part may have either.
_SPLIT, _NOT_SPLIT = b"PK\7\x08", b"PK00"
_PROGRAMS = (b"MZ", b"\x7fELF", b"#!", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_END_RECORD = struct.Struct("<4sH10xLH")
_MEMBER_HEADER = struct.Struct("<26xHH")
_LONGEST_FIELD = 2**16
_SMALL_MEMBER_BYTES, _BATCH_BYTES, _BATCH_MEMBERS = 2**16, 2**20, 2**11


class _End(NamedTuple):
    """The record that ends a zip."""

    is_of_split_zip: bool
    is_last: bool  # no byte follows its comment


def starts_like_zip(head: bytes) -> bool:
    return head.startswith((_MEMBER, _END, _SPLIT + _MEMBER, _NOT_SPLIT + _MEMBER))


def starts_like_program(head: bytes) -> bool:
    """Whether this may be the stub of a self-extracting zip."""
    return head.startswith(_PROGRAMS)


def ends_like_zip(stream: BinaryIO, head: bytes, archive: str) -> bool:
    """Whether a file that starts otherwise is a zip behind a stub, or the last part of a zip."""
    if is_named_like_part(archive) or not (end := _end_of(stream)):
        return False
    return end.is_last or starts_like_program(head)  # a program's signature may follow


def _end_of(stream: BinaryIO) -> _End | None:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(max(0, size - _LONGEST_FIELD - 2 * _END_RECORD.size))
    tail = stream.read()
    if (at := tail.rfind(_END, 0, max(0, len(tail) - _END_RECORD.size + len(_END)))) < 0:
        return None
    _, disk, _, comment = _END_RECORD.unpack_from(tail, at)
    if (locator := tail[max(0, at - 20) : at]).startswith(_END64_LOCATOR):
        disk = int.from_bytes(locator[-4:], "little") - 1  # Zip64 counts the parts here
    return _End(disk > 0, at + _END_RECORD.size + comment == len(tail))


def read_zip(
    stream: BinaryIO, head: bytes, allowance: Allowance, *, in_batches: bool
) -> Iterator[Single | UnreadBatch]:
    """`stream` must be seekable, as the directory is at the end."""
    archive = allowance.archive
    end = _end_of(stream)
    if end.is_of_split_zip if end else head.startswith(_SPLIT):
        raise zip_part(archive)
    with _explained(archive):
        opened = zipfile.ZipFile(stream)
    with opened:
        members = opened.infolist()
        # No member is inflated past its declared size.
        allowance.spend(len(members), sum(info.file_size for info in members))
        with _explained(archive):
            _require_own_directory(stream, head, members, archive)
            _require_whole_directory(stream, members, archive)
            names = member_names(members)
        yield from _members(opened, dict(zip(members, names, strict=True)), allowance, in_batches)


def _members(
    opened: zipfile.ZipFile,
    names: dict[zipfile.ZipInfo, str],
    allowance: Allowance,
    in_batches: bool,
) -> Iterator[Single | UnreadBatch]:
    archive = allowance.archive
    links = filter(_is_link, names)
    targets = {info: _target(opened, info, names[info], archive) for info in links}
    tree: Tree[zipfile.ZipInfo] = Tree(archive)
    for info, name in names.items() if targets else ():
        tree.add(name, None if name.endswith("/") else targets.get(info, info))

    def open_link(name: str, target: str) -> BinaryIO | None:
        if (info := tree.follow(name, target)) is None:
            return None
        allowance.spend(0, info.file_size)
        return _open(opened, info, archive)

    batch, size = UnreadBatch([], []), 0
    for info, name in names.items():
        is_small = in_batches and info.file_size < _SMALL_MEMBER_BYTES and info not in targets
        is_full = size >= _BATCH_BYTES or len(batch.names) >= _BATCH_MEMBERS
        if batch.names and (is_full or not is_small):
            yield batch
            batch, size = UnreadBatch([], []), 0
        if info in targets:
            yield Single(name, None, functools.partial(open_link, name, targets[info]))
        elif name.endswith("/"):
            if info.file_size:
                raise damaged(archive, f"the folder {name} has content of its own")
        elif is_small:
            batch.names.append(name)
            batch.readers.append(functools.partial(_read, opened, info, archive))
            size += info.file_size
        else:
            yield Single(name, info.file_size, functools.partial(_open, opened, info, archive))
    if batch.names:
        yield batch


def _require_own_directory(
    stream: BinaryIO, head: bytes, members: list[zipfile.ZipInfo], archive: str
) -> None:
    """In a file that is cut short, zipfile finds the directory of a zip that is stored in it."""
    first = min((info.header_offset for info in members), default=0)
    if first < 0 and not starts_like_zip(head):
        raise one_part(archive, "its directory lists members that lie before its start")
    if starts_like_zip(head):
        is_own = not members or first == head.find(_MEMBER)
    else:
        is_own = bool(members) and not _follows_member_header(stream, first)
    if not is_own:
        raise damaged(archive, "its directory does not start at its first member")


def _follows_member_header(stream: BinaryIO, offset: int) -> bool:
    start = stream.seek(max(0, offset - 2 * _LONGEST_FIELD - _MEMBER_HEADER.size))
    before = stream.read(offset - start)
    starts = (found.start() for found in re.finditer(_MEMBER, before))
    return any(
        at + _MEMBER_HEADER.size + sum(_MEMBER_HEADER.unpack_from(before, at)) == len(before)
        for at in starts
        if at + _MEMBER_HEADER.size <= len(before)
    )


def _require_whole_directory(
    stream: BinaryIO, members: list[zipfile.ZipInfo], archive: str
) -> None:
    # One wrong length in the directory has zipfile drop all later members without a word.
    declared = zipfile._EndRecData(stream)[zipfile._ECD_ENTRIES_TOTAL]  # type: ignore[attr-defined]
    # Writers that know no Zip64 let the count wrap around, or stop at its highest value.
    if (declared - len(members)) % 2**16 and not declared == 0xFFFF < len(members):
        raise damaged(archive, f"its directory lists {len(members):,} of {declared:,} members")


def _is_link(info: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(info.external_attr >> 16)


def _target(opened: zipfile.ZipFile, link: zipfile.ZipInfo, name: str, archive: str) -> str:
    with _open(opened, link, archive) as content:
        target = content.read(4096).decode("utf-8", "surrogateescape")
    return target_of(name, target, relative=True)


def _open(opened: zipfile.ZipFile, info: zipfile.ZipInfo, archive: str) -> BinaryIO:
    with _explained(archive):
        content = open_member(opened, info, archive)

    def pull(most: int) -> bytes:
        with _explained(archive):
            return content.read(most)

    return stream_of(pull)


def _read(opened: zipfile.ZipFile, info: zipfile.ZipInfo, archive: str) -> bytes:
    with _explained(archive):
        # A limit bounds what is inflated, and one past the end has the checksum compared.
        return open_member(opened, info, archive).read(info.file_size + 1)


@contextmanager
def _explained(archive: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # a password, or a method such as PPMd
        raise CachepipeError(
            f"Cannot read the archive {archive}: {error}. Unpack it with another tool, such as "
            "7-Zip, and give the folder as the source."
        ) from error
    except _DAMAGE as error:
        raise damaged(archive, error) from error
