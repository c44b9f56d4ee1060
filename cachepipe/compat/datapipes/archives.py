"""Pipes from `(name, stream)` of an archive or a compressed file to what it holds."""

import enum
import io
import os
import sys
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.utils.common import StreamWrapper

from cachepipe.compat.datapipes.base import DataPipe, method, shown
from cachepipe.compat.datapipes.streams import Replayed, Spooled, buffered
from cachepipe.compat.old_errors import UnknownCompression, damage_as_in
from cachepipe.errors import CachepipeError
from cachepipe.formats.archives.names import place_members
from cachepipe.formats.archives.reader import read_archive
from cachepipe.formats.compression import inflate
from cachepipe.formats.faults import Damaged, damaged
from cachepipe.formats.members import Allowance, MemberBatch, UnreadBatch
from cachepipe.formats.streams import Cursor, stream_of
from cachepipe.formats.suffixes import without_suffix

Named = tuple[str, StreamWrapper]


def _binary_files(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for item in items:
        if not (isinstance(item, tuple) and len(item) == 2):
            raise TypeError(
                f"Expected (name, binary stream), but got a {type(item).__name__}. "
                'Open paths first, with open_files(mode="b").'
            )
        name, stream = item
        inner = getattr(stream, "file_obj", stream)
        if isinstance(inner, tarfile.TarFile | zipfile.ZipFile):  # from decompress
            stream = stream.parent_stream
            stream.seek(0)
        elif isinstance(inner, io.TextIOBase) or not hasattr(inner, "read"):
            raise TypeError(
                f'{shown(name)} came as a {type(inner).__name__}. Open it with mode="b".'
            )
        yield os.fspath(name), stream


def _packed_size(stream: Any) -> int:
    """Return what limits a file's expansion, where that can be had without reading it."""
    inner = getattr(stream, "file_obj", stream)
    raw = getattr(inner, "raw", None)
    if isinstance(raw, Spooled):
        return raw.draw()
    if isinstance(raw, Replayed) or not _can_seek(inner):
        return sys.maxsize
    size: int = inner.seek(0, io.SEEK_END)
    inner.seek(0)
    return size


def _can_seek(stream: Any) -> bool:
    return hasattr(stream, "seekable") and bool(stream.seekable())


def _with_old_errors(member: BinaryIO, format: str) -> BinaryIO:
    def pull(most: int) -> bytes:
        with damage_as_in(format):
            return member.read(most)

    return stream_of(pull)


def _members(archive: str, stream: Any, format: str) -> Iterator[Named]:
    label = shown(archive)
    not_yet_read = [stream]

    def open_file() -> Any:
        # A sparse member takes a second pass, while the first is under way.
        if not_yet_read:
            return nullcontext(not_yet_read.pop())
        if not os.path.isfile(archive):
            raise CachepipeError(f"{label} has a sparse member. Save the archive to disk first.")
        return open(archive, "rb")

    def named(member: str, content: BinaryIO) -> Named:
        path = os.path.normpath(os.path.join(archive, member))
        return path, StreamWrapper(content, name=path)

    # Not closed on an early stop: the member last given keeps it for as long as it needs it.
    found = read_archive(open_file, label, _packed_size(stream))
    for piece in found:
        assert not isinstance(piece, UnreadBatch)
        if isinstance(piece, MemberBatch):
            names = place_members(label, piece.names, None)
            for name, content in zip(names, piece.contents, strict=True):
                if name:
                    yield named(name, io.BytesIO(content))
        elif piece.size is None:  # a link, which torchdata passed over too, or no member at all
            if piece.name == without_suffix(label):
                raise Damaged(f"{label} is one compressed file. Read it with decompress.")
        elif (name := place_members(label, [piece.name], None)[0]) and (opened := piece.open()):
            spooled = Spooled(_with_old_errors(opened, format), keep_alive=found)
            item = named(name, buffered(spooled))
            yield item
            spooled.detach_source()


def _inflated(name: str, stream: Any, codec: str) -> BinaryIO:
    size = _packed_size(stream)

    def chunks() -> Iterator[bytes]:
        with damage_as_in(codec):
            yield from inflate(stream, codec, Allowance(shown(name), size))

    def from_start() -> BinaryIO:
        if _can_seek(stream):
            stream.seek(0)
        return stream_of(Cursor(chunks()).take)

    return buffered(Replayed(from_start)) if _can_seek(stream) else from_start()


class _Loader(IterDataPipe[Named]):
    _format = "tar"

    def __init__(self, datapipe: Iterable[Any], length: int = -1) -> None:
        self.datapipe, self.length = datapipe, length

    def _contents(self, name: str, stream: Any) -> Iterator[Named]:
        with damage_as_in(self._format):
            yield from _members(name, stream, self._format)

    def __iter__(self) -> Iterator[Named]:
        for name, stream in _binary_files(self.datapipe):
            yield from self._contents(name, stream)

    def __len__(self) -> int:
        if self.length == -1:
            raise TypeError(f"A {type(self).__name__} has no length unless length= gives it.")
        return self.length


@method("load_from_tar")
class TarArchiveLoader(_Loader):
    """Give `(archive/member, stream)` for each file in each tar.

    Args:
        datapipe: Pairs of a name and an open file.
        mode: Ignored, as the content shows the compression.
        length: What `len` returns. With -1 the pipe has no length.

    Example:
        >>> import pathlib, shutil
        >>> from cachepipe.compat.datapipes import FileOpener
        >>> pathlib.Path("news").mkdir()
        >>> _ = pathlib.Path("news/a.txt").write_text("rain")
        >>> files = FileOpener([shutil.make_archive("news", "gztar", "news")], mode="b")
        >>> [stream.read() for _, stream in files.load_from_tar()]
        [b'rain']
    """

    def __init__(self, datapipe: Iterable[Any], mode: str = "r:*", length: int = -1) -> None:
        super().__init__(datapipe, length)


@method("load_from_zip")
class ZipArchiveLoader(_Loader):
    """Give `(archive/member, stream)` for each file in each zip.

    Args:
        datapipe: Pairs of a name and an open file.
        length: What `len` returns. With -1 the pipe has no length.

    Example:
        >>> import pathlib, shutil
        >>> from cachepipe.compat.datapipes import FileOpener
        >>> pathlib.Path("news").mkdir()
        >>> _ = pathlib.Path("news/a.txt").write_text("rain")
        >>> files = FileOpener([shutil.make_archive("news", "zip", "news")], mode="b")
        >>> [stream.read() for _, stream in files.load_from_zip()]
        [b'rain']
    """

    _format = "zip"


@method("load_from_xz")
class XzFileLoader(_Loader):
    """Give `(name without .xz, stream)`.

    Args:
        datapipe: Pairs of a name and an open file.
        length: What `len` returns. With -1 the pipe has no length.

    Example:
        >>> import lzma, io
        >>> files = [("a.xz", io.BytesIO(lzma.compress(b"rain")))]
        >>> [(name, stream.read()) for name, stream in XzFileLoader(files)]
        [('a', b'rain')]
    """

    def _contents(self, name: str, stream: Any) -> Iterator[Named]:
        yield name.removesuffix(".xz"), StreamWrapper(_inflated(name, stream, "xz"), name=name)


@method("load_from_bz2")
class Bz2FileLoader(_Loader):
    """Give `(name without .bz2, stream)`.

    Args:
        datapipe: Pairs of a name and an open file.
        length: What `len` returns. With -1 the pipe has no length.

    Example:
        >>> import bz2, io
        >>> files = [("a.bz2", io.BytesIO(bz2.compress(b"rain")))]
        >>> [(name, stream.read()) for name, stream in Bz2FileLoader(files)]
        [('a', b'rain')]
    """

    def _contents(self, name: str, stream: Any) -> Iterator[Named]:
        yield name.removesuffix(".bz2"), StreamWrapper(_inflated(name, stream, "bzip2"), name=name)


class CompressionType(enum.Enum):
    GZIP = "gzip"
    LZMA = "lzma"
    TAR = "tar"
    ZIP = "zip"
    BZIP2 = "bz2"


_CODECS = {"gzip": "gzip", "lzma": "xz", "bz2": "bzip2"}
_TYPES_BY_ENDING = {
    (".tar", ".tar.gz", ".tar.xz"): "tar",
    (".zip",): "zip",
    (".gz",): "gzip",
    (".xz",): "lzma",
    (".bz2",): "bz2",
}


@method("decompress")
class Decompressor(IterDataPipe[Named]):
    """Give `(name, stream)`, or for an archive `(name, TarFile or ZipFile)`.

    Args:
        source_datapipe: Pairs of a name and an open file.
        file_type: "gzip", "lzma", "bz2", "tar" or "zip". By default the name's suffix decides.

    Example:
        >>> import gzip, io
        >>> files = [("a.gz", io.BytesIO(gzip.compress(b"rain")))]
        >>> [(name, stream.read()) for name, stream in Decompressor(files)]
        [('a.gz', b'rain')]
    """

    types = CompressionType

    def __init__(
        self, source_datapipe: DataPipe, file_type: str | CompressionType | None = None
    ) -> None:
        self.source_datapipe = source_datapipe
        if isinstance(file_type, str):
            file_type = CompressionType(file_type.lower())
        self.file_type = file_type

    def __iter__(self) -> Iterator[Named]:
        for name, stream in _binary_files(self.source_datapipe):
            kind = self.file_type.value if self.file_type else _type_by_name(name)
            if kind in _CODECS:
                yield name, StreamWrapper(_inflated(name, stream, _CODECS[kind]), name=name)
                continue
            parent = stream if isinstance(stream, StreamWrapper) else StreamWrapper(stream)
            file: Any = parent
            try:
                opened = tarfile.open(fileobj=file) if kind == "tar" else zipfile.ZipFile(file)  # noqa: SIM115
            except (tarfile.TarError, zipfile.BadZipFile) as error:
                with damage_as_in(kind):
                    raise damaged(shown(name), error) from error
            yield name, StreamWrapper(opened, parent, name=name)


def _type_by_name(name: str) -> str:
    for endings, kind in _TYPES_BY_ENDING.items():
        if name.endswith(endings):
            return kind
    kinds = ", ".join(_TYPES_BY_ENDING.values())
    raise UnknownCompression(
        f"The name {shown(name)} tells no compression. Set file_type= to one of {kinds}."
    )


@method("extract")
class Extractor(Decompressor):
    """Another name for `Decompressor`.

    Args:
        source_datapipe: Pairs of a name and an open file.
        file_type: As for `Decompressor`.
    """
