"""Telling what kind of archive a file is, by its content, and reading its members in order."""

import itertools
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.formats.archives.tar import read_tar, starts_like_tar
from cachepipe.formats.archives.tar_headers import BLOCK
from cachepipe.formats.archives.zip import (
    ends_like_zip,
    read_zip,
    starts_like_program,
    starts_like_zip,
)
from cachepipe.formats.compression import Ending, codec_of, inflate
from cachepipe.formats.faults import Damaged, guarded, is_named_like_part, one_part
from cachepipe.formats.members import Allowance, MemberBatch, Single, Size, UnreadBatch
from cachepipe.formats.streams import Cursor, chunks_of, stream_of, temporary_copy
from cachepipe.formats.suffixes import without_suffix

_TAR_NAME = re.compile(r"\.(tar(\.\w+)?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
# Formats that may hold a stored zip, which must not be taken for a zip behind a stub.
_UNREAD_FORMATS = {b"7z\xbc\xaf\x27\x1c": "7z", b"Rar!\x1a\x07": "RAR"}


def is_plain_tar(head: bytes) -> bool:
    return starts_like_tar(head) or head == bytes(BLOCK)


def read_archive(
    open_file: Callable[[], BinaryIO],
    name: str,
    size: Size,
    *,
    is_whole: bool = False,
    in_batches: bool = False,
) -> Generator[MemberBatch | UnreadBatch | Single, None, None]:
    """Yield the files in an archive. Its checksums are known to hold only once this has ended.

    `is_whole` says that the file is known not to be cut, so a tar may lack its end marker.
    `in_batches` is for a caller that reads all that it keeps: a zip's small members come together.
    """
    allowance = Allowance(name, size)
    with open_file() as opened:
        file = guarded(opened, name)
        head = file.read(BLOCK)
        stream = _rewound(file, head)
        # Tar goes first, as it starts with a member's name, which may look like anything.
        is_tar = is_plain_tar(head)
        codec = None if is_tar else codec_of(head)
        if not (is_tar or codec):
            yield from _read_other(stream, head, allowance, in_batches)
            return

        def open_again() -> BinaryIO:
            if is_tar and file.seekable():
                return open_file()
            with open_file() as again:
                return temporary_copy(inflate(again, codec, allowance), name)

        ending = Ending()

        def may_lack_marker() -> bool:
            return (is_whole or ending.is_one_whole_stream) and not is_named_like_part(name)

        with closing(inflate(stream, codec, allowance, ending)) as chunks:
            cursor = Cursor(chunks)
            cursor.fill()
            head = cursor.chunk[:BLOCK]
            # The name settles it only where the content cannot: an empty tar, or a damaged one.
            named_tar = _TAR_NAME.search(name) and not (codec_of(head) or starts_like_zip(head))
            if is_tar or starts_like_tar(head) or named_tar:
                yield from read_tar(cursor, allowance, open_again, may_lack_marker)
            else:
                yield Single(without_suffix(name), None, lambda: stream_of(cursor.take))


def _read_other(
    stream: BinaryIO, head: bytes, allowance: Allowance, in_batches: bool
) -> Iterator[Single | UnreadBatch]:
    """Read a zip, which is known by its end. Refuse anything else."""
    name = allowance.archive
    for magic, kind in _UNREAD_FORMATS.items():
        if head.startswith(magic):
            raise CachepipeError(
                f"{name} is a {kind} archive, which cachepipe does not read. Unpack it with "
                "another tool, such as 7-Zip, and give the folder as the source."
            )
    with ExitStack() as stack:
        if not stream.seekable() and (starts_like_zip(head) or starts_like_program(head)):
            chunks = chunks_of(stream, 2**20)
            stream = guarded(stack.enter_context(temporary_copy(chunks, name)), name)
        if starts_like_zip(head) or (stream.seekable() and ends_like_zip(stream, head, name)):
            yield from read_zip(stream, head, allowance, in_batches=in_batches)
        elif is_named_like_part(name):
            raise one_part(name, "it does not start as an archive does")
        else:
            raise Damaged(
                f"{name} is not an archive: it starts with {head[:24]!r}, and not as tar, zip, "
                "gzip, bzip2, xz or zstd do. If it is a plain file, leave out extract; in TOML, "
                "use a copy that is not named like an archive, with no `members` or `manifest`. "
                "If it is a later part of a split archive, join the parts first, as with `cat`. "
                "If a server sent it in error, `cachepipe warm --refresh` asks again."
            )


def _rewound(file: BinaryIO, head: bytes) -> BinaryIO:
    if file.seekable():
        file.seek(0)
        return file
    return stream_of(Cursor(itertools.chain([head], chunks_of(file, 2**20))).take)
