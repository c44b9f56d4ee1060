"""A pipe as data: where its items come from, and the stages that they go through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from cachepipe.pipe.blocks import Block
from cachepipe.pipe.functions import Call, MapBatches
from cachepipe.pipe.parallel import Finish, in_parallel
from cachepipe.pipe.run import Run
from cachepipe.pipe.stages import Stage
from cachepipe.sources import Source


class Origin:
    @property
    def keeps_state(self) -> bool:
        return False

    def bound(self, run: Run) -> "Origin":
        raise NotImplementedError

    def sources(self) -> list[Source]:
        return []

    def blocks(self, run: Run) -> Iterator[Block]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    origin: Origin
    stages: tuple[Stage, ...] = ()
    root: Path | None = None

    def __cachepipe_key__(self) -> object:
        return (self.origin, self.stages)

    def bound(self, run: Run) -> "Plan":
        """Return the plan with all that its key depends on settled. Only such a plan has a key."""
        run = run.at(self.root)
        origin = self.origin.bound(run)
        return replace(self, origin=origin, stages=tuple(stage.bound(run) for stage in self.stages))

    @property
    def keeps_state(self) -> bool:
        return self.origin.keeps_state or any(stage.keeps_state for stage in self.stages)

    def sources(self) -> list[Source]:
        return self.origin.sources() + [s for stage in self.stages for s in stage.sources()]

    def blocks(self, run: Run, finish: Finish | None = None) -> Iterator[Block]:
        """Run the plan. If it ends in workers, they pass their results through `finish`."""
        run = run.at(self.root)
        blocks = self.origin.blocks(run)
        fused: list[Call] = []
        for stage in self.stages:
            is_parallel = isinstance(stage, Call) and stage.parallel
            # Batches are cut here, in order, so a batched stage has to be the first in its task.
            if fused and (not is_parallel or isinstance(stage, MapBatches)):
                blocks, fused = in_parallel(fused, blocks, run, None), []
            if isinstance(stage, Call) and is_parallel:
                fused.append(stage)
            else:
                blocks = stage.apply(blocks, run)
        return in_parallel(fused, blocks, run, finish) if fused else blocks
