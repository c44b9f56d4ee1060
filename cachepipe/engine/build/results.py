"""Giving a build the results of earlier ones. A pipe with nothing to reuse imports no more."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from cachepipe.keys import key_of
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.nodes import Chain
from cachepipe.store import EntryId

if TYPE_CHECKING:
    from cachepipe.engine.reuse.passes import Pass
    from cachepipe.engine.reuse.shelf import Shelf
    from cachepipe.remote import Remote

_FREE_ITEMS_WITH_MAX_ERRORS = 20_000  # so that a retry runs only the failed ones, however cheap


def shelf_of(
    dataset: BoundDataset,
    chain: Chain,
    homes: Callable[[], Iterable[str]] = lambda: [""],
    remote: "Remote | None" = None,
    pushed_index: EntryId | None = None,
) -> "Shelf | None":
    if not any(stage.starts_a_run for each in chain.chains() for stage in each.stages):
        return None
    from cachepipe.engine.reuse.shelf import Shelf

    # Results may be pushed, so they hold only a digest of where the program is.
    name, folder = dataset.target.name, key_of(dataset.variants and dataset.variants.home)[:16]
    free = _FREE_ITEMS_WITH_MAX_ERRORS if dataset.target.max_errors else 0
    return Shelf.of(name, dataset.store, folder, free, homes(), remote, pushed_index)


def whole_pass(dataset: BoundDataset, chain: Chain, has_inherited: bool) -> "Pass | None":
    """Return the one pass of a dataset that has no shards."""
    if (shelf := shelf_of(dataset, chain)) is None:
        return None
    from cachepipe.engine.reuse.passes import Pass

    takes_bad = bool(dataset.target.max_errors) and not dataset.retries
    made = Pass(shelf, chain, lambda: dataset.plain_id.key, takes_bad)
    has_neighbours = bool(chain.origin.inputs and chain.serial_stages())
    made.may_have_changed = has_neighbours or bool(chain.parents())
    made.has_changes = has_neighbours or has_inherited
    return made
