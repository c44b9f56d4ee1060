"""Recording a batch that failed, and was tried item by item. Each of its items becomes a unit."""

from collections.abc import Callable
from dataclasses import replace

from cachepipe.engine.reuse.known import Hit, Known
from cachepipe.engine.reuse.making import Making, Waiting
from cachepipe.engine.run.bad_items import collector
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import units_of_items


class FailedBatches:
    def __init__(self, making: dict[int, Making], context: BuildContext) -> None:
        """`making` holds the units that the run is working on."""
        self._making, self._context = making, context
        # By batch, and then by item's unit: known results, which serve if the batch fails again.
        self._known_items: dict[int, dict[int, Waiting]] = {}

    def with_known_items(
        self, batch: Block, known: Known, waiting_of: Callable[[list[Hit], Block], Waiting]
    ) -> Block:
        """If an earlier build tried this batch item by item, say which items still need a call."""
        unit = batch.trail.unit(0)
        assert unit is not None
        items = list(map(self._making[unit].item, range(len(batch))))
        placed = {at: item.placed for at, item in enumerate(items) if item.placed}
        if not any(hits := known.look_up([item.key for item in items], placed)):
            return batch
        results = self._known_items[unit] = {}
        for at, own in enumerate(units_of_items(unit, len(batch))):
            if hit := hits[at]:
                single = Block([None], batch.trail.slice(at, at + 1).as_unit(own))
                # The stage has counted the whole batch as its input.
                results[own] = waiting_of([hit], single)._replace(items=0, share=1 / len(batch))
        unknown = tuple(at for at, hit in enumerate(hits) if not hit)
        return replace(batch, trail=batch.trail._replace(unknown=unknown))

    def split(self) -> list[Waiting] | None:
        """Replace the batches that the stage has reported with the units of their items.

        Return the results that are known among those items, or None if no batch was reported.
        """
        split, uses = collector().split, self._context.reads.uses
        if not (failed := split and split.keys() & self._making.keys()):
            return None
        results: list[Waiting] = []
        for unit in failed:
            batch, known = self._making.pop(unit), self._known_items.pop(unit, {})
            read = frozenset(uses.pop(unit)[0] or ())  # which may be why it failed
            for at, own in enumerate(split.pop(unit)):
                if own not in known:
                    self._making[own] = batch.item(at)
                    uses.share(own, read)
            results += known.values()
        return results

    def forget(self, unit: int) -> None:
        """Drop what is known of the items of a unit that has finished whole."""
        self._known_items.pop(unit, None)
