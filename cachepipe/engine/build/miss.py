"""A miss: get what binding did not know, bind again, and in the end fetch or build the dataset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from cachepipe.engine.build import into_cache, into_remote
from cachepipe.engine.ops.base import TypesMisjudged
from cachepipe.engine.run import inputs
from cachepipe.engine.run.bad_items import UntriedFailures
from cachepipe.engine.run.session import Session
from cachepipe.errors import CachepipeError
from cachepipe.log import Stopwatch
from cachepipe.plan import notices
from cachepipe.plan.bind import (
    Binder,
    BoundDataset,
    Parent,
    Settled,
    Unknown,
    UnknownKey,
)
from cachepipe.plan.keys import bind_dataset
from cachepipe.plan.planner import plan
from cachepipe.plan.policy import NotCached, Policy, Status
from cachepipe.plan.reasons import suggest_adoption
from cachepipe.plan.unknowns import Unchecked, UnknownDigests, UnknownItems, UnknownListing
from cachepipe.sources import Fetcher, SourceChanged, Wanted, references, urls
from cachepipe.sources.failed import FAILED
from cachepipe.store import Entry, EntryId, Store

T = TypeVar("T")


class Obtained(NamedTuple):
    bound: BoundDataset  # with the key of `entry`, which holds the digests of any files it read
    entry: Entry
    status: Status


def obtain(
    dataset: Parent,
    bound: BoundDataset,
    session: Session,
    *,
    check: bool = False,
    at_remote: bool = False,
    follows_changes: bool = True,
) -> Obtained:
    """Return the dataset from this cache, or with `at_remote` from the remote, building if need be.

    Each turn of the loop finds out something that may change the key, and binds again.
    `follows_changes` says whether the key may change because a URL has new content.
    """
    watch = Stopwatch()
    built_first: set[Parent] = set()
    changed: set[EntryId | None] = set()

    def done(entry: Entry, status: Status) -> Obtained:
        if (claim := bound.target.claim) and status != "hit":
            references.remember(bound.store, claim[0], bound.target.name, claim[1])
        notices.tally(bound, entry, status, watch)
        if status == "built":  # any other use says so with its other notices
            notices.log_losses(bound, entry)
        return Obtained(replace(bound, id=entry.id), entry, status)

    while not (entry := into_remote.find(bound, session) if at_remote else bound.find(check=check)):
        if unknown := _needed_first(bound, session, at_remote):
            get(unknown, bound.settled, session)
            bound = _bind_again(dataset, session, session.policy, bound.settled)
            continue
        notices.log_miss(bound, watch)
        if not session.policy.may_pull:
            raise NotCached
        if bound is dataset.chosen:
            bound = _as_chosen(dataset, bound, session)
        elif learn_variants(bound, session):
            bound = _bind_again(dataset, session, session.policy)
            continue
        elif untried := _untried_failures(bound, session):
            if not at_remote and (fetched := into_cache.fetch(bound, session, check)):
                return done(*fetched)
            session.answers.failed |= dict.fromkeys(untried, False)
            bound = _bind_again(dataset, session, session.policy)
            continue
        elif cold := _cold_parents(bound, session, built_first):
            if not at_remote and (fetched := into_cache.fetch(bound, session, check)):
                return done(*fetched)
            built_first.update(cold)
            if _build_parents(cold, session):
                bound = _bind_again(dataset, session, session.policy)
                continue
        try:
            if at_remote:
                bound, entry = into_remote.build(bound, session)
                return done(entry, "built")
            bound, entry, status = into_cache.fetch_or_build(bound, session, check)
            return done(entry, status)
        except TypesMisjudged:
            continue  # its reader will now look at all rows first
        except UntriedFailures:
            if bound.retries:
                raise
            bound = replace(bound, retries=True)
        except SourceChanged as change:
            if not follows_changes or dataset.chain is None or change.wanted.reference in changed:
                raise
            changed.add(change.wanted.reference)
            _note_change(change, bound.input_store, session)
            bound = _bind_again(dataset, session, session.policy)
        except CachepipeError as error:
            suggest_adoption(error, bound)
            raise
    return done(entry, "hit")


def get(unknown: Sequence[Unknown], settled: Settled, session: Session) -> None:
    """Find these things out, so that the next binding knows them."""
    if not (allowed := [each for each in unknown if each.is_within(session.policy)]):
        raise NotCached
    for each in allowed:
        match each:
            case UnknownDigests():
                inputs.get_digests(each, session)
            case UnknownListing():
                inputs.get_listing(each, session)
            case Unchecked():
                each.get(session.policy)
            case UnknownItems():
                inputs.get_items(each, session)
                settled.nodes.clear()  # its functions may have changed what the others capture
            case UnknownKey():
                settled.parents[each.parent, each.policy] = _key_of(each, session)
                settled.nodes.clear()


def until_known(ask: Callable[[Binder], T], binder: Binder, session: Session) -> T:
    """Return what `ask` gives once it meets nothing unknown. `binder` may list some already."""
    while True:
        if binder.unknown:
            get(binder.unknown, binder.settled, session)
        with (binder := replace(binder, unknown=[], parents=[])).as_current():
            answer = ask(binder)
        if not binder.unknown:
            return answer


def _bind_again(
    dataset: Parent, session: Session, policy: Policy, settled: Settled | None = None
) -> BoundDataset:
    assert dataset.chain is not None
    binder = Binder(policy, session.answers, Store(dataset.root), settled=settled or Settled())
    return bind_dataset(dataset.target, dataset.chain, binder)


def _key_of(unknown: UnknownKey, session: Session) -> BoundDataset:
    dataset, bound, policy = unknown
    while bound.unknown:
        if not (needed := _needed_first(bound, session, at_remote=False)):
            return _build_first(dataset, bound, session)
        get(needed, bound.settled, session)
        bound = _bind_again(dataset, session, policy, bound.settled)
    return bound


def _needed_first(bound: BoundDataset, session: Session, at_remote: bool) -> list[Unknown]:
    """Return the unknowns that must be got before a build can start.

    That is all of them, unless downloads are to be dropped. Fetching every URL for its digest
    would then fill the disk, so the shard pipeline fetches each in its turn and makes the key last.
    """
    policy, chain, needed = session.policy, bound.chain, list(bound.unknown)
    if unchecked := [each for each in needed if isinstance(each, Unchecked)]:
        return list(unchecked)
    if not (needed and chain and policy.may_write and plan(chain).sharded):
        return needed
    if policy.keep == "all" and chain.keeps_downloads:
        return needed
    own = needed[0]  # an origin is bound before its stages
    if not (isinstance(own, UnknownDigests) and own.download):
        return needed
    if own.sources != inputs.sources_without_digest(chain):
        return needed
    if len(needed) > 1:
        return needed[1:]
    urls_to_fetch = sum(not urls.is_local(wanted.source.url) for wanted in own.sources)
    if urls_to_fetch < (1 if at_remote else 2):
        return needed
    return [own._replace(spares_downloads=True)] if inputs.has_unasked(own, session) else []


def learn_variants(bound: BoundDataset, session: Session) -> bool:
    """Ask the remote which files the builds of this dataset, and of its parents, read.

    Return whether that told anything new, in which case the dataset's key may be another.
    """
    has_learned = False
    for _, parent in bound.parents:
        has_learned |= learn_variants(parent, session)
    if (variants := bound.variants) and (remote := session.remote) and not bound.unknown:
        reference = variants.reference
        if session.is_first_time(reference) and (listed := remote.record(bound.store, reference)):
            has_learned |= variants.learn(listed)
    return has_learned and bound.chain is not None


def _untried_failures(bound: BoundDataset, session: Session) -> list[Wanted]:
    """Return the URLs that are only remembered to be dead. A build must find that for itself."""
    if not (bound.chain and bound.target.max_errors and session.policy.may_fetch):
        return []
    dead = (w._replace(digest=None) for w in bound.chain.resolved() if w.digest == FAILED)
    return [w for w in dead if w not in session.answers.failed and not urls.is_local(w.source.url)]


def _cold_parents(
    bound: BoundDataset, session: Session, built: set[Parent]
) -> dict[Parent, BoundDataset]:
    """Return the parents to build first. Any other is built when its rows are read."""
    parents = bound.parents if session.policy.may_fetch else ()
    waiting = ((parent, its) for parent, its in parents if parent not in built and not its.find())
    return {parent: its for parent, its in waiting if _goes_first(parent, its, session)}


def _goes_first(parent: Parent, bound: BoundDataset, session: Session) -> bool:
    # A key is final only once built if functions may read files, or items may fail. And a task
    # that waited for a dataset of the same `warm` could hold the worker that this dataset needs.
    if bound.variants or parent.name in session.warming:
        return True
    return any(_goes_first(*pair, session) for pair in bound.parents)


def _build_parents(cold: dict[Parent, BoundDataset], session: Session) -> bool:
    """Return whether the key of any has changed."""
    has_changed = False
    for parent, before in cold.items():
        now = _build_first(parent, parent.bound(session.policy, session.answers), session)
        has_changed |= now.id != before.id
    return has_changed


def _build_first(parent: Parent, bound: BoundDataset, session: Session) -> BoundDataset:
    bound, entry, status = obtain(parent, bound, session)
    if status != "built":
        notices.on_hit(bound, entry)
    parent.settle(bound)
    return bound


def _as_chosen(dataset: Parent, chosen: BoundDataset, session: Session) -> BoundDataset:
    """A used dataset keeps its key. It is built again only if its pipe still gives that."""
    if dataset.chain is None:
        return chosen
    now = _bind_again(dataset, session, session.policy)
    now = _key_of(UnknownKey(dataset, now, session.policy), session)
    return chosen if now.id == chosen.id else replace(chosen, chain=None)


def _note_change(change: SourceChanged, store: Store, session: Session) -> None:
    """A download was pruned, and its URL now has other content."""
    Fetcher(store).copies.remember(change.wanted, change.digest)
    session.answers.digests[store.root, change.wanted._replace(digest=None)] = change.digest
