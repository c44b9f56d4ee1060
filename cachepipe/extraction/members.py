"""An archive's members, as `Pipe.extract` gives them."""

import io
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NoReturn

import numpy as np
import pyarrow as pa
import xxhash

from cachepipe.arrow.buffers import numbers_in, pieces
from cachepipe.arrow.files import mapped, read_batches, removed
from cachepipe.arrow.types import arrow_numbers
from cachepipe.errors import CachepipeError
from cachepipe.formats.streams import stream_of, window_on
from cachepipe.reads.hooks import note_path_asked
from cachepipe.sources import lfs
from cachepipe.store import EntryId
from cachepipe.store.io_errors import ExplainedFile
from cachepipe.store.locks.readers import hold_for_reading

PACK = "members.bin"
INDEX = "index.arrow"
FILES = "files"

LARGEST_OPENED_IN_MEMORY = 2**20
_LARGEST_HASHED = 64 * 2**20

_mappings: "weakref.WeakValueDictionary[object, pa.Buffer]" = weakref.WeakValueDictionary()


def decode_name(name: bytes) -> str:
    """Names are stored as bytes, because those in old archives need not be UTF-8."""
    return name.decode("utf-8", "surrogateescape")


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def encode_names(names: list[str]) -> pa.Array:
    text = "".join(names)
    sizes = map(len, names) if text.isascii() else map(len, map(encode_name, names))
    cuts = np.fromiter(itertools.accumulate(sizes, initial=0), np.int32)
    return pieces(encode_name(text), cuts).view(pa.binary())


class Extraction:
    """A cached archive, opened. Its index and pack stay readable if the entry is then pruned."""

    member_type: ClassVar[type["Member"]]
    is_complete: ClassVar[bool] = True  # whether it has all of the archive's members

    def __init__(
        self, folder: Path, entry_id: EntryId, is_packed: bool, pack_size: int | None = None
    ) -> None:
        self.folder, self.id, self.is_packed = folder, entry_id, is_packed
        self._reading = hold_for_reading(folder)
        self.pack = _mapped_pack(folder / PACK) if is_packed else memoryview(b"")
        self.index = read_batches(folder / INDEX)
        for size in {len(self.pack), pack_size or len(self.pack)} if is_packed else ():
            _require_same_pack(folder / PACK, size)
        self.starts = np.array([0, *itertools.accumulate(map(len, self.index))])

    def __reduce__(self) -> tuple[Any, ...]:
        return Extraction, (self.folder, self.id, self.is_packed, len(self.pack))

    def members(self) -> "Members":
        return Members(self, np.arange(self.starts[-1]))

    def only(self, positions: Any) -> "Members":
        return Members(self, positions)

    def contents(self, starts: Any, sizes: Any) -> list[memoryview]:
        """Return some spans of the pack."""
        spans = map(slice, starts.tolist(), (starts + sizes).tolist())
        return list(map(self.pack.__getitem__, spans))

    def narrowed(self, positions: Any) -> tuple["Extraction", Any]:
        """Return what a worker is sent for these members: an extraction, and positions in it."""
        return self, positions


def member_name(folder: Path, position: int) -> str:
    """Look up one name in the index of the extraction at `folder`."""
    names = pa.chunked_array([batch["name"] for batch in read_batches(folder / INDEX)])
    return decode_name(names[position].as_py())


class Member:
    """A file from a cached archive."""

    __slots__ = ("_extraction", "_offset", "name", "size")

    def __init__(self, extraction: Extraction, name: str, offset: int, size: int) -> None:
        self._extraction, self.name, self._offset, self.size = extraction, name, offset, size

    def __repr__(self) -> str:
        return f"<Member {self.name!r}: {self.size:,} bytes>"

    def __cachepipe_key__(self) -> object:
        return (self._extraction.id.key, self.name)

    @property
    def path(self) -> Path:
        if self._extraction.is_packed:
            _no_path(self.name, "packed")
        path = self._extraction.folder / FILES / self.name
        if self.size in lfs.SIZES:
            self.read()  # which refuses a pointer
        note_path_asked(path, is_in_cache=True)
        return path

    def read(self) -> bytes:
        if self._extraction.is_packed:
            data = self._extraction.pack[self._offset : self._offset + self.size].tobytes()
        else:
            with self._open() as file:
                data = file.read()
        return _no_pointer(self.name, data) if self.size in lfs.SIZES else data

    def open(self) -> BinaryIO:
        if self.size in lfs.SIZES and not self._extraction.is_packed:
            self.read()  # which refuses a pointer
        return self._open()

    def _open(self) -> BinaryIO:
        extraction = self._extraction
        try:
            if not extraction.is_packed:
                return io.BufferedReader(ExplainedFile(f"{extraction.folder}/{FILES}/{self.name}"))
            if self.size <= LARGEST_OPENED_IN_MEMORY:
                return io.BytesIO(self.read())
            # Not through the mapping, whose pages would all count as this process's memory.
            pack = ExplainedFile(str(extraction.folder / PACK))
            _require_same_pack(extraction.folder / PACK, len(extraction.pack), pack.fileno())
            return window_on(pack, self._offset, self.size)
        except OSError as error:
            raise removed(extraction.folder, error) from error


Extraction.member_type = Member


class Members:
    """Some of an extraction's members. It is small to hold, and to send to a worker."""

    def __init__(self, extraction: Extraction, positions: Any) -> None:
        self.extraction, self.positions = extraction, positions  # ascending

    def __reduce__(self) -> tuple[Any, ...]:
        return Members, self.extraction.narrowed(self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, cut: slice) -> "Members":
        return Members(self.extraction, self.positions[cut])

    @property
    def is_whole(self) -> bool:
        return self.extraction.is_complete and bool(len(self) == self.extraction.starts[-1])

    @property
    def nbytes(self) -> int:
        return sum(
            int(numbers_in(batch["size"], np.int64)[rows].sum())
            for batch, rows in self._index_rows()
        )

    def __iter__(self) -> Iterator[Member]:
        for batch, rows in self._index_rows():
            offsets, sizes = (
                numbers_in(batch[c], np.int64)[rows].tolist() for c in ("offset", "size")
            )
            joined = decode_name(b"\0".join(_names_at(batch, rows)))  # no name holds a NUL
            decoded = joined.split("\0")
            owner = itertools.repeat(self.extraction)
            yield from map(self.extraction.member_type, owner, decoded, offsets, sizes)

    def names(self) -> Iterator[list[bytes]]:
        """Yield the members' names as they are stored, some thousands at a time."""
        for batch, rows in self._index_rows():
            yield _names_at(batch, rows)

    def _index_rows(self) -> Iterator[tuple[pa.RecordBatch, Any]]:
        starts = self.extraction.starts
        edges = np.searchsorted(self.positions, starts)
        for number in np.flatnonzero(np.diff(edges)).tolist():
            rows = self.positions[edges[number] : edges[number + 1]] - starts[number]
            yield self.extraction.index[number], rows


def contents_of(members: Iterable[Any]) -> list[bytes | memoryview]:
    """Return each member's bytes. Neighbours in a pack are read together, and not copied."""
    found: list[bytes | memoryview] = []
    if isinstance(members, Members) and members.extraction.is_packed:  # no `Member` is made
        for batch, rows in members._index_rows():
            starts, sizes = (numbers_in(batch[name], np.int64)[rows] for name in ("offset", "size"))
            found += members.extraction.contents(starts, sizes)
        return found
    for extraction, some in itertools.groupby(
        members, lambda each: getattr(each, "_extraction", 0)
    ):
        if isinstance(extraction, Extraction) and extraction.is_packed:
            found += extraction.contents(*np.array([(each._offset, each.size) for each in some]).T)
        else:
            found += (member.read() for member in some)
    return found


def _names_at(batch: pa.RecordBatch, rows: Any) -> list[bytes]:
    span = batch["name"][rows[0] : rows[-1] + 1]
    names = span if len(span) == len(rows) else batch["name"].take(arrow_numbers(rows))
    return names.to_pylist()  # type: ignore[no-any-return]


class StreamedMember:
    """A file from an archive that is not stored. It can be read once, before the next is drawn."""

    def __init__(self, key: str, name: str, size: int | None, content: BinaryIO) -> None:
        self.name, self.size = name, size  # a lone compressed file does not say its size
        self._key = key
        self._content: BinaryIO | None = content
        self._has_passed = False
        # Members share the archive's position. So a read in another thread must end before the
        # next member is drawn.
        self._reading = threading.RLock()

    def __repr__(self) -> str:
        return f"<Member {self.name!r}, streamed>"

    def __cachepipe_key__(self) -> object:
        return (self._key, self.name)

    @property
    def path(self) -> Path:
        _no_path(self.name, "stream")

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def open(self) -> BinaryIO:
        if self.size is None or self.size not in lfs.SIZES:
            return self._open()
        return io.BytesIO(_no_pointer(self.name, self._unchecked()))

    def _unchecked(self) -> bytes:
        """Read it for a copy. A pointer is refused only when the program reads that."""
        with self._open() as file:
            return file.read()

    def _open(self) -> BinaryIO:
        with self._reading:
            content, self._content = self._content, None
        if content is None or self._has_passed:
            self._too_late()

        def pull(most: int) -> bytes:
            with self._reading:
                return self._too_late() if self._has_passed else content.read(most)

        return stream_of(pull)

    def _expire(self) -> None:
        with self._reading:
            self._has_passed = True

    def _in_memory(self) -> "StreamedMember":
        return _HeldMember(self._key, self.name, self._unchecked())

    def _too_late(self) -> NoReturn:
        raise CachepipeError(
            f'{self.name} can no longer be read: with layout="stream", members are read in order, '
            "and once. Read each before drawing the next, or use the default layout."
        )


class _HeldMember(StreamedMember):
    """A streamed member that was read into memory, so it can be read any number of times."""

    def __init__(self, key: str, name: str, data: bytes) -> None:
        self._key, self.name, self.size, self._data = key, name, len(data), data

    def _open(self) -> BinaryIO:
        return io.BytesIO(self._data)


def lasting(item: Any) -> Any:
    """Return the item, read into memory if it is a streamed member, which would soon expire."""
    return item._in_memory() if isinstance(item, StreamedMember) else item


def in_memory(member: Member) -> StreamedMember:
    """Return a packed member in a form that needs no cache."""
    extraction, start = member._extraction, member._offset
    data = bytes(extraction.pack[start : start + member.size])
    return _HeldMember(extraction.id.key, member.name, data)


def content_digest(member: Member | StreamedMember) -> object:
    """Identify a member by its own bytes, so that it outlasts a change to its neighbours."""
    if digest := getattr(member, "_digest", None):
        return digest
    is_at_hand = isinstance(member, Member | _HeldMember)
    if is_at_hand and (member.size or 0) <= _LARGEST_HASHED:
        return xxhash.xxh3_128_digest(member.read())
    return member.__cachepipe_key__()


def location_of(member: Member | StreamedMember) -> str:
    """Return the folder of a member's extraction, which any path that it gives begins with."""
    has_paths = isinstance(member, Member) and not member._extraction.is_packed
    return str(member._extraction.folder) if has_paths else ""  # type: ignore[union-attr]


def _no_pointer(name: str, data: bytes) -> bytes:
    """An archive of a Git repository, as a forge makes one, has pointers for its large files."""
    if b"oid sha256:" in data and lfs.is_pointer(data):
        raise CachepipeError(
            f"The member {name} is a Git LFS pointer, not the file that it points to. Clone the "
            "repository, run `git lfs pull` and give its folder, or use the file's own download "
            "link. If the file is not needed, filter it out by its name."
        )
    return data


def _no_path(name: str, layout: str) -> NoReturn:
    raise CachepipeError(
        f'{name} has no path of its own with layout="{layout}". '
        'Use .read() or .open(), or extract with layout="files".'
    )


def _mapped_pack(path: Path) -> memoryview:
    """Map a pack once under all its names.

    Each of ImageNet's thousand inner tars has the whole outer tar as its pack. A mapping for each
    would not fit in a process's address space.
    """
    identity = _identity(path)
    if (buffer := _mappings.get(identity)) is None:
        buffer = mapped(path)
        if _identity(path) == identity:
            _mappings[identity] = buffer
    return memoryview(buffer)


def _identity(path: Path) -> object:
    status = _status(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _require_same_pack(path: Path, size: int, descriptor: int | None = None) -> None:
    """Refuse a pack that is not the one from which offsets were taken.

    An entry that is pruned and made again may turn from a copy of the members into a link to their
    tar, or back. Its offsets change then, and so does its size.
    """
    if _status(path, descriptor).st_size != size:
        raise removed(path.parent, OSError("it was made again in another form"))


def _status(path: Path, descriptor: int | None = None) -> os.stat_result:
    try:
        return os.stat(path if descriptor is None else descriptor)
    except OSError as error:
        raise removed(path.parent, error) from error
