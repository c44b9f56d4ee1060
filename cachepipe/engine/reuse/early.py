"""Keeping the calls in flight that have ended behind a slow one, until their units are finished."""

import time
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np
import xxhash

from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.digests import Digester, Placed
from cachepipe.engine.reuse.journal import Journal
from cachepipe.engine.reuse.known import Hit
from cachepipe.engine.reuse.making import Making, blocks_of
from cachepipe.engine.reuse.results import KEY
from cachepipe.engine.run.blocks import Block
from cachepipe.plan.nodes import Stage
from cachepipe.store import EntryId

_SECONDS_BETWEEN_SAVES = 2.0


class EarlyResults:
    """Those of one stage. A call is known by its unit, its rank there, and what it was given."""

    def __init__(
        self,
        stage: Stage,
        making: dict[int, Making],
        new_journal: Callable[[], Journal],
        first: bool,
    ) -> None:
        self._stage, self._making, self._new_journal = stage, making, new_journal
        self._digest = None if first else Digester()
        self._earlier = new_journal()
        self._unit, self._rank = -1, 0  # of the latest call
        self._saved: deque[tuple[int, Journal]] = deque()  # each with its last unit
        self._next_save = 0.0

    def keys_of(self, block: Block) -> list[bytes]:
        """Call this once for each block, in order, before its calls start."""
        units = block.trail.units()[: 1 if self._stage.batch_size else None]
        keys = [self._making[unit].key for unit in units]
        if self._digest is None:
            return keys
        for at, (unit, item) in enumerate(zip(units, block.items(), strict=False)):
            self._unit, self._rank = unit, self._rank + 1 if unit == self._unit else 0
            given = keys[at] and self._digest(item, keys[at])
            keys[at] = given and xxhash.xxh3_128_digest(given, self._rank)
        self._digest.files.clear()
        return keys

    def found(self, block: Block, keys: list[bytes]) -> dict[int, list[Block]]:
        """Return the blocks that an earlier build's calls gave, by the calls' indices."""
        if not (keys and self._earlier.known.entries):
            return {}
        hits: list[Hit | None] = [None] * len(keys)
        self._earlier.known.find(np.array(keys, KEY), hits)
        found = {}
        for at, hit in enumerate(hits):
            if hit and (unit := block.trail.unit(at)) is not None:
                given = block if self._stage.batch_size else block.slice(at, at + 1)
                self._earlier.lend_to(unit, hit.form)
                found[at] = list(blocks_of([hit], given, self._stage, self._stage.only_selects))
        return found

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def keep(self, calls: Iterable[tuple[int, bytes, list[Block]]]) -> None:
        """Save each call's blocks. It is given by its unit and its key."""
        journal, last, encoder = self._new_journal(), -1, values.Encoder(is_lenient=False)
        for last, key, blocks in calls:
            making = Making(key, self._placed(last, key), 1)
            for block in () if self._stage.only_selects else blocks:
                making.add(block, encoder, has_positions=bool(self._stage.batch_size))
            if making.key:
                journal.add(making.made(last, (sum(map(len, blocks)),)))
        journal.seal()
        journal.save()
        self._saved.append((last, journal))
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def _placed(self, unit: int, key: bytes) -> Placed | None:
        """No call is looked up by its files' paths, so one that asked for them is not found."""
        placed = self._making[unit].placed
        return placed and placed._replace(key=xxhash.xxh3_128_digest(key + placed.key))

    def spent_before(self, unit: int) -> list[EntryId]:
        """Return the entries whose calls were all for earlier units."""
        spent: list[EntryId] = []
        while self._saved and self._saved[0][0] < unit:
            spent += self._saved.popleft()[1].entries()
        return spent

    def left_by_earlier_builds(self) -> list[EntryId]:
        return [table.journal for table in self._earlier.known.entries if table.journal]
