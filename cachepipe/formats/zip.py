"""Reading a zip file's members in the order of its directory."""

import functools
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.formats.links import Tree, require_inside
from cachepipe.formats.members import Allowance, Single, damaged
from cachepipe.formats.streams import stream_of, temporary_copy

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, OverflowError, ValueError),
)
_MADE_ON_DOS, _MADE_ON_UNIX = 0, 3
_NAME_IS_UTF8 = 0x800


def starts_like_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_zip(stream: BinaryIO, allowance: Allowance) -> Iterator[Single]:
    archive = allowance.archive
    with ExitStack() as stack:
        if not stream.seekable():  # the directory is at the end
            chunks = iter(functools.partial(stream.read, 2**20), b"")
            stream = stack.enter_context(temporary_copy(chunks, archive))
        with _explained(archive):
            opened = stack.enter_context(zipfile.ZipFile(stream))
        members = opened.infolist()
        # zipfile never inflates a member past its declared size.
        allowance.spend(len(members), sum(info.file_size for info in members))
        _require_whole_directory(stream, members, archive)
        targets = {info: _target(opened, info, archive) for info in members if _is_link(info)}
        tree: Tree[zipfile.ZipInfo] = Tree(archive)
        for info in members if targets else ():
            name = _name(info)
            tree.add(name, None if name.endswith("/") else targets.get(info, info))

        def open_link(name: str, target: str) -> BinaryIO | None:
            if (info := tree.follow(name, target)) is None:
                return None
            allowance.spend(0, info.file_size)
            return _open(opened, info, archive)

        for info in members:
            name = _name(info)
            if info in targets:
                yield Single(name, None, functools.partial(open_link, name, targets[info]))
            elif not name.endswith("/"):
                yield Single(name, info.file_size, functools.partial(_open, opened, info, archive))
            elif info.file_size:
                raise damaged(archive, f"the folder {name} has content of its own")


def _require_whole_directory(
    stream: BinaryIO, members: list[zipfile.ZipInfo], archive: str
) -> None:
    if members and all(info.header_offset for info in members):
        # zipfile has found the directory of a zip that was stored in this one.
        raise damaged(archive, "its directory does not start at its first member")
    # One wrong length in the directory has zipfile drop all later members without a word.
    declared = zipfile._EndRecData(stream)[zipfile._ECD_ENTRIES_TOTAL]  # type: ignore[attr-defined]
    # Writers that know no Zip64 let the count wrap around, or stop at its highest value.
    if (declared - len(members)) % 2**16 and not declared == 0xFFFF < len(members):
        raise damaged(archive, f"its directory lists {len(members):,} of {declared:,} members")


def _name(info: zipfile.ZipInfo) -> str:
    if info.create_system == _MADE_ON_DOS:  # PowerShell writes backslashes between folders
        return info.filename.replace("\\", "/")
    if info.create_system == _MADE_ON_UNIX and not info.flag_bits & _NAME_IS_UTF8:
        # macOS and Info-ZIP store a name's own bytes, which zipfile has taken for code page 437.
        return info.orig_filename.encode("cp437").decode("utf-8", "surrogateescape")
    return info.filename


def _is_link(info: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(info.external_attr >> 16)


def _target(opened: zipfile.ZipFile, link: zipfile.ZipInfo, archive: str) -> str:
    with _explained(archive), opened.open(link) as content:
        target = content.read(4096).decode("utf-8", "surrogateescape")
    return require_inside(archive, _name(link), target, relative=True)


def _open(opened: zipfile.ZipFile, info: zipfile.ZipInfo, archive: str) -> BinaryIO:
    with _explained(archive):
        content = opened.open(info)

    def pull(most: int) -> bytes:
        with _explained(archive):
            return content.read(most)

    return stream_of(pull)


@contextmanager
def _explained(archive: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # a password, or a method such as Deflate64
        raise CachepipeError(
            f"Cannot read the archive {archive}: {error}. Unpack it with another tool, and use "
            "the files, or repack them as a plain zip or tar."
        ) from error
    except _DAMAGE as error:
        raise damaged(archive, error) from error
