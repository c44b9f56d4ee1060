"""The blocks that each origin gives, apart from a download."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from cachepipe.arrow.encode import as_read
from cachepipe.engine.ops.base import OriginBlocks, runs
from cachepipe.engine.peek import cold_views
from cachepipe.engine.run import inputs
from cachepipe.engine.run.blocks import Block, Gatherer, block_of
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.dataset_blocks import blocks_of
from cachepipe.engine.run.item_locations import Container, Given, RowsOf, Trail
from cachepipe.engine.run.scheduler import run
from cachepipe.errors import CachepipeError
from cachepipe.plan.bind import BoundDataset, Parent
from cachepipe.plan.item_copies import unshared
from cachepipe.plan.origins import ArrowRows, Concat, DatasetRows, Items, Zip
from cachepipe.store import EntryId
from cachepipe.table.checked import CheckedTable
from cachepipe.table.parts import Step
from cachepipe.table.view import View


def _numbered(container: Container, all_rows: Iterable[Any]) -> Iterator[Block]:
    start = 0
    for rows in all_rows:
        yield block_of(rows, Trail.of(container, range(start, start := start + len(rows))))


@runs(Items)
def _items(node: Items, context: BuildContext) -> OriginBlocks:
    if node.batches:
        yield from _numbered(Given("item"), map(as_read, node.batches))
    elif node.is_only_stored and isinstance(node.values, Sequence):
        yield from _numbered(Given("item"), Gatherer().slices(node.values))
    else:
        items = map(unshared, inputs.listed(node.values, context))
        yield from _numbered(Given("item"), Gatherer()(items))


@runs(ArrowRows)
def _arrow_rows(node: ArrowRows, context: BuildContext) -> OriginBlocks:
    yield from _numbered(RowsOf(str(node)), node.pieces(is_peek=context.session.is_peek))


@runs(Concat)
def _concat(node: Concat, context: BuildContext) -> OriginBlocks:
    yield from node.inputs


@runs(Zip)
def _zip(node: Zip, context: BuildContext) -> OriginBlocks:
    first, second = (run(chain, context) for chain in node.inputs)
    with closing(first), closing(second):
        yield from _numbered(Given("pair"), Gatherer()(_pairs(first, second)))


def _pairs(*both: Iterator[Block]) -> Iterator[tuple[Any, Any]]:
    absent = object()
    first, second = ((item for block in blocks for item in block.items()) for blocks in both)
    for count, pair in enumerate(itertools.zip_longest(first, second, fillvalue=absent)):
        if pair[0] is absent or pair[1] is absent:
            counts = [
                count if item is absent else count + 1 + sum(1 for _ in rest)
                for item, rest in zip(pair, (first, second), strict=True)
            ]
            raise CachepipeError(
                f"zip needs pipes of equal length, but the first has {counts[0]:,} items and "
                f"the second {counts[1]:,}. Look for a header, or a blank or missing line."
            )
        yield pair


@runs(DatasetRows)
def _dataset_rows(node: DatasetRows, context: BuildContext) -> OriginBlocks:
    if isinstance(node.parent, View):
        view, container = node.parent, RowsOf("the dataset")
        _check_tables(view, context)
    elif context.session.is_peek and node.parent.chain and not node.parent.is_warm():
        with closing(cold_views(node.parent.target, node.parent.chain, context)) as views:
            for view in views:
                yield from _blocks_of_view(node, view, RowsOf(node.parent.name))
        return
    else:
        with context.tally.paused():  # a cold parent's build has its own record
            view = _rows_of(node.parent, node.bound_parent, context)
        container = RowsOf(node.parent.name)
    yield from _blocks_of_view(node, view, container)


def _rows_of(parent: Parent, bound: BoundDataset | None, context: BuildContext) -> View:
    """A pass opens a dataset as the program would. A build reads the rows that its key names."""
    if bound is None:
        return parent.rows(context.session.policy)
    from cachepipe.engine.build import miss  # a worker can do without it

    # A pipe may read one dataset several times. A new build of it would have other files.
    entry = context.checked_parents.get(folder := bound.store.folder(bound.id))
    if not (entry and (found := bound.find()) and found.files == entry.files):
        entry = miss.obtain(parent, bound, context.session, check=True, follows_changes=False).entry
        context.checked_parents[folder] = entry
    if entry.id != bound.id:
        raise CachepipeError(
            f"{parent.name} was built again from other files while a dataset was being made from "
            "it. Run again."
        )
    return parent.checked_rows(bound.store, entry)


def _blocks_of_view(node: DatasetRows, view: View, container: RowsOf) -> Iterator[Block]:
    mapped = (view.map(node.steps) if node.steps else view).seeded()
    # Columns that the first stage cannot read are not decoded for it.
    if node.columns_read and mapped.known_names and all(p.shape == "dict" for p in mapped.parts):
        read = tuple(name for name in mapped.known_names if name in node.columns_read)
        mapped = mapped.map((Step.selecting(read),)) if read else mapped
    if mapped.known_schema is not None:
        yield block_of(mapped.arrow(range(0)), Trail.of(container, range(0)))
    yield from blocks_of(mapped, container, node)


def _check_tables(view: View, context: BuildContext) -> None:
    for table in view.sources:
        if isinstance(table, CheckedTable):
            if context.store.folder(entry_id := EntryId("datasets", table.key)).exists():
                context.inputs.append(entry_id)
            if context.session.checks_inputs or context.is_input:
                table.check()
