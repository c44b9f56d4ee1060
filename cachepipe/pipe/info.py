"""`Dataset.info`: what a build's record says, in a form for a log or an experiment's notes."""

import copy
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.plan.origins import builds_behind
from cachepipe.plan.provenance import sources_in
from cachepipe.store import Entry, older
from cachepipe.table.checked import CheckedTable
from cachepipe.table.view import View

Info = dict[str, Any]


def info_of_build(build: Entry) -> Info:
    made_by = build.meta.get("made_by")
    return {
        "name": build.name,
        "key": build.id.key,
        "rows": build.meta["rows"],
        "size": build.size,
        "created": datetime.fromtimestamp(build.created, UTC).isoformat(timespec="seconds"),
        "sources": [{"name": n, "digest": d} for n, d in (sources_in(made_by) if made_by else ())],
        "parents": _named(older.parents_of(build)),
        "errors": build.meta.get("errors", {}).get("count", 0),
        "stages": copy.deepcopy(older.stages_of(build)),
    }


def info_of_view(view: View) -> Info:
    """A view has no key, as that of its parent names other rows."""
    if build := build_of(view):
        return info_of_build(build)
    facts: Info = {"name": None, "key": None, "rows": len(view), "size": None, "created": None}
    return facts | {
        "sources": [],
        "parents": _named(builds_behind(view)),
        "errors": 0,
        "stages": [],
    }


def build_of(view: View) -> Entry | None:
    """Return the record of the build whose rows these are, if they are all of them, unchanged."""
    part, *others = view.parts
    table = part.table
    if others or part.steps or not isinstance(table, CheckedTable):
        return None
    is_whole = isinstance(view.index, range) and view.index == range(table.length)
    return table.entry if is_whole and table.identity() == table.key else None


def unfetched_build(cached: CachedDataset) -> Entry | None:
    """Return the record of a build that was chosen by its key, if only the remote has it."""
    from cachepipe.remote import team_cache

    chosen, remote = cached.chosen, team_cache()
    if cached.chain or not (chosen and remote) or chosen.find():
        return None
    return remote.record(chosen.store, chosen.id)


def _named(builds: Iterable[Sequence[Any]]) -> list[Info]:
    return [{"name": name, "key": key} for name, key in builds]
