"""Entries on disk, and the keys that name them.

An `entry` is written in a `staging` folder, and `store` publishes it by one rename, under a `lock`.
`inventory` lists entries. `upkeep` and `room` verify and prune them, apart from those in `claims`
and those that are `foreign`. `streamed` holds a dataset's files under a cap.

`keys` makes digests: of data with `values`, and of functions with `fingerprint`, which walks their
`bytecode`, stops at `libraries`, and adds what the rules in `extras` find.
"""

from cachepipe.store.entry import FORMAT_VERSION, DamagedEntry, Entry, EntryId, Kind
from cachepipe.store.keys import Function, key_of, versioned
from cachepipe.store.staging import FileInfo, StagedFile, Staging
from cachepipe.store.store import Store

__all__ = [
    "FORMAT_VERSION",
    "DamagedEntry",
    "Entry",
    "EntryId",
    "FileInfo",
    "Function",
    "Kind",
    "StagedFile",
    "Staging",
    "Store",
    "key_of",
    "versioned",
]
