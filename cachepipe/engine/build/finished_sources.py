"""Telling when a build with no shards is through with a source, so that it can be dropped."""

import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cachepipe.engine.build.input_cleanup import Spent
from cachepipe.engine.run.blocks import Block, MemberBlock
from cachepipe.plan.bind import Target
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import identity_of
from cachepipe.plan.planner import plan
from cachepipe.reads.record import Reads
from cachepipe.sources import Wanted
from cachepipe.store import EntryId, Store


class Passed:
    """A stage may hold an item for any time, so a source is spent only once its items are freed."""

    def __init__(self, spent: Spent, target: Target, sources: Sequence[Wanted]) -> None:
        self._spent, self._target, self.sources = spent, target, sources
        self._left = Counter(map(identity_of, sources))  # a source may be listed twice
        self._held: list[tuple[weakref.ref[object], Wanted, list[EntryId]]] = []

    @classmethod
    def of(cls, spent: Spent, target: Target, chain: Chain) -> "Passed | None":
        """Return None if another process, or another pipe, may hold the items."""
        download = chain.origin.downloads
        if not (spent.drops and download and download.keep):
            return None
        if any(segment.is_parallel for segment in plan(chain).segments):
            return None
        others = {source.url for stage in chain.stages for source in stage.sources()}
        if any(source.url in others for source in download.sources()):
            return None
        return cls(spent, target, download.resolved)

    def watch(self, wanted: Wanted, block: Block) -> None:
        """Follow the one file, or the members, that a source gave."""
        owner: object
        if isinstance(block, MemberBlock):
            owner = block.content.extraction
            entries = [wanted.download, block.content.extraction.id]
        else:
            owner = block.content[0] = replace(block.content[0])  # the session keeps the original
            entries = [wanted.download]
        self._held.append((weakref.ref(owner), wanted, entries))

    def drop(self, store: Store, reads: Reads) -> None:
        if reads.has_cache_paths:  # a path may outlive its item
            return
        for each in [each for each in self._held if each[0]() is None]:
            self._held.remove(each)  # in place, since other threads add to it
            _, wanted, entries = each
            self._left[identity_of(wanted)] -= 1
            if not self._left[identity_of(wanted)]:
                self._spent.finish(self._target, wanted, store, entries)
