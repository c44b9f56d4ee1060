"""Recognizing what lies in an entry's place but is not this cache's to delete.

A damaged entry may be deleted, because its next use builds it again. That is known only of a folder
that holds nothing but files which cachepipe writes, under no record that this release cannot read.
"""

import errno
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from cachepipe.patterns import regex
from cachepipe.store.entry import COMPRESSED, FORMAT_VERSION, RECORD, Kind, record_checksum
from cachepipe.store.staging import CacheWriteError

# What an entry may hold without a record that lists it. Hidden files are the system's, as on NFS.
_OUR_NAME = regex(
    r"""
      (record|dataset|stamps|digests|files|shards-\w+)\.json
    | (members|shards|results-\w+|table|values)\.bin
    | (rows|rows-[0-9a-f-]+|index|names|selection)\.arrow | file | files | rows | notes | lock
    | \.nfs\w+ | \.fuse_hidden\w+ | \.DS_Store | \._.+
    """,
    re.VERBOSE,
)
# A remote names each file by its checksum, and uploads it under a temporary name.
_PUSHED_NAME = regex(r"[0-9a-f]{32}|([0-9a-f]{32}|record\.json)\.[0-9a-f]{12}\.part")
_RECORD_FIELDS = {"format", "kind", "key", "name", "created", "files", "inputs", "meta"}
_FILE_FIELDS = {"size", "checksum"}
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESTALE)


class ForeignEntry(CacheWriteError):
    """An entry cannot be used or removed, and it is not known to be damaged."""


class Foreign(NamedTuple):
    reason: str  # whole sentences, with a next step
    may_move: bool = False  # whether no other reader looks for it there

    def error(self, folder: Path) -> ForeignEntry:
        return ForeignEntry(f"{folder} was left as it is. {self.reason}")


PUSHED = Foreign(
    "It belongs to a remote cache. Give that folder as CACHEPIPE_REMOTE, and another as the root."
)
_LATER = Foreign(
    "Its record is of a form that this release does not know. Upgrade cachepipe, or choose another "
    "CACHEPIPE_ROOT."
)


def why_foreign(folder: Path) -> Foreign | None:
    """Return None if the entry at `folder`, sound or damaged, is ours to delete, or is absent."""
    if os.path.islink(folder) or os.path.isfile(folder):
        return _stray(f"It is a {'link' if os.path.islink(folder) else 'file'}")
    names: list[str] = []
    record = b""
    try:
        names = sorted(os.listdir(folder))
        record = (folder / RECORD).read_bytes()
    except OSError as error:
        if error.errno not in _GONE:
            return Foreign(
                f"It cannot be read: {error.strerror}. Check its permissions and its disk, or "
                "delete it yourself if it is lost."
            )
    if (listed := _names_listed(record)) is None:
        return _LATER
    unknown = [name for name in names if name not in listed and not _OUR_NAME.fullmatch(name)]
    if any(map(_PUSHED_NAME.fullmatch, unknown)):
        return PUSHED
    return _stray(f"It holds {unknown[0]!r}") if unknown else None


def _stray(what: str) -> Foreign:
    reason = f"{what}, which cachepipe did not put there. Move or delete that yourself."
    return Foreign(reason, may_move=True)


def _names_listed(record: bytes) -> set[str] | None:
    """Return the top-level names that a record lists, or None if a later release wrote it."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        body = json.loads(record)
        checksum = body.pop("checksum", None)
        if body["format"] != FORMAT_VERSION:
            # A later format may have another checksum, so rule out only a damaged number.
            is_damaged = checksum == record_checksum(body | {"format": FORMAT_VERSION})
            return set() if is_damaged else None
        if checksum == record_checksum(body):
            is_known = (
                body.keys() == _RECORD_FIELDS
                and body["kind"] in get_args(Kind)
                and all(
                    info.keys() - {COMPRESSED} == _FILE_FIELDS for info in body["files"].values()
                )
            )
            return {name.partition("/")[0] for name in body["files"]} if is_known else None
    return set()
