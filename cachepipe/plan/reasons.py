"""Why a dataset is cold: how it differs from the nearest build of its name."""

import re
from typing import NamedTuple

from cachepipe.errors import CachepipeError
from cachepipe.plan import provenance
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.tolerance import Losses
from cachepipe.plan.variants import MOVED
from cachepipe.reads.digests import PRESENCE, VARIABLE
from cachepipe.store import Entry
from cachepipe.store.older import is_older, release_of
from cachepipe.store.upkeep.name_index import builds_named


class Nearest(NamedTuple):
    entry: Entry
    differences: list[str]


def nearest_build(dataset: BoundDataset) -> Nearest | None:
    """Return the build with the fewest differences, or of those the newest."""
    store, target = dataset.store, dataset.target
    builds = builds_named(store, target.name)
    if not builds or dataset.chain is None:
        return None
    now = provenance.made_by(dataset.chain, target.declared)
    read = list(map(_read_difference, dataset.changed_reads))

    def compared(entry: Entry) -> tuple[int, float, list[str]]:
        if entry.id == dataset.id:
            return -1, 0, ["its files were damaged"]
        try:
            then = entry.meta["made_by"]
            if found := provenance.differences(then, now):
                found += map(_read_difference, provenance.changed_files(then))
            if not (losses := Losses.noted_in(entry.meta)).are_within(target.max_errors):
                found.append(f"it left out {losses}, which is past max_errors={target.max_errors}")
            found = found or read
            if not found and is_older(entry):
                found = [_UPGRADED.format(release_of(entry))]
        except (KeyError, TypeError, ValueError):
            return 10**6, -entry.created, read or [_UNRECORDED]
        return len(found), -entry.created, found or [_UNNAMED]

    (*_, differences), entry = min(((compared(e), e) for e in builds), key=lambda pair: pair[0][:2])
    return Nearest(entry, differences)


def adoption_hint(dataset: BoundDataset, nearest: Nearest | None) -> str | None:
    """Suggest `adopt`, if cachepipe, Python or a library is newer than in the nearest build."""
    if nearest is None or nearest.entry.id == dataset.id or dataset.changed_reads:
        return None
    if not (is_older(nearest.entry) or any(map(_UPGRADE.search, nearest.differences))):
        return None
    return (
        f"If the rows of {dataset.target.name} are the same as in its earlier build, keep them "
        f"with `cachepipe adopt NAME --from {nearest.entry.id.key[:8]}`. NAME is as for warm."
    )


def suggest_adoption(error: CachepipeError, dataset: BoundDataset) -> None:
    """Add the hint to the error of a build that failed, as for want of its downloads."""
    if len(error.args) != 1 or "cachepipe adopt" in str(error):  # a parent's hint comes first
        return
    if hint := adoption_hint(dataset, nearest_build(dataset)):
        error.args = (f"{error}\n{hint}",)


def _read_difference(path: str) -> str:
    if path.endswith(VARIABLE):
        return f"the environment variable {path.removesuffix(VARIABLE)} changed"
    if path == MOVED:
        return "local files have moved, and a function asks for their .path"
    if path.endswith(PRESENCE):
        return f"{path.rstrip('/')}, which a function looks for, has come or gone"
    if path.endswith("/"):
        return f"the names in the folder {path}, which a function lists, changed"
    return f"the file {path}, which a function reads, changed"


_UPGRADE = re.compile(r"^Python was |the library \S+ changed")
_UNRECORDED = "something changed, but the release that made that build did not record how"
_UPGRADED = "cachepipe {} made that build, and this release may give other rows (see the changelog)"
_UNNAMED = "something changed that has no name in the record, such as the order of two helpers"
