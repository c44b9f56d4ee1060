"""Finding the rows that a built-in stage refuses, so that `max_errors` can leave them out."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from cachepipe.engine.run.bad_items import leave_out
from cachepipe.engine.run.blocks import Block
from cachepipe.errors import CachepipeError
from cachepipe.plan.nodes import Stage

Result = TypeVar("Result")


def without_bad_rows(
    stage: Stage, work: Callable[[Block], Result], block: Block
) -> Iterator[Result]:
    """Yield `work(block)`. If that fails, halve the block until each bad row is alone.

    Only the error of a single row is shown, so `work` may blame its block's first row.
    """
    pending = [block]
    while pending:
        rows = pending.pop()
        try:
            result = work(rows)
        except CachepipeError as error:
            if half := len(rows) // 2:
                pending += rows.slice(half, len(rows)), rows.slice(0, half)
            else:
                leave_out(stage, error, rows.trail, *rows.items())
        else:
            yield result
