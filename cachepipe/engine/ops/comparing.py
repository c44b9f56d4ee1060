"""The values by which `unique` and `join` compare items, and their digests."""

from typing import Any, TypeAlias

import pyarrow as pa

from cachepipe.arrow.decode import python_values
from cachepipe.arrow.equality import Incomparable, digest, digests
from cachepipe.arrow.types import Array
from cachepipe.engine.ops.columns import column_of
from cachepipe.engine.run.blocks import Block
from cachepipe.errors import CachepipeError
from cachepipe.keys import Function
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.tracebacks import note_call

Values: TypeAlias = pa.Array | list[Any]


def values_of(block: Block, by: Function | str, stage: str) -> Values:
    if isinstance(by, str):
        return column_of(block, by, stage)
    return _results(by, block)


@calls_user_code
def _results(function: Function, block: Block) -> list[Any]:
    results, fn = [], watched(function.fn)
    for item in block.items():
        try:
            results.append(fn(item))
        except Exception as error:
            note_call(error, function.fn, block.where(len(results)))
            raise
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
