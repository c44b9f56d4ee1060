"""How far a build has come, worked out from its tallies while it runs.

Rows are counted where they enter the pipe: at its origin, at its manifest, or at the reader of its
files. So a filter does not hold progress back. Each stage has finished some share of what it will
be given, and the build's share is the mean of those, weighted by the stages' seconds.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cachepipe import progress
from cachepipe.engine.run.tally import Counts, Tally
from cachepipe.plan.nodes import Chain, Node, Origin, Stage, fold
from cachepipe.progress import Amount
from cachepipe.sources import Wanted, urls


class _Estimate(NamedTuple):
    """Of a chain, as far as some node. Totals are None while they are unknown."""

    entered: int  # rows, so far
    total: float | None  # that will have entered at the end
    output: float | None  # the rows that the node will have given then
    seconds: float = 0
    weighted_shares: float = 0

    def with_share(self, share: float, seconds: float) -> "_Estimate":
        seconds += 1e-9
        shares = self.weighted_shares + min(share, 1) * seconds
        return self._replace(seconds=self.seconds + seconds, weighted_shares=shares)

    @property
    def share(self) -> float:
        return self.weighted_shares / self.seconds if self.seconds else 0


def _gives_the_rows(stage: Stage) -> bool:
    opens_files = stage.reads_whole_files or stage.is_extraction or stage.takes_streams
    return opens_files or stage.needs_evidence


class PassProgress:
    """Call it for the rows that one pass has done, and their total."""

    def __init__(self, chain: Chain, tally: Tally, *, is_of_shard: bool = False) -> None:
        self._chain, self._tally, self._is_of_shard = chain, tally, is_of_shard
        self._input_counts: dict[Origin, int | None] = {}

    def __call__(self) -> Amount:
        chains = ((each, len(each.origin.inputs)) for each in self._chain.chains())
        found = fold(chains, self._of_chain)
        if found.total is None or not found.entered:
            return found.entered, None
        return found.share * found.total, found.total

    def _of_chain(self, chain: Chain, inputs: list[_Estimate]) -> _Estimate:
        origin = chain.origin
        found = self._combined(origin, inputs) if inputs else self._of_origin(origin)
        for stage in chain.stages:
            count = self._tally[stage]
            share = min(count.done() / found.output, 1) if found.output else 0
            output = count.rows_out / share if share else None
            if not self._is_of_shard and (ask := count.promised) and (promised := ask()):
                output, share = promised, count.rows_out / promised
            if _gives_the_rows(stage):
                found = _Estimate(count.rows_out, output, output).with_share(share, 0)
                continue
            if not stage.may_change_count or not (share or stage.expands):
                output = found.output
            # A stage in workers has no seconds until a task ends, and must outweigh the origin.
            found = found._replace(output=output).with_share(
                share, self._tally.seconds(count) + 1e-5
            )
        return found

    def _of_origin(self, origin: Origin) -> _Estimate:
        if self._input_counts.get(origin) is None:  # a parent dataset may still be cold
            self._input_counts[origin] = origin.input_count()
        count, inputs = self._tally[origin], self._input_counts[origin]
        total: float | None = inputs
        if origin.expands:
            total = inputs * count.rows_out / count.sources if inputs and count.sources else None
        share = count.rows_out / total if total else 0
        return _Estimate(count.rows_out, total, total).with_share(share, 0)

    def _combined(self, origin: Origin, inputs: list[_Estimate]) -> _Estimate:
        count = self._tally[origin]
        if origin.follows_first_input:
            first = inputs[0]
            if origin.drops_items or not first.output:
                output = count.rows_out / first.share if first.share else None
                return first._replace(output=output)
            return first.with_share(count.rows_out / first.output, self._tally.seconds(count))
        entered = sum(each.entered for each in inputs)
        known = [(e.total, e.output or 0, e.share) for e in inputs if e.total is not None]
        if not (total := sum(total for total, _, _ in known)):
            return _Estimate(entered, None, None)
        scale = len(inputs) / len(known)  # an input that has not begun counts as an average one
        done, output = sum(t * share for t, _, share in known), sum(o for _, o, _ in known)
        found = _Estimate(entered, total * scale, output * scale)
        return found.with_share(done / (total * scale), sum(each.seconds for each in inputs))


class ShardsProgress:
    """The same for a build by shards. Those under way leave their progress in `folder`."""

    def __init__(
        self,
        chain: Chain,
        sources: Sequence[Wanted],
        folder: Path,
        promises: Sequence[Callable[[], int | None]],  # one for each stage that gives evidence
    ) -> None:
        self._sources, self._folder = sources, folder
        nodes: list[Node] = [chain.origin, *chain.stages]
        entrances = (n for n, stage in enumerate(chain.stages, 1) if _gives_the_rows(stage))
        self._entrance = max(entrances, default=0)
        audited = (n for n, stage in enumerate(chain.stages, 1) if stage.gives_evidence)
        self._promised = dict(zip(audited, promises, strict=True)).get(self._entrance)
        self._counts_files = not any(node.expands for node in nodes[: self._entrance + 1])
        self._finished: list[tuple[Wanted, int]] = []
        self._weighed = self._rows = 0  # of the finished shards that are summed up so far
        self._weight = 0.0
        self._whole: tuple[bool, float] | None = None

    def finished(self, source: Wanted, rows: int, counts: Counts | None) -> None:
        self._finished.append((source, counts[self._entrance][0] if counts else rows))

    def __call__(self) -> Amount:
        if self._whole is None:
            by_size = not self._counts_files and all(map(_size_of, self._sources))
            self._whole = by_size, sum(_weights(each)[by_size] for each in self._sources)
        by_size, whole = self._whole
        under_way = list(self._under_way())
        for source, rows in self._finished[self._weighed :]:
            self._weighed, self._rows = self._weighed + 1, self._rows + rows
            self._weight += _weights(source)[by_size]
        done = self._rows + sum(each[0] for each in under_way)
        if self._promised and (promised := self._promised()):
            return done, promised
        known = [(total, weights[by_size]) for _, total, weights in under_way if total]
        weight = self._weight + sum(weight for _, weight in known)
        total = self._rows + sum(total for total, _ in known)
        return done, total * max(whole / weight, 1) if weight else None

    def _under_way(self) -> Iterator[tuple[float, float | None, list[int]]]:
        for path in self._folder.glob("*.progress"):
            with contextlib.suppress(OSError, ValueError):  # it has just ended, or is being written
                yield json.loads(path.read_bytes())


def _size_of(source: Wanted) -> int:
    """Return 0 for what only a server knows."""
    if source.bundle:
        return 1 + sum(stamp[0] for stamp in source.bundle.stamps if stamp)
    with contextlib.suppress(OSError):
        return 1 + os.path.getsize(source.source.url) if urls.is_local(source.source.url) else 0
    return 0


def _weights(source: Wanted) -> tuple[int, int]:
    """Return its number of files, and their size."""
    return len(source.bundle or [source]), _size_of(source)


@contextlib.contextmanager
def reporting(folder: Path | None, source: Wanted, chain: Chain, tally: Tally) -> Iterator[None]:
    """While a shard takes long, keep its progress in `folder`, if this machine sees that."""
    if folder is None:
        yield
        return
    path = folder / f"{os.urandom(8).hex()}.progress"
    measure = PassProgress(chain, tally, is_of_shard=True)
    has_written = False

    def write() -> None:
        nonlocal has_written
        has_written = True
        with contextlib.suppress(OSError):
            path.with_suffix(".new").write_text(json.dumps([*measure(), _weights(source)]))
            path.with_suffix(".new").replace(path)

    try:
        with progress.every_tick(write):
            yield
    finally:
        if has_written:
            path.unlink(missing_ok=True)
