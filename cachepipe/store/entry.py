"""A published entry: a folder of files that never change, and the record that describes them."""

import errno
import itertools
import json
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xxhash

from cachepipe.errors import FatalError

FORMAT_VERSION = 1
RECORD = "record.json"
# A dataset of more files is opened without looking at them all. Each is checked when it is mapped.
MANY_FILES = 256
# An earlier release refuses a record with this field of a file, and its message quotes the name.
COMPRESSED = "zstd_since_0.3"
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
_MOST_INDENTED = 64  # files and inputs in a record
_LARGE_RECORD_BYTES = 2**20  # past this, msgspec saves more time than its import takes

Kind = Literal[
    "downloads",
    "extractions",
    "manifests",
    "selections",
    "shards",
    "results",
    "datasets",
    "references",
    "streamed",
]


class EntryId(NamedTuple):
    kind: Kind
    key: str

    @property
    def noun(self) -> str:
        return self.kind.removesuffix("s")


class FileInfo(NamedTuple):
    size: int
    checksum: str

    @property
    def stored(self) -> "FileInfo":
        """The bytes that a remote cache holds for this file."""
        return self


_SIZE, _CHECKSUM = operator.itemgetter(0), operator.itemgetter(1)


class CompressedInfo(FileInfo):
    """A file that a remote cache holds compressed. It equals the `FileInfo` of the file itself."""

    _stored: FileInfo

    @classmethod
    def of(cls, info: FileInfo, stored: FileInfo) -> "CompressedInfo":
        made = cls(*info)
        made._stored = stored
        return made

    @property
    def stored(self) -> FileInfo:
        return self._stored


def _listed(info: FileInfo) -> dict[str, Any]:
    facts = {"size": info.size, "checksum": info.checksum}
    return facts if info.stored is info else facts | {COMPRESSED: info.stored._asdict()}


def _infos_of(listed: dict[str, dict[str, Any]]) -> dict[str, FileInfo]:
    """A record may list 100,000 files, so only the compressed ones cost a call."""
    pairs = map(operator.itemgetter(*FileInfo._fields), listed.values())
    infos = dict(zip(listed, map(tuple.__new__, itertools.repeat(FileInfo), pairs), strict=True))
    for name, facts in listed.items():
        if len(facts) != 2:
            infos[name] = _compressed_info(facts)
    return infos


def _compressed_info(facts: dict[str, Any]) -> FileInfo:
    if COMPRESSED not in facts:
        return FileInfo(**facts)  # which names the field that it does not know
    stored = FileInfo(**facts.pop(COMPRESSED))
    if tuple(map(type, stored)) != (int, str):
        raise TypeError("a field is of the wrong type")
    return CompressedInfo.of(FileInfo(**facts), stored)


class DamagedEntry(FatalError):
    """An entry's folder does not hold what its record says."""


class Entry(NamedTuple):
    folder: Path
    id: EntryId
    name: str
    created: float
    files: dict[str, FileInfo]
    inputs: tuple[EntryId, ...]
    meta: dict[str, Any]

    @property
    def size(self) -> int:
        return sum(map(_SIZE, self.files.values()))

    def record(self) -> bytes:
        body = {
            "format": FORMAT_VERSION,
            "kind": self.id.kind,
            "key": self.id.key,
            "name": self.name,
            "created": self.created,
            "files": {name: _listed(info) for name, info in self.files.items()},
            "inputs": [entry_id._asdict() for entry_id in self.inputs],
            "meta": self.meta,
        }
        # `json` indents in Python, which takes ten times as long.
        indent = None if len(self.files) + len(self.inputs) > _MOST_INDENTED else 1
        return json.dumps({**body, "checksum": record_checksum(body)}, indent=indent).encode()

    @classmethod
    def from_record(cls, record: bytes, folder: Path, entry_id: EntryId) -> "Entry":
        try:
            body = _checked_body(record)
            if (body["format"], body["kind"], body["key"]) != (FORMAT_VERSION, *entry_id):
                raise ValueError("it describes another entry")
            files = _infos_of(body["files"])
            if files and not _stays_inside("/".join(files)):
                outside = next(itertools.filterfalse(_stays_inside, files))
                raise ValueError(f"it lists {outside!r}, which is outside the entry")
            inputs = tuple(EntryId(**source) for source in body["inputs"])
            entry = cls(
                folder, entry_id, body["name"], body["created"], files, inputs, body["meta"]
            )
            if not entry._is_well_typed():
                raise ValueError("a field is of the wrong type")
            return entry
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedEntry(f"{RECORD} cannot be used: {error}") from error

    def _is_well_typed(self) -> bool:
        """A record may come from a remote cache, and its checksum shows only accidents."""
        texts = [self.name, *(part for entry_id in self.inputs for part in entry_id)]
        return (
            all(isinstance(text, str) for text in texts)
            and {*map(type, map(_SIZE, self.files.values()))} <= {int}
            and {*map(type, map(_CHECKSUM, self.files.values()))} <= {str}
            and isinstance(self.created, int | float)
            and isinstance(self.meta, dict)
        )

    @classmethod
    def read(cls, folder: Path, entry_id: EntryId) -> "Entry":
        """Read the record, and check that each file is there at its size. No data is read."""
        with _as_damage():
            entry = cls.from_record(record_in(folder), folder, entry_id)
            entry.check_sizes(len(entry.files) // 64 if entry.has_many_files else 1)
        return entry

    @property
    def has_many_files(self) -> bool:
        is_counted = self.id.kind == "datasets" and "part_rows" in self.meta
        return is_counted and len(self.files) > MANY_FILES

    def check_sizes(self, step: int = 1) -> None:
        for name, info in itertools.islice(self.files.items(), 0, None, step):
            if (size := os.stat(f"{self.folder}/{name}").st_size) != info.size:
                raise DamagedEntry(f"{name} has {size:,} bytes, not {info.size:,}")

    def read_checked(self, name: str) -> bytes:
        with _as_damage():
            data = (self.folder / name).read_bytes()
        if xxhash.xxh3_128_hexdigest(data) != self.files[name].checksum:
            raise DamagedEntry(f"{name} does not match its checksum")
        return data

    def check_contents(self, checked: set[object] | None = None) -> None:
        """Read every file through, except the linked archives that `checked` has seen to be sound.

        A tar of a thousand tars is one file in a thousand extractions, and must be read only once.
        """
        for name, info in self.files.items():
            with _as_damage():
                shared = self._shared_archive(name)
                if checked and shared in checked:
                    continue
                found = checksum_of(self.folder / name)
            if found != info.checksum:
                raise DamagedEntry(f"{name} has the checksum {found}, not {info.checksum}")
            if shared and checked is not None:
                checked.add(shared)

    def _shared_archive(self, name: str) -> object:
        """Identify a file that a download and its extractions share. Return None for any other."""
        if self.id.kind not in ("downloads", "extractions"):
            return None
        status = os.stat(self.folder / name)
        identity = (status.st_dev, status.st_ino, status.st_mtime_ns, self.files[name])
        return identity if status.st_nlink > 1 else None


@contextmanager
def _as_damage() -> Iterator[None]:
    """Errors that lie with the reader, such as a lack of permission, are let through."""
    try:
        yield
    except OSError as error:
        name = os.path.basename(error.filename or "a file")
        # A stale handle is how NFS says that another machine removed the file.
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESTALE):
            raise DamagedEntry(f"{name} is missing") from error
        if error.errno in (errno.EIO, errno.ELOOP):
            raise DamagedEntry(f"{name} cannot be read: {error.strerror}") from error
        raise


def checksum_of(path: Path) -> str:
    checksum = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(2**20):
            checksum.update(chunk)
    return checksum.hexdigest()


def record_in(folder: Path) -> bytes:
    """It takes half the time of `Path.read_bytes`, and a command may read every record."""
    with open(f"{folder}/{RECORD}", "rb", buffering=0) as file:
        return file.readall()


def _checked_body(record: bytes) -> Any:
    if len(record) > _LARGE_RECORD_BYTES:
        import msgspec

        # It spells a few values otherwise than `json` does, so only a match proves anything.
        with suppress(msgspec.MsgspecError):
            checksum = (body := msgspec.json.decode(record)).pop("checksum")
            if checksum == xxhash.xxh3_128_hexdigest(msgspec.json.encode(body, order="sorted")):
                return body
    body = json.loads(record)
    if body.pop("checksum") != record_checksum(body):
        raise ValueError("its checksum does not match")
    return body


def record_checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(_CANONICAL.encode(body).encode())


def _stays_inside(name: str) -> bool:
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))
