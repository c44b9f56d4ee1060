"""Pairing each item with its matches in another pipe."""

import datetime
import itertools
import numbers
import os
import reprlib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.decode import python_values
from cachepipe.arrow.equality import digests
from cachepipe.arrow.passed_on import common_fields, labels_in_pairs
from cachepipe.arrow.types import Array, is_json
from cachepipe.engine.ops.base import OriginBlocks, runs
from cachepipe.engine.ops.comparing import Values, digests_of, values_of
from cachepipe.engine.run.blocks import Block, Gatherer, KnownBlock, MemberBlock
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.dataset_blocks import as_one_view
from cachepipe.engine.run.scheduler import run
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import StreamedMember
from cachepipe.keys import Function
from cachepipe.plan.item_copies import unshared
from cachepipe.plan.nodes import Node
from cachepipe.plan.table_stages import Join

_LOOKED_UP_AT_ONCE = 4096
_MATCH_BYTES = 2**22  # read at once

# Keys of two of these kinds are never equal. Any other key might equal one of any kind.
_KINDS: dict[str, Any] = {
    "text": str | os.PathLike,
    "bytes": bytes | bytearray,
    "numbers": numbers.Number,
    "dates": datetime.date,
    "UUIDs": uuid.UUID,
}
_ANY_KIND = "any"


class _Others:
    """The other pipe's blocks as they came, and their digests in sorted order.

    A block of members or of a dataset's rows only points at its bytes.
    """

    def __init__(self, blocks: Iterable[Block], on: Function | str, node: Join) -> None:
        self._blocks: list[Block] = []
        self.kinds: set[str] = set()
        found = [np.empty(0, "S16")]
        for block in _in_pieces(blocks):
            if isinstance(_first_held(block), StreamedMember):
                raise CachepipeError(
                    f"join cannot hold {block.where(0)}, as a streamed member can be read only "
                    "once. Extract the other pipe with the default layout."
                )
            block, values = values_of(block, on, "join", node)
            if not len(block):
                continue
            found.append(_sortable(digests_of(values, block, "join")))
            self.kinds |= _kinds(values)
            # Making a member from its position, one at a time, would be slow.
            is_members = isinstance(block, MemberBlock)
            self._blocks.append(Block(list(block.items()), block.trail) if is_members else block)
        digests = np.concatenate(found)
        self._positions = digests.argsort(kind="stable")
        self._digests = digests[self._positions]
        self.fields = common_fields([block.fields for block in self._blocks])
        self._leading = _leading(self._digests)
        self._view = as_one_view(self._blocks)  # It is read at once, and not block by block.
        self._starts = np.array([0, *itertools.accumulate(map(len, self._blocks))])
        self.item_bytes = max((each.nbytes // len(each) for each in self._blocks), default=0) + 1

    def __len__(self) -> int:
        return len(self._digests)

    def find(self, digests: Array) -> tuple[Array, Array]:
        """Return the rank of each digest's first match, and the number of its matches."""
        wanted = _sortable(digests)
        leading = _leading(wanted)
        first = self._leading.searchsorted(leading, "left")
        counts = self._leading.searchsorted(leading, "right") - first
        # Whole digests are slow to search, so only where half of one has found another.
        found = np.flatnonzero(counts)
        ends = self._digests[np.stack([first[found], first[found] + counts[found] - 1])]
        for index in found[(ends != wanted[found]).any(0)].tolist():
            first[index] = self._digests.searchsorted(wanted[index], "left")
            counts[index] = self._digests.searchsorted(wanted[index], "right") - first[index]
        return first, counts

    def items(self, ranks: Array) -> list[Any]:
        if self._view is not None:
            return self._view.rows(self._positions[ranks])
        positions, order = np.unique(self._positions[ranks], return_inverse=True)
        edges = positions.searchsorted(self._starts)
        found: list[Any] = []
        for number in np.flatnonzero(np.diff(edges)).tolist():
            indices = positions[edges[number] : edges[number + 1]] - self._starts[number]
            found += self._blocks[number].items_at(indices)
        return [unshared(found[index]) for index in order.tolist()]  # each may match many times

    def where(self, rank: int) -> str:
        position = self._positions[rank]
        number = int(self._starts.searchsorted(position, "right")) - 1
        return self._blocks[number].where(int(position - self._starts[number]))

    def first_value(self, on: Function | str) -> Any:
        return _value(values_of(self._blocks[0].slice(0, 1), on, "join", Node())[1], 0)


@runs(Join)
def _join(node: Join, context: BuildContext) -> OriginBlocks:
    for function in node.functions():
        function.check_environment()
    with closing(run(node.inputs[1], context)) as blocks:
        others = _Others(blocks, node.on if node.other_on is None else node.other_on, node)
    gather, kinds = Gatherer(), set[str]()
    with closing(run(node.inputs[0], context)) as blocks:
        for block in _in_pieces(each.lasting().spanning_sources() for each in blocks):
            block, values = values_of(block, node.on, "join", node)
            if not len(block):
                continue
            first, counts = others.find(digests_of(values, block, "join"))
            kinds |= (own := _kinds(values))
            if _cannot_match(own - others.kinds, others.kinds):
                _check_kinds(node, others, block, values)
            _check(node, others, block, values, first, counts)
            if node.missing == "skip":
                kept = np.flatnonzero(counts)
                if not len(kept):
                    continue
                block, first, counts = block.take(kept), first[kept], counts[kept]
            labels = labels_in_pairs(block.fields, {} if node.many else others.fields)
            start, matches = 0, _matches(others, first, counts, node.many)
            for pairs in gather(zip(block.items(), matches, strict=True)):
                trail = block.trail.slice(start, start := start + len(pairs))
                yield KnownBlock(pairs, trail, None, labels) if labels else Block(pairs, trail)
    if _cannot_match(kinds, others.kinds):
        raise _other_kinds(f"this pipe's keys are {' and '.join(sorted(kinds))}", others)


def _matches(others: _Others, first: Array, counts: Array, many: bool) -> Iterator[Any]:
    step = max(_MATCH_BYTES // (others.item_bytes * max(int(counts.max()), 1)), 1)
    for start in range(0, len(counts), step):
        each = counts[start : start + step]
        ranks = (first[start : start + step] - each.cumsum() + each).repeat(each)
        found = iter(others.items(ranks + np.arange(len(ranks))))
        for count in each.tolist():
            yield list(itertools.islice(found, count)) if many else next(found) if count else None


def _check(
    node: Join, others: _Others, block: Block, values: Values, first: Array, counts: Array
) -> None:
    is_wrong = ((counts == 0) & (node.missing == "error")) | ((counts > 1) & (not node.many))
    if not is_wrong.any():
        return
    index = int(is_wrong.argmax())
    item = f"{block.where(index)}, whose key is {_shown(_value(values, index))}"
    if counts[index]:
        raise CachepipeError(
            f"join found {counts[index]:,} matches for {item}: {others.where(first[index])} and "
            f"{others.where(first[index] + 1)}{', and more' * bool(counts[index] > 2)}. Pass "
            "many=True for a list of them, or put .unique(...) on the other pipe."
        )
    example = "The other pipe is empty."
    if len(others):
        value = others.first_value(node.on if node.other_on is None else node.other_on)
        example = f"The first of the other pipe's {len(others):,} keys is {_shown(value)}."
    raise CachepipeError(
        f'join found no match for {item}. {example} Pass missing="skip" to drop such items, or '
        'missing="keep" to keep them.'
    )


def _kinds(values: Values) -> set[str]:
    if isinstance(values, pa.Array):
        values = python_values(values if is_json(values.type) else values.drop_null()[:1])
    return {_kind(each) for each in set(map(type, values)) - {type(None)}}


def _kind(of: type) -> str:
    return next((name for name, kind in _KINDS.items() if issubclass(of, kind)), _ANY_KIND)


def _cannot_match(ours: set[str], theirs: set[str]) -> bool:
    return bool(ours and theirs) and ours.isdisjoint(theirs) and _ANY_KIND not in ours | theirs


def _check_kinds(node: Join, others: _Others, block: Block, values: Values) -> None:
    """Refuse a key of a kind that the other pipe lacks, unless it may be meant to have no match."""
    for index, value in enumerate(
        python_values(values) if isinstance(values, pa.Array) else values
    ):
        if value is None or _kind(type(value)) in others.kinds:
            continue
        if node.missing == "error" or others.find(digests(_conversions(value)))[1].any():
            raise _other_kinds(f"the key of {block.where(index)} is {_shown(value)}", others)


def _conversions(value: Any) -> list[Any]:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    found: list[Any] = [text, text.encode(errors="replace")]
    with suppress(ValueError):
        found.append(int(text))
    return found


def _other_kinds(ours: str, others: _Others) -> CachepipeError:
    return CachepipeError(
        f"join cannot match keys of two kinds: {ours}, but the other pipe's keys are "
        f"{' and '.join(sorted(others.kinds))}. Convert one side's with a function for on= or "
        'other_on=, as in lambda row: int(row["id"]).'
    )


def _in_pieces(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        for start in range(0, len(block), _LOOKED_UP_AT_ONCE):
            yield block.slice(start, start + _LOOKED_UP_AT_ONCE)


def _first_held(block: Block) -> Any:
    return block.content[0] if isinstance(block.content, list) else None


def _sortable(digests: Array) -> Array:
    return digests.view("S16")[:, 0]


def _leading(digests: Array) -> Array:
    """Return numbers that sort as these sortable digests' first halves do."""
    return np.ascontiguousarray(digests).view(">u8")[::2].astype(np.uint64)


def _value(values: Values, index: int) -> Any:
    if isinstance(values, pa.Array):
        return python_values(values[index : index + 1])[0]
    return values[index]


def _shown(value: Any) -> str:
    return repr(value[:200]) if isinstance(value, str) else reprlib.repr(value)
