"""Rows that hold paths of files in a cache, and so are right only while those are there."""

import os

from cachepipe.keys import key_of
from cachepipe.store import Entry, EntryId, Store


def root_digest(store: Store) -> str:
    return key_of(str(store.root))[:8]


def has_lost_paths(entry: Entry, store: Store) -> bool:
    """Whether a dataset's rows hold paths of cached files that `store` does not have."""
    if not (paths := entry.meta.get("holds_paths")):
        return False
    folders = (store.folder(EntryId(*pair)) for pair in paths["entries"])
    return paths["root"] != root_digest(store) or not all(map(os.path.exists, folders))
