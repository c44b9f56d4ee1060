"""Getting the digests, listings and items that binding does not know.

A pipe that is iterated is not bound first. It asks for each as it comes to it.
"""

import functools
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from cachepipe.engine.run import function_state, scheduler
from cachepipe.engine.run.bad_items import require_tolerance
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.error_share import stop_if_hopeless
from cachepipe.engine.run.scratch import Scratch
from cachepipe.engine.run.session import Session
from cachepipe.errors import CachepipeError
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.plan.bind import NOT_FETCHED
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import Download
from cachepipe.plan.policy import NotCached, holding_users_code_to
from cachepipe.plan.unknowns import UnknownDigests, UnknownItems, UnknownListing
from cachepipe.sources import Fetcher, Listing, Source, Wanted, failed, urls
from cachepipe.sources.file import file_digest
from cachepipe.sources.refresh import refresh_listings_of
from cachepipe.store import Store
from cachepipe.threads import map_in_threads


def items(chain: Chain, context: BuildContext) -> Generator[Any, None, None]:
    """Run a chain, and store nothing but its downloads and extractions."""
    for function in chain.functions():
        function.note_first_use()
    guard = (
        function_state.looking
        if context.session.policy.allows == "peek"
        else function_state.passing
    )
    with guard(chain), closing(scheduler.run(chain, context)) as blocks:
        for block in blocks:
            yield from block.items()


def get_items(unknown: UnknownItems, session: Session) -> None:
    def run() -> None:
        context = BuildContext(session, unknown.store)
        with holding_users_code_to(session.policy):
            found = list(items(unknown.chain, context))
        session.cleanup.keep(context.inputs)
        session.answers.items[unknown.store.root, unknown.chain] = found, context.inputs

    session.once(("items", unknown.store.root, unknown.chain), run)


def get_listing(unknown: UnknownListing, session: Session) -> None:
    store, listing = unknown

    def list_files() -> Sequence[Source]:
        if session.remote and not session.policy.refresh:
            session.remote.pull(store, listing.reference)
            if session.policy.may_check:
                listing.check(store)
            if sources := listing.remembered(store):
                return sources
        if not session.policy.may_list:
            raise NotCached
        return list(listing.list_anew(session.scratch.stand_in_for(store)))

    key = (store.root, listing.reference)
    session.answers.listings[key] = session.once(key, list_files)


def get_digests(unknown: UnknownDigests, session: Session) -> None:
    context, sources = BuildContext(session, unknown.store), unknown.sources
    if session.policy.refresh:
        refresh_listings_of(wanted.source for wanted in sources)
    elif session.remote:
        _take_references(context, sources)
    tolerance = unknown.download.tolerance if unknown.download else None
    takes_marks = bool(session.remote and tolerance and tolerance.limit)
    takes_marks &= not (session.policy.refresh or session.policy.retry)

    def attempt(wanted: Wanted) -> tuple[Wanted, CachepipeError] | None:
        try:
            get(wanted)
        except CachepipeError as error:
            require_tolerance(tolerance, error)
            if session.policy.may_write:
                failed.mark(unknown.store, wanted, str(error))
            session.answers.failed[wanted] = True
            return wanted, error
        return None

    def get(wanted: Wanted) -> None:
        is_local = urls.is_local(wanted.source.url)
        digest = None if is_local else _digest_without_download(context, wanted)
        if takes_marks and not (digest or is_local) and _takes_mark(context, wanted):
            return
        if digest is None and not session.policy.may_fetch:
            raise NotCached
        if digest is None and (is_local or not unknown.spares_downloads):
            digest = _fetched_digest(context, cast("Download | None", unknown.download), wanted)
        if digest:
            session.answers.digests[unknown.store.root, wanted] = digest
        else:
            session.left_to_shards.add((unknown.store.root, wanted))

    if len(sources) == 1:
        attempt(sources[0])
        return
    cluster = session.cluster
    at_once = max(DOWNLOADS_AT_ONCE, 2 * cluster.jobs if cluster else 0)
    with closing(map_in_threads(attempt, sources, at_once)) as outcomes:
        stop_if_hopeless(filter(None, outcomes), tolerance, unknown.total)


def _takes_mark(context: BuildContext, wanted: Wanted) -> bool:
    """Learn from the remote cache that a URL was dead, which the key of a build there may hold."""
    store, remote, mark = context.store, context.session.remote, failed.mark_of(wanted)
    if remote is None or wanted in context.session.answers.failed or store.find(mark):
        return False
    return remote.pull(store, mark) is not None


def has_unasked(unknown: UnknownDigests, session: Session) -> bool:
    """Whether the digest of any of these sources might yet be had without a download."""
    return not session.left_to_shards.issuperset((unknown.store.root, w) for w in unknown.sources)


def sources_without_digest(chain: Chain) -> list[Wanted]:
    sources = chain.origin.resolved_sources()
    return [wanted._replace(digest=None) for wanted in sources if wanted.digest == NOT_FETCHED]


def _take_references(context: BuildContext, sources: list[Wanted]) -> None:
    """Learn from the remote cache what these URLs led to, and check that with their servers."""
    store, remote, asked = context.store, context.session.remote, context.session.left_to_shards

    def take(wanted: Wanted) -> None:
        assert remote and wanted.reference
        if not store.find(wanted.reference):
            remote.pull(store, wanted.reference)
        elif theirs := remote.record(store, wanted.reference):
            context.fetcher.copies.adopt(wanted, theirs.meta)

    unpinned = (w for w in sources if w.reference and not urls.is_local(w.source.url))
    unasked = [wanted for wanted in unpinned if (store.root, wanted) not in asked]
    list(map_in_threads(take, unasked, DOWNLOADS_AT_ONCE))
    context.fetcher.copies.check(unasked)


def _digest_without_download(context: BuildContext, wanted: Wanted) -> str | None:
    session = context.session
    is_asked = (context.store.root, wanted) in session.left_to_shards
    if not wanted.reference or session.policy.refresh or is_asked:
        return None
    if session.remote and (digest := context.fetcher.known_digest(wanted)):
        return digest
    return context.fetcher.copies.recognized(wanted) if session.policy.may_fetch else None


def _fetched_digest(context: BuildContext, download: Download | None, wanted: Wanted) -> str:
    """Each is fetched once, or a refresh would fetch again a download that has been dropped."""
    session, refresh = context.session, context.session.policy.refresh
    key = ("digest", context.store.root, wanted)
    is_local = urls.is_local(wanted.source.url)
    if not is_local and (cluster := session.cluster):
        # The shard may be built on another node, and then nothing would drop this one's download.
        drops = bool(session.exchange) and (session.cleanup.drops or not context.keeps(download))
        root = None if session.exchange else context.store.root
        task = functools.partial(_digest_on_node, root, refresh, drops)
        digest, proof = session.once(key, lambda: cluster.prepare(task)(wanted).result())
        context.fetcher.copies.remember(wanted, digest, proof)
        return str(digest)
    if is_local or context.keeps(download):
        return session.once(key, lambda: file_digest(context.fetch(wanted, download)))
    fetcher = context.fetcher_for(wanted, download)
    identify = functools.partial(session.scratch.identify, fetcher, wanted, refresh=refresh)
    return session.once((*key, "unkept"), identify)


def _digest_on_node(
    root: Path | None, refresh: bool, drops: bool, wanted: Wanted
) -> tuple[str, dict[str, Any]]:
    """Return a URL's digest, and the node's reference, which has its validators."""
    fetcher = Fetcher(Store(root))
    with closing(Scratch(spares_root=False)) as scratch:
        fetch = functools.partial(scratch.fetch, fetcher) if drops else fetcher.fetch
        digest = file_digest(fetch(wanted, refresh=refresh))
    return digest, fetcher.copies.recalled(wanted._replace(digest=digest))


def resolved(wanted: Wanted, download: Download, context: BuildContext) -> Wanted:
    """Return a source with its digest, which may take a download."""
    if wanted.digest:
        return wanted
    context.fetcher.copies.check([wanted])
    if (digest := context.binder.digest(wanted)) is None:
        if not context.session.policy.may_pull:
            raise NotCached
        answers = context.session.answers
        if not (download.skips and answers.failed.setdefault(wanted, False)):
            get_digests(UnknownDigests(context.store, [wanted], download), context.session)
        digest = answers.digests.get((context.store.root, wanted), failed.FAILED)
    return wanted._replace(digest=digest)


def listed(values: Iterable[Any], context: BuildContext) -> Iterable[Any]:
    """Return the files of a listing. Any other values are returned as they are."""
    if not isinstance(values, Listing):
        return values
    if context.session.policy.may_check:
        values.check(context.store)
    sources = (binder := context.binder).listed(values)
    if not binder.unknown:
        return sources
    if not binder.unknown[0].is_within(context.session.policy):
        raise NotCached
    get_listing(UnknownListing(context.store, values), context.session)
    return binder.listed(values)


def _is_url(item: object) -> bool:
    url = item.url if isinstance(item, Source) else item
    return isinstance(url, str) and not urls.is_local(url)


def sources_of(download: Download, context: BuildContext) -> Generator[Wanted, None, None]:
    """Yield a download's sources, as the stages that make them run."""
    if (upstream := download.upstream) is None:
        for wanted in download.resolved:
            yield from wanted.bundle or [wanted]
    elif (given := upstream.given_items) is not None:
        given = listed(given, context.at(upstream.root))
        if isinstance(given, list | tuple) and not context.session.is_peek:
            remote = filter(_is_url, given)
            context.fetcher.copies.check(download.wanted(remote, context.store))  # side by side
        yield from download.wanted(given, context.store)
    else:
        own = BuildContext(context.session, context.store, context.inputs)
        with closing(items(upstream, own)) as made:
            yield from download.wanted(made, context.store)
