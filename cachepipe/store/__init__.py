"""Entries on disk.

An `entry` is written in a `staging` folder, and `store` publishes it by one rename. `locks` keep
builders from doing the same work. `upkeep` lists, verifies and prunes all that is not `foreign`.
"""

from cachepipe import lazy_names
from cachepipe.store.entry import FORMAT_VERSION, DamagedEntry, Entry, EntryId, Kind
from cachepipe.store.staging import FileInfo, StagedFile, Staging
from cachepipe.store.store import Store

__all__ = [
    "FORMAT_VERSION",
    "DamagedEntry",
    "Entry",
    "EntryId",
    "FileInfo",
    "Kind",
    "StagedFile",
    "Staging",
    "Store",
]

lazy_names.provide(globals(), deferred="io_errors")
