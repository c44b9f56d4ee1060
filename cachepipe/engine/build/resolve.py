"""Finding the digest of a source, or the files of a listing, that the cache does not know."""

import functools
from contextlib import closing
from pathlib import Path

from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.scratch import Scratch
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.plan.origins import Download
from cachepipe.plan.resolvers import NOT_FETCHED
from cachepipe.sources import Fetcher, Listing, Source, Wanted, urls
from cachepipe.store import Store
from cachepipe.threads import map_in_threads


def resolve_all(
    context: BuildContext, unknown: list[Wanted], download: Download | None
) -> list[Wanted]:
    """`download` is the node that lists these sources, if one does."""
    resolve = functools.partial(_resolve, context, download)
    if len(unknown) == 1:
        return [resolve(unknown[0])]
    cluster = context.session.cluster
    window = max(DOWNLOADS_AT_ONCE, 2 * cluster.jobs if cluster else 0)
    return list(map_in_threads(resolve, unknown, window))


def must_fetch_any(context: BuildContext, all_wanted: list[Wanted]) -> bool:
    """Whether only a download can tell the digest of one of these URLs."""
    if context.session.resolver.refresh:
        return not all(wanted.digest for wanted in all_wanted)
    unknown = [wanted for wanted in all_wanted if not context.fetcher.known_digest(wanted)]
    ask = functools.partial(_digest_without_download, context)
    with closing(map_in_threads(ask, unknown, DOWNLOADS_AT_ONCE)) as digests:
        return not all(digests)


def _digest_without_download(context: BuildContext, wanted: Wanted) -> str | None:
    session = context.session
    if not wanted.reference or session.resolver.refresh:
        return None
    if session.remote:
        session.remote.pull(context.store, wanted.reference)
        if digest := context.fetcher.known_digest(wanted):
            return digest
    return context.fetcher.recognized(wanted)


def _resolve(context: BuildContext, download: Download | None, wanted: Wanted) -> Wanted:
    session, is_local = context.session, urls.is_local(wanted.source.url)
    if not is_local and (digest := _digest_without_download(context, wanted)):
        return wanted._replace(digest=digest)
    if not is_local and download and download.resolves_late:
        return wanted._replace(digest=NOT_FETCHED)
    if is_local or (cluster := session.cluster) is None:
        # Fetch only once, as a refresh would otherwise fetch again a download that has been
        # dropped.
        key = ("resolve", context.store.root, wanted)
        if not (is_local or context.keeps(download)):
            fetcher, refresh = context.fetcher_for(wanted, download), session.resolver.refresh
            identify = functools.partial(session.scratch.identify, fetcher, wanted, refresh=refresh)
            return wanted._replace(digest=session.once((*key, "unkept"), identify))
        file = session.once(key, lambda: context.fetch(wanted, download))
        context.note_input(wanted, file)
        return wanted._replace(digest=file._digest)
    # The shard may be built on another node, and then nothing would drop this one's download.
    drops = bool(session.exchange) and (session.spent.drops or not context.keeps(download))
    task = functools.partial(_digest_on_node, node_root(context), session.resolver.refresh, drops)
    found = session.once(("resolve", wanted), lambda: cluster.prepare(task)(wanted).result())
    context.fetcher.remember(wanted, found)
    return wanted._replace(digest=found)


def node_root(context: BuildContext) -> Path | None:
    """Return the root that a cluster's nodes use, or None if each has its own."""
    return None if context.session.exchange else context.store.root


def _digest_on_node(root: Path | None, refresh: bool, drops: bool, wanted: Wanted) -> str:
    fetcher = Fetcher(Store(root))
    if not drops:
        return fetcher.fetch(wanted, refresh=refresh)._digest
    with closing(Scratch(spares_root=False)) as scratch:
        return scratch.fetch(fetcher, wanted, refresh=refresh)._digest


def list_files(context: BuildContext, listing: Listing) -> list[Source]:
    session, store = context.session, context.store
    if session.remote and not session.resolver.refresh:
        session.remote.pull(store, listing.reference)
        if sources := listing.remembered(store):
            return sources
    home = session.scratch.stand_in_for(store)
    return session.once((store.root, listing.reference), lambda: list(listing.list_anew(home)))
