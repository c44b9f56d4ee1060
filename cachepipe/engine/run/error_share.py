"""What share of a build's items has failed, at its end and as far as can be told before.

Each stage's failures count against the items that it was given, and the shares compound. So one
dead URL of ten is a tenth, however many rows the others hold, and a filter changes nothing.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from cachepipe.engine.run.bad_items import BadItem, BadItems, collecting, leave_out
from cachepipe.engine.run.estimates import PassProgress
from cachepipe.engine.run.item_locations import OneFile, Trail
from cachepipe.engine.run.tally import Tally
from cachepipe.plan.nodes import Chain, Node, Stage, Tolerance
from cachepipe.sources import Wanted

# Where the number of items is only estimated, a build is given up with this much to spare.
_LEAST_FAILED_FOR_AN_ESTIMATE = 1000
_MARGIN = 2

Spot = tuple[int, bool]  # a node's number, and whether the items are parts of its inputs


def share_of(items: Iterable[BadItem], chain: Chain, meta: Mapping[str, Any]) -> float:
    """Return the share for a finished build, whose record has counted each stage's rows."""
    failed, all_origins = _by_spot(items), (each.origin for each in chain.chains())
    origins = {each.tolerance.number: each for each in all_origins if each.tolerance}

    def total(number: int, is_part: bool) -> int:
        counts = meta["stages"][number]
        if number < 0 or counts["rows_in"] is None:
            return int(meta["rows"] + failed[number, is_part])
        if is_part:
            return int(counts["rows_out"] + failed[number, is_part])
        # An origin's count of rows in leaves out those that failed in it.
        inputs = origins[number].input_count() if number in origins else None
        return inputs or int(counts["rows_in"])

    return _compounded(failed, {spot: total(*spot) for spot in failed})


def judged(limit: int | float, chain: Chain, tally: Tally) -> BadItems:
    """Return the collector of a whole build, which gives up once its share is out of reach."""
    return BadItems(limit, _Outlook(limit, chain, tally)) if limit % 1 else BadItems(limit)


class _Outlook:
    def __init__(self, limit: float, chain: Chain, tally: Tally) -> None:
        self._limit, self._chain, self._progress = limit, chain, PassProgress(chain, tally)
        self._failed = Counter[Spot]()
        self._most: dict[Spot, int] | None = None  # the items that a spot can get, where known
        self._estimated: set[Spot] = set()  # the spots that get at most the rows of the files
        self._next_estimate = _LEAST_FAILED_FOR_AN_ESTIMATE

    def __call__(self, items: Sequence[BadItem]) -> str | None:
        self._failed += _by_spot(items)
        if self._most is None:  # only now, as a parent dataset may have been cold
            self._most = self._bounds()
        count = self._failed.total()
        if _compounded(self._failed, self._most) > self._limit:
            return f"{count:,} items have failed so far, of at most {max(self._most.values()):,}"
        if count >= self._next_estimate and (rows := self._progress()[1]):
            self._next_estimate = count + count // 4
            most = dict.fromkeys(self._estimated, math.ceil(_MARGIN * rows))
            if _compounded(self._failed, most) > self._limit:
                return f"{count:,} items have failed so far, of about {rows:,.0f}"
        return None

    def _bounds(self) -> dict[Spot, int]:
        origin, most = self._chain.origin, {}
        if origin.inputs or not (count := origin.input_count()):
            return {}
        most[0, False], is_exact = count, not origin.expands
        for number, stage in enumerate(self._chain.stages, 1):
            if is_exact:
                most[number, False] = count
            else:
                self._estimated.add((number, False))
            if stage.reads_whole_files:
                self._estimated, is_exact = {(number, True)}, False
            elif _may_add_items(stage):
                return most
        if is_exact:
            most[-1, False] = count
        else:
            self._estimated.add((-1, False))
        return most


def stop_if_hopeless(
    dead: Iterable[tuple[Wanted, Exception]], tolerance: Tolerance | None, total: int
) -> None:
    """Draw the sources that fail as their digests are got, and raise if they are too many."""
    limit, node = tolerance.limit if tolerance else None, Node(tolerance=tolerance)

    def outlook(_: object) -> str | None:
        count = len(found.items)
        is_past = isinstance(limit, float) and total and count / total > limit
        return f"{count:,} of {total:,} sources have failed so far" if is_past else None

    with collecting(BadItems(limit, outlook)) as found:
        for wanted, error in dead:
            leave_out(
                node, error, Trail.of(OneFile(wanted.source.name), range(1)), stage="download"
            )


def _may_add_items(stage: Stage) -> bool:
    return stage.may_change_count and not stage.only_selects


def _by_spot(items: Iterable[BadItem]) -> Counter[Spot]:
    return Counter((item.node, item.is_part) for item in items)


def _compounded(failed: Mapping[Spot, int], totals: Mapping[Spot, int]) -> float:
    """A spot with no total counts for nothing. Fractions keep 5 of 100 within 0.05."""
    known = ((count, max(totals[spot], count)) for spot, count in failed.items() if spot in totals)
    return float(1 - math.prod(Fraction(total - count, total) for count, total in known))
