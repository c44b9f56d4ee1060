"""Fetching sources side by side, and extracting those that are archives."""

import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from cachepipe.engine.ops.base import OriginBlocks, runs
from cachepipe.engine.ops.extract import ExtractOp
from cachepipe.engine.ops.inflow import as_they_arrive, flows_on
from cachepipe.engine.run import inputs
from cachepipe.engine.run.bad_items import leave_out, require_tolerance
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import LocalFiles, OneFile, Trail
from cachepipe.formats.faults import Damaged
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.plan.origins import Download, identity_of
from cachepipe.sources import File, Wanted, urls
from cachepipe.sources.digests import is_of_folder
from cachepipe.sources.file import local_stamps
from cachepipe.sources.local.folder_source import Folder
from cachepipe.sources.local.many_files import stamped_as_drawn
from cachepipe.threads import in_order, in_thread
from cachepipe.tracebacks import call_notes

_MOST_FILES_IN_BLOCK = 256
_AT_ONCE_TO_SAVE_DISK = 2


@runs(Download)
def _download(node: Download, context: BuildContext) -> OriginBlocks:
    if node.keep != context.keeps_extractions:  # another input of the pipe chose otherwise
        context = replace(context, keeps_extractions=node.keep)
    extract = ExtractOp(node.extraction, context) if node.extraction else None
    node = replace(node, extraction=extract.node if extract else None)
    passing = context.passing
    if passing and passing.sources is not node.resolved:  # this node is in an inner pipe
        passing = None
    if flows_on(node, context):
        yield from as_they_arrive(node, extract, context)
        return

    def get(number: int, wanted: Wanted) -> Iterable[Block]:
        name = wanted.source.name
        trail = Trail.of(OneFile(name), range(1), number)
        if extract is None:
            return [Block([context.fetch(wanted, node)], trail)]
        if _is_folder(wanted) and isinstance(folder := context.fetch(wanted), Folder):
            return [extract.folder_members(folder, trail)]
        resolved = inputs.resolved(wanted, node, context)
        # An archive that may be left out must prove sound before it gives a member.
        members = extract.members if passing or node.skips else extract.as_inflated
        return members(identity_of(resolved), name, trail, lambda its: its.fetch(resolved, node))

    def watched(number: int, wanted: Wanted) -> Iterable[Block] | _Failed:
        try:
            blocks = get(number, wanted)
        except Exception as error:
            return _Failed(wanted, error)
        if passing:
            blocks = list(blocks)
            passing.watch(wanted, blocks[0])
        return blocks

    def blocks_of(result: Iterable[Block] | _Failed) -> Iterable[Block]:
        if not isinstance(result, _Failed):
            return result
        wanted, error = result
        is_fetched = isinstance(error, Damaged) or call_notes(error)
        stage = "extract" if extract and is_fetched else "download"
        trail = Trail.of(OneFile(wanted.source.name), range(1))
        leave_out(node, error, trail, identity_of(wanted), stage=stage)
        return []

    def at_hand(files: list[File], stop: int) -> Future[Any]:
        context.stamps.update(*map(local_stamps, files))
        numbers = range(stop - len(files), stop)
        trail = Trail.of(LocalFiles(numbers[0], [file.name for file in files]), numbers, stop - 1)
        ready: Future[Iterable[Block]] = Future()
        ready.set_result([Block(files, trail)])
        return ready

    def started(sources: Iterator[Wanted]) -> Iterator[Future[Iterable[Block] | _Failed]]:
        """Give each source a thread, but for local files that are hashed already."""
        files: list[File] = []
        most, number = _MOST_FILES_IN_BLOCK if node.shares_blocks else 1, 0
        for number, wanted in enumerate(sources):
            file = None if extract else wanted.as_hashed()
            if files and (file is None or len(files) == most):
                yield at_hand(files, number)
                files = []
            if file:
                files.append(file)
            else:
                yield in_thread(watched, number, wanted)
        if files:
            yield at_hand(files, number + 1)

    sources = inputs.sources_of(node, context)
    if node.upstream and context.session.policy.may_write:
        sources = stamped_as_drawn(sources, context.store)
    with closing(sources):
        if len(node.resolved) == 1 and not node.resolved[0].bundle:
            # As in a shard, where a thread gains nothing.
            yield from blocks_of(watched(0, node.resolved[0]))
            return
        window = _AT_ONCE_TO_SAVE_DISK if passing or not node.keep else DOWNLOADS_AT_ONCE
        with closing(in_order(started(sources), window)) as results:
            for blocks in results:
                if passing:
                    passing.release_passed(context.store, context.reads)
                yield from blocks_of(blocks)


class _Failed(NamedTuple):
    source: Wanted
    error: Exception


def _is_folder(wanted: Wanted) -> bool:
    if wanted.digest:
        return is_of_folder(wanted.digest)
    return urls.is_local(wanted.source.url) and os.path.isdir(wanted.source.url)


def prefetch(node: Download, wanted: Wanted, context: BuildContext) -> float:
    """Fetch a resolved source ahead of its turn, unless it is extracted. Return its size."""
    try:
        return _prefetched(node, wanted, context)
    except Exception as error:
        require_tolerance(node.tolerance, error)
        return 0  # it is left out in its turn


def _prefetched(node: Download, wanted: Wanted, context: BuildContext) -> float:
    if wanted.bundle:
        return sum(stamp[0] for stamp in wanted.bundle.stamps if stamp)
    extract = ExtractOp(node.extraction, context) if node.extraction else None
    if extract and (entry := extract.cached(identity_of(wanted))):
        return entry.size
    if not (node.keep or urls.is_local(wanted.source.url)):
        return math.inf  # whoever parses it fetches it
    file = context.fetch(wanted, node)
    # A worker process could not take over what was extracted here while the file arrived.
    if extract and context.session.followers.has_followed(context.store, file, extract.node):
        trail = Trail.of(OneFile(file.name), range(1))
        extract.members(identity_of(wanted), file.name, trail, lambda its: its.fetch(wanted, node))
    return file.size
