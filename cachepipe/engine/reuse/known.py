"""Looking items up among the results of earlier builds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.engine.reuse.digests import Placed
from cachepipe.engine.reuse.results import KEY, Form, Results, Rows
from cachepipe.log import log
from cachepipe.reads.uses import FILE, SOURCE, Use


class Hit(NamedTuple):
    source: Results
    position: int
    form: Form
    parts: list[Rows]


class Known:
    """The keys of some tables, sorted. Of two results for one key, the earlier table's is first."""

    def __init__(self, entries: Sequence[Results], program: str, is_lenient: bool) -> None:
        self.entries, self._program, self._is_lenient = entries, program, is_lenient
        self.seconds = sum(sum(each.seconds) * len(each.keys) for each in entries)
        keys = np.concatenate([np.empty(0, KEY), *(each.keys for each in entries)])
        self._order = keys.argsort(kind="stable")
        self._keys = keys[self._order]
        self._starts = np.cumsum([0, *(len(each.keys) for each in entries)])
        self._verdicts: dict[tuple[frozenset[Use], bool], bool] = {}

    def look_up(self, keys: list[bytes], placed: dict[int, Placed]) -> list[Hit | None]:
        """Return each unit's result, by its key or else by the one that it has in `placed`."""
        hits: list[Hit | None] = [None] * len(keys)
        self.find(np.array(keys, KEY), hits)
        if placed and not all(hits):
            others = [placed[at].key if at in placed else b"" for at in range(len(keys))]
            self.find(np.array(others, KEY), hits)
        return hits

    def find(self, keys: Array, hits: list[Hit | None]) -> None:
        """Fill in the gaps in `hits`, which has a place for each key."""
        for indices, found in self._matches(keys):
            is_open = np.array([hits[index] is None for index in indices.tolist()])
            indices, found = indices[is_open], found[is_open]
            numbers = self._starts.searchsorted(found, "right") - 1
            for number in set(numbers.tolist()):
                its = numbers == number
                positions = found[its] - self._starts[number]
                for index, hit in self._read(self.entries[number], indices[its], positions):
                    hits[index] = hit

    def covered_by(self, keys: Array) -> list[Results]:
        """Return the tables whose keys are mostly among these."""
        counts = np.zeros(len(self.entries) + 1, np.int64)
        for _, found in self._matches(keys):
            counts += np.bincount(self._starts.searchsorted(found, "right"), minlength=len(counts))
        pairs = zip(self.entries, counts[1:].tolist(), strict=True)
        return [entry for entry, count in pairs if 2 * count >= len(entry.keys)]

    def _matches(self, keys: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the indices of the keys that have a first match, a second and so on, and those."""
        first, stop = (self._keys.searchsorted(keys, side) for side in ("left", "right"))
        while len(indices := np.flatnonzero(first < stop)):
            yield indices, self._order[first[indices]]
            first += 1

    def _read(self, entry: Results, indices: Array, positions: Array) -> list[tuple[int, Hit]]:
        try:
            numbers = entry.numbers[positions]
            stale = [n for n in set(numbers.tolist()) if not self._serves(entry, entry.forms[n])]
            serves = ~np.isin(numbers, stale) if stale else np.ones(len(numbers), bool)
            if not len(positions := positions[serves]):
                return []
            read = positions.tolist(), entry.forms_at(positions), entry.parts_at(positions)
        except Exception as error:  # whatever is wrong with it costs only work
            log.info("cannot use some results of an earlier build: %s", error)
            return []
        hits = (Hit(entry, *each) for each in zip(*read, strict=True))
        return list(zip(indices[serves].tolist(), hits, strict=True))

    def _serves(self, entry: Results, form: Form) -> bool:
        if form.is_lenient and not self._is_lenient:
            return False
        has_moved = entry.facts["program"] != self._program
        if (form.shared, has_moved) not in self._verdicts:
            self._verdicts[form.shared, has_moved] = _are_unchanged(form.shared, has_moved)
        return self._verdicts[form.shared, has_moved] and _are_unchanged(form.own, has_moved)


def _are_unchanged(uses: frozenset[Use], has_moved: bool) -> bool:
    # A copy of a program may open the files beside its own source.
    return all(
        use.whole_digest() and not (has_moved and use.path[0] == "/")
        for use in uses
        if use.kind in (FILE, SOURCE)
    )
