"""Builds that an older release made, and the faults of that release which may have touched them."""

from collections.abc import Callable

from cachepipe.store.entry import Entry, EntryId
from cachepipe.version import VERSION

# Gives a dataset's record, or None if it cannot be had.
FindRecord = Callable[[EntryId], Entry | None]

_PARQUET_RACE = "0.2.0"  # its threads could decode each other's bytes


def release_of(dataset: Entry) -> str:
    """Return the version of cachepipe that built a dataset. The first one did not record it."""
    return str(dataset.meta.get("made_by", {}).get("cachepipe", "0.1.0"))


def is_older(dataset: Entry) -> bool:
    return _feature_release(release_of(dataset)) < _feature_release(VERSION)


def doubt_about(dataset: Entry, find: FindRecord, *, needs_parents: bool) -> str | None:
    """Return why a dataset's rows may be wrong, if they may be.

    With `needs_parents`, it is also in doubt if a dataset that it was made from cannot be found.
    """
    if release_of(dataset) != _PARQUET_RACE:
        return None
    fault = f"cachepipe {_PARQUET_RACE}, which could mix up the rows of a Parquet file"
    if _reads_parquet(dataset):
        return f"it was read from Parquet by {fault}"
    seen, pending, is_unknown = {dataset.id}, list(dataset.inputs), False
    while pending:
        if (parent_id := pending.pop()).kind != "datasets" or parent_id in seen:
            continue
        seen.add(parent_id)
        if (parent := find(parent_id)) is None:
            is_unknown = True
        elif _reads_parquet(parent):
            return f"it was made from {parent.name}, and that was read from Parquet by {fault}"
        else:
            pending += parent.inputs
    if is_unknown and needs_parents:
        return f"it was made by {fault}, from a dataset that is gone and may have been Parquet"
    return None


def _reads_parquet(dataset: Entry) -> bool:
    stages = dataset.meta.get("made_by", {}).get("stages", ())
    return any("read_parquet(" in str(stage) for stage in stages)


def _feature_release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2] if part.isdecimal()]
