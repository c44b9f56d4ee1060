"""Handing sources on while they arrive, for `download(keep=False)` and for a peek."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing

from cachepipe.engine.ops.extract import ExtractOp
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.inputs import sources_of
from cachepipe.engine.run.item_locations import OneFile, Trail
from cachepipe.plan.origins import Download, identity_of
from cachepipe.sources import File, Wanted, urls
from cachepipe.sources.local.folder_source import Folder


def flows_on(node: Download, context: BuildContext) -> bool:
    """Whether `as_they_arrive` runs this node."""
    session, stage = context.session, node.consumer
    if session.is_peek:
        return True
    # A download that breaks off must not have given rows, if it may be left out.
    if node.keep or node.extraction or node.skips or not session.policy.may_fetch:
        return False
    return stage is not None and stage.takes_streams and not stage.seeks


def as_they_arrive(
    node: Download, extract: ExtractOp | None, context: BuildContext
) -> Iterator[Block]:
    """Only a peek has an `extract` here. It starts no source before its turn."""
    from cachepipe.engine.run.unstored_download import Arriving

    session, fetcher = context.session, context.fetcher
    takes_streams = extract is not None or bool(node.consumer and node.consumer.takes_streams)
    started: deque[tuple[File, Trail]] = deque()

    def start(wanted: Wanted) -> File:
        if takes_streams and not urls.is_local(wanted.source.url):
            if file := session.scratch.take(context.store, wanted):
                return file
            if not (fetcher.cached if session.is_peek else fetcher.at_hand)(wanted):
                return Arriving.start(fetcher, wanted, is_peek=session.is_peek)
        return context.fetch(wanted, node)

    def hand_on_first() -> Iterator[Block]:
        file, trail = started[0]
        if extract is None:
            yield Block([file], trail)
        elif isinstance(file, Folder):
            yield extract.folder_members(file, trail)
        else:
            yield from extract.streamed(file, trail)
        if isinstance(file, Arriving):
            file.finish()
            file.close()
        started.popleft()

    try:
        with closing(sources_of(node, context)) as sources:
            for number, wanted in enumerate(sources):
                trail = Trail.of(OneFile(wanted.source.name), range(1), number)
                if extract and (blocks := _if_extracted(extract, wanted, trail, context)):
                    yield from blocks
                    continue
                started.append((start(wanted), trail))
                if session.is_peek or len(started) > 1:  # the next one connects meanwhile
                    yield from hand_on_first()
        while started:
            yield from hand_on_first()
    finally:
        for file, _ in started:
            if isinstance(file, Arriving):
                file.close()


def _if_extracted(
    extract: ExtractOp, wanted: Wanted, trail: Trail, context: BuildContext
) -> list[Block]:
    context.fetcher.copies.check([wanted])
    known = wanted._replace(digest=wanted.digest or context.fetcher.known_digest(wanted))
    if not (known.digest and extract.cached(identity := identity_of(known))):
        return []
    return extract.members(identity, wanted.source.name, trail, lambda its: its.fetch(known))
