"""The pointer in a remote cache from a dataset's name to the key of its current build.

It is a reference that only the remote holds. It is written after the rows, so it never leads to a
build that is not there yet. It also lists the keys that it has replaced, as not every remote
can be listed, and a reader may know only the first digits of one.
"""

import shlex
import time
from typing import Literal, NamedTuple

from cachepipe import progress
from cachepipe.keys.address import address_key
from cachepipe.remote.remote import Remote
from cachepipe.store import DamagedEntry, Entry, EntryId, Store
from cachepipe.store.older import recency
from cachepipe.store.store import is_key

_MOST_EARLIER = 1000

# "forward" leaves a pointer to a later build, or to a later release's. "hold" is for a build that
# the user has chosen by its key.
Move = Literal["any", "forward", "hold"]


class Pointer(NamedTuple):
    key: str
    built: float  # when that build was made, in seconds since the epoch
    earlier: tuple[str, ...]  # newest first
    held_since: float | None  # when `push NAME@KEY` chose the build


def pointer_id(name: str) -> EntryId:
    return EntryId("references", address_key("pointer", name))


def read_pointer(remote: Remote, store: Store, name: str) -> Pointer | None:
    """Return None if there is none. A fault of the remote is a warning."""
    with remote.forgiving(pointer_id(name)):
        return _pointer_in(remote.read_record(store, pointer_id(name)))
    return None


def require_pointer(
    remote: Remote, store: Store, name: str, consequence: str, *, may_be_denied: bool = False
) -> Pointer | None:
    """Return None only if there is known to be none, or offline. A fault is an error.

    With `may_be_denied` a 403 means none, as it does from a bucket that may not be listed.
    """
    with remote.insisting(pointer_id(name), consequence):
        return _pointer_in(remote.read_record(store, pointer_id(name), must_know=not may_be_denied))


def move_pointer(remote: Remote, store: Store, dataset: Entry, move: Move) -> bool:
    """Point the dataset's name at it, and return whether that changed anything.

    A pointer that is held does not go forward to a build which was there before the hold.
    """
    entry_id, key = pointer_id(dataset.name), dataset.id.key
    with remote.writing() as writer:
        record = writer.record(store.folder(entry_id), entry_id)
    try:
        before = _pointer_in(record)
    except DamagedEntry:
        before = None
    held_since = time.time() if move == "hold" else None
    if before and move != "hold":
        if before.key == key:
            return False
        if (move == "forward" or before.held_since) and _is_later(before, dataset, remote, store):
            if move == "forward":
                return False
            held_since = before.held_since
        elif before.held_since and (dataset.created < before.held_since or key in before.earlier):
            progress.say(
                f"{dataset.name} stays at {before.key[:8]}, where it is held. To move it, run "
                f"`cachepipe push {shlex.quote(f'{dataset.name}@{key[:8]}')}`."
            )
            return False
    earlier = [each for each in (before.key, *before.earlier) if each != key] if before else []
    facts: dict[str, object] = {"dataset": key, "earlier": earlier[:_MOST_EARLIER]}
    facts |= {"held_since": held_since} if held_since else {}
    pointer = Entry(store.folder(entry_id), entry_id, dataset.name, dataset.created, {}, (), facts)
    remote.push(pointer, force=True)
    return not (before and before.key == key)


def _is_later(pointer: Pointer, dataset: Entry, remote: Remote, store: Store) -> bool:
    current = remote.record(store, EntryId("datasets", pointer.key))
    return recency(current) > recency(dataset) if current else pointer.built > dataset.created


def _pointer_in(record: Entry | None) -> Pointer | None:
    if record is None:
        return None
    key, earlier = record.meta.get("dataset"), record.meta.get("earlier", [])
    if not (isinstance(earlier, list) and all(map(is_key, [key, *earlier]))):
        raise DamagedEntry("it holds something other than keys")
    if not isinstance(held_since := record.meta.get("held_since"), float | None):
        raise DamagedEntry("it is held since something other than a time")
    return Pointer(str(key), record.created, tuple(earlier), held_since)
