"""Sharing a finished dataset, with what another machine needs to work out its key."""

from collections.abc import Sequence
from pathlib import Path

from cachepipe.reads.record import MOST_BUILDS
from cachepipe.remote.layout import with_layout
from cachepipe.remote.pointers import Move, move_pointer
from cachepipe.remote.remote import Remote
from cachepipe.store import Entry, EntryId, Store
from cachepipe.threads import map_in_threads

_RECORDS_AT_ONCE = 16


def push_dataset(
    store: Store,
    dataset: Entry,
    remote: Remote,
    *,
    force: bool = False,
    move: Move = "any",
    found_by: Sequence[EntryId] = (),
    roots: Sequence[Path] = (),
) -> bool:
    """Upload a dataset and point its name at it. Return whether anything had to be uploaded.

    Args:
        move: Which way the name's pointer may go.
        found_by: The entries by which its code finds its key now. They differ from those that it
            was built from if, say, a file has moved to another URL.
        roots: The other caches that its pipe, or what that captures, keeps references in.
    """
    uploaded = remote.push(with_layout(dataset), force=force)
    led = lead_to(store, dataset, remote, found_by, roots, force=force, move=move)
    return uploaded or led


def lead_to(
    store: Store,
    dataset: Entry,
    remote: Remote,
    found_by: Sequence[EntryId],
    roots: Sequence[Path],
    *,
    force: bool = False,
    move: Move = "any",
) -> bool:
    """Push a dataset's references, and then its pointer. Return whether anything changed.

    The rows must be there already, so that no reader is led to a key that the remote lacks.
    """
    stores = {each.root: each for each in (store, *map(Store, roots))}.values()
    dataset = dataset._replace(inputs=tuple(dict.fromkeys([*dataset.inputs, *found_by])))
    wanted = (each for each in dataset.inputs if each.kind == "references")
    references = (next(filter(None, (s.find(each) for s in stores)), None) for each in wanted)
    # One with a stamp is of a local file, and means nothing on another machine.
    portable = [entry for entry in references if entry and "stamp" not in entry.meta]
    portable = [_with_shared_builds(store, entry, dataset, remote) for entry in portable]
    pushed = list(map_in_threads(lambda e: remote.push(e, force=force), portable, _RECORDS_AT_ONCE))
    has_moved = move_pointer(remote, store, dataset, move)
    return any([*pushed, has_moved])


def _with_shared_builds(store: Store, reference: Entry, dataset: Entry, remote: Remote) -> Entry:
    """In a list of builds that read files, keep those that the remote lists, and add this one."""
    if "builds" not in reference.meta:
        return reference
    keys = {dataset.id.key, *(entry_id.key for entry_id in dataset.inputs)}
    ours = [build for build in reference.meta["builds"] if build["key"] in keys]
    there = remote.record(store, reference.id)
    theirs = there.meta.get("builds", []) if there else []
    new = [build for build in ours if build not in theirs]
    return reference._replace(meta={"builds": [*new, *theirs][:MOST_BUILDS]})
