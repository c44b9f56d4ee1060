"""Turning archives into their members."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.engine.ops.base import Op, as_file, runs
from cachepipe.engine.run.bad_items import leave_out
from cachepipe.engine.run.blocks import Block, MemberBlock, StreamedBlock
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import MembersAt, OneMember, Trail
from cachepipe.engine.run.parse_during_extraction import Listener
from cachepipe.extraction.broken_links import broken_links_in
from cachepipe.extraction.growing import Announcer, Portion
from cachepipe.extraction.in_place import FolderExtraction
from cachepipe.extraction.members import Extraction, decode_name, lasting
from cachepipe.plan import keys
from cachepipe.plan.stages import Extract
from cachepipe.sources.file import local_stamps
from cachepipe.sources.local.folder_source import Folder, Names, files_of
from cachepipe.store import Entry, EntryId, Staging
from cachepipe.table.index import Index
from cachepipe.threads import checkpoint

Get = Callable[[BuildContext], Any]


class _InPortion(NamedTuple):
    names: pa.Array
    first: int
    archive: Trail

    def name(self, position: int) -> str:
        member = decode_name(self.names[position - self.first].as_py())
        return OneMember(member, self.archive).name(0)


def _block_of(portion: Portion, trail: Trail) -> Block:
    members, first = portion.members(), portion.first
    names = _InPortion(portion.index[0]["name"], first, trail)
    return MemberBlock(members, Trail.of(names, range(first, first + len(members)), trail.source))


class _InFolder(NamedTuple):
    names: Names
    folder: Trail

    def name(self, position: int) -> str:
        return OneMember(self.names.at(position), self.folder).name(0)


@runs(Extract)
class ExtractOp(Op):
    def __init__(self, node: Extract, context: BuildContext) -> None:
        self.node, self._context = context.fingerprinted(node), context
        self._filepath_fn = node.filepath_fn.fn if node.filepath_fn else None

    def push(self, block: Block) -> Iterator[Block]:
        for index, item in enumerate(block.items()):
            file, trail = as_file(item, "extract"), block.trail.slice(index, index + 1)
            try:
                blocks = self._blocks_of(file, trail)
            except Exception as error:
                leave_out(self.node, error, trail, file)
            else:
                yield from blocks

    def _blocks_of(self, file: Any, trail: Trail) -> Iterable[Block]:
        """An archive that may be left out fails here, before it has given any member."""
        is_peek = self._context.session.is_peek
        if isinstance(file, Folder):
            return [self.folder_members(file, trail)]
        if self.node.is_extraction:
            identity = getattr(file, "_identity", None) or file.__cachepipe_key__()
            if not is_peek or self.cached(identity):
                return self.members(identity, file.name, trail, lambda _: file)
        elif self.node.skips and not is_peek:
            for _ in self.streamed(file := lasting(file), trail):
                checkpoint()
        return self.streamed(file, trail)

    def cached(self, identity: object) -> Entry | None:
        """Return an archive's extraction, if the cache has it."""
        plain = keys.extraction_id(identity, self.node)
        return self._context.look_up(plain, self.node.functions())

    def folder_members(self, folder: Folder, trail: Trail) -> Block:
        """Return a folder's files, which are the same under every layout."""
        self._context.stamps.update(local_stamps(folder))
        extraction = FolderExtraction.of(folder, self._filepath_fn)
        names = files_of(folder).names
        positions: Index = range(len(names))
        if len(extraction.rows) < len(names):
            kept = {row[1] for row in extraction.rows}
            positions = np.flatnonzero([name in kept for name in names])
        place = _InFolder(Names(extraction.top, self._context.store, names), trail)
        return MemberBlock(extraction.members(), Trail.of(place, positions, trail.source))

    def members(self, identity: object, name: str, trail: Trail, get: Get) -> list[Block]:
        """Return an archive's members. `get` fetches the archive, only if it must be extracted."""
        entry = self._ensure(keys.extraction_id(identity, self.node), name, get)
        return self._stored(entry, trail)

    def as_inflated(self, identity: object, name: str, trail: Trail, get: Get) -> Iterable[Block]:
        """Return the same members as soon as the first are there.

        Only a build gets them so early, as it stores nothing unless the archive proves sound.
        """
        context, entry_id = self._context, keys.extraction_id(identity, self.node)
        is_stored = context.keeps_extractions and self.node.layout == "packed"
        if not (is_stored and context.session.is_building):
            return self.members(identity, name, trail, get)
        audience = context.session.audience(context.store, entry_id)
        listener = Listener(audience, lambda: self._ensure(entry_id, name, get))
        if not listener.count:
            return self._stored(listener.entry.result(), trail)

        def blocks() -> Iterator[Block]:
            with closing(listener.portions()) as portions:
                yield from (_block_of(portion, trail) for portion in portions)
            yield from self._stored(listener.entry.result(), trail, listener.count, listener.id)

        return blocks()

    def _ensure(self, entry_id: EntryId, name: str, get: Get) -> Entry:
        layout, functions = self.node.layout, self.node.functions()

        def build(context: BuildContext, staging: Staging) -> None:
            from cachepipe.extraction.unpack import write_files, write_pack

            file, session, store = get(context), context.session, context.store
            context.stamps.update(local_stamps(file))  # an earlier stage may have fetched it
            staging.meta["layout"] = layout
            # The key is not final while a user's function runs, as it may read files. Until then
            # the members have a key of their own, under which nothing is ever found again.
            is_final = all(function.is_ours for function in functions)
            early_id = entry_id if is_final else entry_id._replace(key=os.urandom(16).hex())
            tell = session.audience(store, entry_id).tell

            def start(announcer: Announcer) -> None:
                announcer.start(early_id, tell)

            if session.followers.hand_over(store, file, self.node, staging, context.reads, start):
                return
            start(announce := Announcer(staging))
            with session.inflaters:
                if layout == "packed":
                    write_pack(file, self._filepath_fn, staging, announce)
                else:
                    write_files(file, self._filepath_fn, staging)

        return self._context.ensure(entry_id, name, build, functions)

    def _stored(
        self, entry: Entry, trail: Trail, start: int = 0, early_id: EntryId | None = None
    ) -> list[Block]:
        """Return the members from `start` on. Those before it had `early_id`, and so do these."""
        extraction = Extraction(entry.folder, early_id or entry.id, self.node.layout == "packed")
        members = extraction.members()[start:]
        stored = MembersAt(Path(str(entry.folder)), trail)  # which keeps no temporary folder
        positions = range(start, start + len(members))
        blocks: list[Block] = [MemberBlock(members, Trail.of(stored, positions, trail.source))]
        for link in broken_links_in(entry):
            its_trail = Trail.of(OneMember(link.name, trail), range(1), trail.source)
            blocks.append(Block([link], its_trail))
        return blocks

    def streamed(self, file: Any, trail: Trail) -> Iterator[Block]:
        """Yield an archive's members in one pass. In a peek they stand in for stored members."""
        from cachepipe.extraction.peeked import PeekedMember
        from cachepipe.extraction.unpack import stream_members

        node, context = self.node, self._context
        key = keys.extraction_id(file.__cachepipe_key__(), node).key
        lease = functools.partial(context.session.scratch.lease, context.store)
        with closing(stream_members(file, self._filepath_fn, key)) as members:
            for member in members:
                place = OneMember(member.name, trail)
                item = PeekedMember(member, node.layout, lease) if node.is_extraction else member
                yield StreamedBlock([item], Trail.of(place, range(1), trail.source))
