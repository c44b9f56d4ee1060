"""Entries on disk: keys, publishing, locks and records."""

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
