"""What is said when a dataset is used: how it came, and warnings that its rows may be stale."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from cachepipe.errors import CachepipeError, warn
from cachepipe.log import Stopwatch, log
from cachepipe.plan import program_state
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.cached_paths import has_lost_paths, root_digest
from cachepipe.plan.policy import Status
from cachepipe.plan.tolerance import Losses
from cachepipe.store import Entry
from cachepipe.store.older import FindRecord, doubt_about

Made = dict[Path, tuple[Status, float]]  # by each dataset's folder, how it came and in what time
_tallies: ContextVar[tuple[Made, ...]] = ContextVar("tallies", default=())


@contextmanager
def tallying() -> Iterator[Made]:
    """Yield the datasets that get built or fetched within this block, whoever asks for them."""
    made: Made = {}
    token = _tallies.set((*_tallies.get(), made))
    try:
        yield made
    finally:
        _tallies.reset(token)


def tally(dataset: BoundDataset, entry: Entry, status: Status, watch: Stopwatch) -> None:
    if status == "hit":
        log.info("hit: dataset %s, key %s, in %s", dataset.target.name, entry.id.key, watch)
        return
    for made in _tallies.get():
        made[entry.folder] = (status, watch.seconds)


def log_miss(dataset: BoundDataset, watch: Stopwatch) -> None:
    if log.isEnabledFor(logging.INFO):
        from cachepipe.plan.reasons import nearest_build

        nearest = nearest_build(dataset)
        reason = "; ".join(nearest.differences) if nearest else "no build has that name"
        log.info("miss: dataset %s, after %s: %s", dataset.target.name, watch, reason)


def log_losses(dataset: BoundDataset, entry: Entry) -> None:
    if "errors" in entry.meta:
        import multiprocessing

        # A loader's worker reopens the build that its parent has spoken of.
        if dataset.chain or multiprocessing.parent_process() is None:
            advice = "Its .errors lists them, and warm(..., retry=True) tries them again."
            log.warning("%s leaves out %s. %s", entry.name, Losses.noted_in(entry.meta), advice)


def on_hit(dataset: BoundDataset, entry: Entry) -> None:
    log_losses(dataset, entry)
    program_state.restore(dataset, entry)
    for message in entry.meta.get("warnings", ()):
        warn(str(message))
    warn_if_doubted(entry, dataset.store.find, needs_parents=False)
    if has_lost_paths(entry, dataset.input_store):  # it was opened with no pipe to build it from
        remedy = "Run the program that makes it here, or store bytes in place of paths."
        if entry.meta["holds_paths"]["root"] == root_digest(dataset.input_store):
            raise CachepipeError(
                f"The rows of {entry.name} hold paths of cached files that are gone. {remedy}"
            )
        warn(f"The rows of {entry.name} hold paths of files in another cache. {remedy}")


def warn_if_doubted(entry: Entry, find: FindRecord, *, needs_parents: bool) -> None:
    """No program's key leads to such a build, but its own key, a pointer or a pickle does."""
    if doubt := doubt_about(entry, find, needs_parents=needs_parents):
        warn(
            f"The build {entry.id.key[:8]} of {entry.name} may be wrong: {doubt}. Run the program "
            "that made it, which builds it again, and push that if it is shared."
        )
