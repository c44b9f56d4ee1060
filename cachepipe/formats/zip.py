"""Reading a zip file's members in the order of its directory."""

import functools
import lzma
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.formats.links import LONGEST_CHAIN, dangling, require_inside
from cachepipe.formats.members import Allowance, Single, damaged
from cachepipe.formats.streams import stream_of

_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError)


def starts_like_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_zip(stream: BinaryIO, allowance: Allowance) -> Iterator[Single]:
    archive = allowance.archive
    with ExitStack() as stack:
        if not stream.seekable():  # the directory is at the end
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        with _explained(archive):
            opened = stack.enter_context(zipfile.ZipFile(stream))
        members = opened.infolist()
        # zipfile never inflates a member past its declared size.
        allowance.spend(len(members), sum(info.file_size for info in members))
        if members and all(info.header_offset for info in members):
            # zipfile has found the directory of a zip that was stored in this one.
            raise damaged(archive, "its directory does not start at its first member")
        for info in members:
            name = _name(info)
            if _is_link(info):
                _target(opened, info, archive)
            if not name.endswith("/"):
                size = None if _is_link(info) else info.file_size
                yield Single(name, size, functools.partial(_open, opened, info, allowance))


def _name(info: zipfile.ZipInfo) -> str:
    """Windows PowerShell writes backslashes between folders."""
    return info.filename.replace("\\", "/") if info.create_system == 0 else info.filename


def _is_link(info: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(info.external_attr >> 16)


def _target(opened: zipfile.ZipFile, link: zipfile.ZipInfo, archive: str) -> str:
    with _explained(archive), opened.open(link) as content:
        return require_inside(archive, link.filename, content.read(4096).decode(), relative=True)


def _open(opened: zipfile.ZipFile, info: zipfile.ZipInfo, allowance: Allowance) -> BinaryIO | None:
    archive, name = allowance.archive, info.filename
    for _ in range(LONGEST_CHAIN):
        if not _is_link(info):
            break
        path = _target(opened, info, archive)
        if path not in opened.NameToInfo:
            if path == "." or any(other.startswith(f"{path}/") for other in opened.NameToInfo):
                return None
            raise dangling(archive, name)
        info = opened.getinfo(path)
        allowance.spend(0, info.file_size)
    else:
        raise dangling(archive, name)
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
