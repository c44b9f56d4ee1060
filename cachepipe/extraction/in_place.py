"""The members of a local folder. They are read where they lie, so no entry is made for them."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from cachepipe.arrow.types import arrow_numbers
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import Extraction, Member, encode_name, encode_names
from cachepipe.formats.archives.names import FilepathFn, collision, place_members
from cachepipe.reads.digests import Stamp, stamp_of
from cachepipe.reads.hooks import declared, note_path_asked
from cachepipe.sources import digests, lfs
from cachepipe.sources.file import file_digest, local_stamps, path_of, read_if_unchanged
from cachepipe.sources.local.folder_source import Folder, files_of
from cachepipe.store import EntryId

_INDEX_BATCH_ROWS = 4096

# A member's name, then its file's path within the folder, stamp and digest. A Git LFS pointer's
# digest is replaced by None.
_Row = tuple[str, str, Stamp, str | None]


class FolderMember(Member):
    """A file in a local folder. It gives the bytes that are in the key, or an error."""

    __slots__ = ()
    _extraction: "FolderExtraction"

    def __cachepipe_key__(self) -> object:
        return (self._extraction.digest, self.name, self._row[3])

    @property
    def _identity(self) -> object:
        """What the key of its own extraction holds. That outlasts an edit to another file."""
        return (self._row[3], self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        alone = self._extraction.holding([self._row])
        return FolderMember, (alone, self.name, 0, self.size)

    @property
    def _row(self) -> _Row:
        return self._extraction.rows[self._offset]

    @property
    def _path(self) -> str:
        return f"{self._extraction.top}/{self._row[1]}"

    @property
    def _digest(self) -> str | None:
        return self._row[3]

    @property
    def _stamp(self) -> Stamp:
        return self._row[2]

    @property
    def path(self) -> Path:
        self.open().close()
        note_path_asked(self._path, is_in_cache=False, folder=self._extraction.top)
        return Path(self._path)

    def read(self) -> bytes:
        _, within, stamp, digest = self._extraction.rows[self._offset]
        if digest and (data := read_if_unchanged(f"{self._extraction.top}/{within}", stamp)):
            return data
        with self._open() as file:
            data = file.read()
            is_as_hashed = stamp_of(file.fileno()) == stamp
        if not is_as_hashed and f"sha256:{hashlib.sha256(data).hexdigest()}" != digest:
            raise self._changed()
        return data

    def open(self) -> BinaryIO:
        file = self._open()
        # A new stamp may come of `touch` or `chmod`, which should not end a training run.
        if stamp_of(file.fileno()) != self._stamp:
            with declared():
                digest = digests.of_file(Path(self._path), digests.DEFAULT_ALGORITHM)
            if digest != self._row[3]:
                file.close()
                raise self._changed()
        return file

    def _open(self) -> BinaryIO:
        if self._row[3] is None:
            raise CachepipeError(f"Cannot read {self._path}: {lfs.explanation(self._path)}.")
        try:
            with declared():
                return open(self._path, "rb")
        except OSError as error:
            raise CachepipeError(
                f"Cannot read {self._path}: {error.strerror}. If it was removed after its folder "
                "was listed, run again."
            ) from error

    def _changed(self) -> CachepipeError:
        return CachepipeError(
            f"{self._path} has changed since its folder was listed. Run again to read the folder "
            "as it is now."
        )


@local_stamps.register
def _own_stamp(member: FolderMember) -> Iterable[tuple[str, Stamp]]:
    return [(member._path, member._stamp)]


class FolderExtraction(Extraction):
    """Its index is in memory, and there a member's offset is its row in `rows`."""

    is_packed = False
    member_type = FolderMember

    def __init__(self, top: str, digest: str, rows: list[_Row]) -> None:
        self.top, self.digest, self.rows = top, digest, rows

    @classmethod
    def of(cls, folder: Folder, filepath_fn: FilepathFn | None) -> "FolderExtraction":
        names, stamps, hashes, pointers = files_of(folder)
        placed = place_members(folder.name, names, filepath_fn)
        rows: list[_Row] = [
            (path, name, stamp, None if name in pointers else digest)
            for path, name, stamp, digest in zip(placed, names, stamps, hashes, strict=True)
            if path
        ]
        takers: dict[str, str] = {}
        for path, name, _, _ in rows if filepath_fn else ():
            if takers.setdefault(path, name) != name:
                raise collision(folder.name, takers[path], name, path)
        return cls(str(path_of(folder)), file_digest(folder), rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderExtraction, (self.top, self.digest, self.rows)

    def holding(self, rows: list[_Row]) -> "FolderExtraction":
        return FolderExtraction(self.top, self.digest, rows)

    def narrowed(self, positions: Any) -> tuple[Extraction, Any]:
        rows = [self.rows[position] for position in positions.tolist()]
        return self.holding(rows), np.arange(len(rows))

    @functools.cached_property
    def names(self) -> list[str]:
        return [row[0] for row in self.rows]

    @functools.cached_property
    def id(self) -> EntryId:  # type: ignore[override]
        """No entry has it. It is in the key of a selection, which depends on the names alone."""
        names = encode_name("\0".join(self.names))
        return EntryId("extractions", xxhash.xxh3_128_hexdigest(names))

    @functools.cached_property
    def index(self) -> list[pa.RecordBatch]:  # type: ignore[override]
        sizes = np.array([row[2][0] for row in self.rows], np.int64)
        columns = [encode_names(self.names), *map(arrow_numbers, (np.arange(len(sizes)), sizes))]
        whole = pa.record_batch(columns, names=["name", "offset", "size"])
        return [whole[start : start + _INDEX_BATCH_ROWS] for start in self.starts[:-1].tolist()]

    @functools.cached_property
    def starts(self) -> Any:  # type: ignore[override]
        return np.array([*range(0, len(self.rows), _INDEX_BATCH_ROWS), len(self.rows)])
