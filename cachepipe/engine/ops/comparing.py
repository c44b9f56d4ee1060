"""The values by which `unique` and `join` compare items, and their digests."""

from typing import Any, TypeAlias

import pyarrow as pa

from cachepipe.arrow.decode import python_values
from cachepipe.arrow.equality import Incomparable, digest, digests
from cachepipe.arrow.types import Array
from cachepipe.engine.ops.columns import column_of
from cachepipe.engine.run.bad_items import leave_out
from cachepipe.engine.run.blocks import Block
from cachepipe.errors import CachepipeError
from cachepipe.keys import Function
from cachepipe.plan.nodes import Node
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.tracebacks import note_call

Values: TypeAlias = pa.Array | list[Any]


def values_of(block: Block, by: Function | str, stage: str, node: Node) -> tuple[Block, Values]:
    """Return the block without the items that are left out, and the value of each other one."""
    if isinstance(by, str):
        return block, column_of(block, by, stage)
    results = _results(by, block, node)
    return block.take(list(results)), list(results.values())


@calls_user_code
def _results(function: Function, block: Block, node: Node) -> dict[int, Any]:
    results, fn = {}, watched(function.fn)
    for index, item in enumerate(block.items()):
        try:
            results[index] = fn(item)
        except Exception as error:
            note_call(error, function.fn, block.where(index))
            leave_out(node, error, block.trail.slice(index, index + 1), item)
    return results


def digests_of(values: Values, block: Block, stage: str) -> Array:
    try:
        return digests(values)
    except Incomparable as error:
        listed = python_values(values) if isinstance(values, pa.Array) else values
        index = next(index for index, value in enumerate(listed) if not _has_digest(value))
        raise CachepipeError(
            f"{stage} stopped at {block.where(index)}: {error}. Give it a function that returns "
            "text, bytes, numbers, or lists or dicts of those."
        ) from None


def _has_digest(value: Any) -> bool:
    try:
        digest(value)
    except Incomparable:
        return False
    return True
