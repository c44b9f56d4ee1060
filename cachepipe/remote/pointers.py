"""The pointer in a remote cache from a dataset's name to the key of its current build.

It is a reference that only the remote holds. It is written after the rows, so it never leads to a
build that is not there yet. It also lists the keys that it has replaced, as a remote is never
listed and a reader may know only the first digits of one.
"""

from typing import NamedTuple

from cachepipe.keys.address import address_key
from cachepipe.remote.remote import Remote
from cachepipe.store import DamagedEntry, Entry, EntryId, Store
from cachepipe.store.older import recency
from cachepipe.store.store import is_key

_MOST_EARLIER = 1000


class Pointer(NamedTuple):
    key: str
    built: float  # when that build was made, in seconds since the epoch
    earlier: tuple[str, ...]  # newest first


def pointer_id(name: str) -> EntryId:
    return EntryId("references", address_key("pointer", name))


def read_pointer(remote: Remote, store: Store, name: str) -> Pointer | None:
    """Return None if there is none. A fault of the remote is a warning."""
    with remote.forgiving(pointer_id(name)):
        return _pointer_in(remote.read_record(store, pointer_id(name)))
    return None


def require_pointer(remote: Remote, store: Store, name: str, consequence: str) -> Pointer | None:
    """Return None only if there is known to be none, or offline. A fault is an error."""
    with remote.insisting(pointer_id(name), consequence):
        return _pointer_in(remote.read_record(store, pointer_id(name), must_know=True))


def move_pointer(remote: Remote, store: Store, dataset: Entry, *, only_forward: bool) -> bool:
    """Point the dataset's name at it, and return whether that changed anything.

    With `only_forward`, a pointer to a later build, or to a later release's, stays.
    """
    entry_id, key = pointer_id(dataset.name), dataset.id.key
    with remote.writing() as writer:
        record = writer.record(store.folder(entry_id), entry_id)
    try:
        before = _pointer_in(record)
    except DamagedEntry:
        before = None
    if before and (
        before.key == key or (only_forward and _is_later(before, dataset, remote, store))
    ):
        return False
    earlier = [each for each in (before.key, *before.earlier) if each != key] if before else []
    facts = {"dataset": key, "earlier": earlier[:_MOST_EARLIER]}
    pointer = Entry(store.folder(entry_id), entry_id, dataset.name, dataset.created, {}, (), facts)
    return remote.push(pointer, force=True)


def _is_later(pointer: Pointer, dataset: Entry, remote: Remote, store: Store) -> bool:
    current = remote.record(store, EntryId("datasets", pointer.key))
    return recency(current) > recency(dataset) if current else pointer.built > dataset.created


def _pointer_in(record: Entry | None) -> Pointer | None:
    if record is None:
        return None
    key, earlier = record.meta.get("dataset"), record.meta.get("earlier", [])
    if not (isinstance(earlier, list) and all(map(is_key, [key, *earlier]))):
        raise DamagedEntry("it holds something other than keys")
    return Pointer(str(key), record.created, tuple(earlier))
