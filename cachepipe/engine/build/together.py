"""What `warm` does for its datasets as a group, before their turns come."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from cachepipe.engine.build.miss import until_known
from cachepipe.engine.ops.download import prefetch
from cachepipe.engine.run import inputs
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.session import Session
from cachepipe.plan.bind import Parent
from cachepipe.plan.origins import Download
from cachepipe.sources import Wanted
from cachepipe.store import Store


def count_users(datasets: Sequence[Parent], session: Session) -> None:
    """Note what the datasets and their cold parents need, so that no source is dropped too early.

    Sources that a function makes are not known yet. At worst one of them is fetched twice.
    """
    pending, seen = list(datasets), set(datasets)
    for dataset in pending:
        if dataset.chain is None:
            continue
        sources: list[Wanted] = []
        with suppress(Exception):  # it comes up again when the dataset is bound
            for chain in dataset.chain.chains():
                manifests = (source for stage in chain.stages for source in stage.sources())
                sources += [Wanted(source, None, None) for source in manifests]
                if (download := Download.of(chain)) and download.lists_its_sources:
                    sources += inputs.sources_of(download, _context(dataset, session))
        session.cleanup.use(dataset.target, sources)
        for parent in cast(list[Parent], dataset.chain.parents()):
            if parent not in seen:
                seen.add(parent)
                with suppress(Exception):
                    pending += [] if parent.is_warm() else [parent]


def fetch_ahead(dataset: Parent, download: Download, session: Session) -> None:
    # The remote cache may have the rows, and make the downloads needless.
    if session.remote is None and download.keep:
        context = _context(dataset, session)
        bound = until_known(download.bind, context.binder, session)
        for wanted in bound.resolved:
            prefetch(bound, wanted, context)


def _context(dataset: Parent, session: Session) -> BuildContext:
    context = BuildContext(session, Store(dataset.root))
    return context.at(dataset.chain.root) if dataset.chain else context
