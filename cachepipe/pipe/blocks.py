"""Items travel between stages in blocks, so that a stage costs little for each item.

A block is a list, a record batch, or a range of an archive's members. Where blocks are cut never
shows in a result.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import pyarrow as pa

from cachepipe.table.decode import batch_rows

Block: TypeAlias = Any

_BLOCK_BYTES = 2**20
_BLOCK_ITEMS = 2048
_LONGEST_STRIDE = 64


class _EndOfSource(list[Any]):
    """The empty block that follows all that came from one downloaded file."""


END_OF_SOURCE = _EndOfSource()


class Fleeting(list[Any]):
    """Members of a streamed archive, which cannot be read once the next block is asked for."""


def items_of(block: Block) -> Iterable[Any]:
    return batch_rows(block) if isinstance(block, pa.RecordBatch) else block


def all_items(blocks: Iterable[Block]) -> Iterator[Any]:
    for block in blocks:
        yield from items_of(block)


def weight(value: Any) -> int:
    """Estimate the bytes in an item or a block from a few of its parts."""
    if isinstance(value, str | bytes):
        return 48 + len(value)
    if isinstance(value, dict):
        value = list(itertools.islice(value.values(), 64))
    if isinstance(value, tuple | list):
        sample = value[:: len(value) // 8 + 1]
        return 56 + sum(map(weight, sample)) * len(value) // max(len(sample), 1)
    size = getattr(value, "nbytes", None) or getattr(value, "size", None)
    return size if isinstance(size, int) else 32


def in_blocks(items: Iterable[Any]) -> Iterator[Block]:
    """Gather items into bounded blocks. The first are short, so that a peek draws few items."""
    iterator = iter(items)
    most, stride = 1, 1
    block: list[Any] = []
    size = 0
    while drawn := list(itertools.islice(iterator, min(stride, most - len(block)))):
        block += drawn
        each = weight(drawn[-1])
        size += each * len(drawn)
        stride = max(1, min(2 * stride, _LONGEST_STRIDE, _BLOCK_BYTES // (each + 1)))
        if len(block) >= most or size >= _BLOCK_BYTES:
            yield block
            block, size, most = [], 0, min(2 * most, _BLOCK_ITEMS)
    if block:
        yield block


def in_batches(blocks: Iterable[Block], size: int, *, per_source: bool) -> Iterator[Block]:
    """Recut into blocks of exactly `size` items, but for the last of all, or of each source."""
    held: list[Any] = []
    for block in blocks:
        if block is END_OF_SOURCE:
            if per_source:
                yield from filter(None, [held])
                held = []
                yield block
            continue
        if isinstance(block, Fleeting):
            block = [member._in_memory() for member in block]
        start = min(size - len(held), len(block)) if held else 0
        if start:
            held += items_of(block[:start])
            if len(held) < size:
                continue
            yield held
        whole = start + (len(block) - start) // size * size
        for at in range(start, whole, size):
            yield block[at : at + size]
        held = list(items_of(block[whole:])) if whole < len(block) else []
    if held:
        yield held
