"""What ops use while they run: the cache, the workers, and a note of all that they read."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cachepipe.engine.run.bad_items import BadItems
from cachepipe.engine.run.function_state import Start
from cachepipe.engine.run.input_cleanup import PassingSources
from cachepipe.engine.run.session import Session
from cachepipe.engine.run.tally import Tally
from cachepipe.errors import CachepipeError, warn
from cachepipe.keys import Function
from cachepipe.log import log
from cachepipe.plan.bind import Binder, N, outside_binding
from cachepipe.plan.origins import Download
from cachepipe.plan.policy import NotCached
from cachepipe.plan.variants import Found, Variants
from cachepipe.reads.digests import Stamp
from cachepipe.reads.record import Reads
from cachepipe.reads.watch import Watch, watching
from cachepipe.sources import Fetcher, File, Source, Wanted, urls
from cachepipe.sources.file import (
    check_stamp,
    entry_of,
    file_digest,
    is_pinned,
    known_as,
    local_stamps,
)
from cachepipe.sources.net.transport import Refused
from cachepipe.store import Entry, EntryId, Staging, Store


@dataclass(eq=False, repr=False)
class BuildContext:
    """The making of one entry, or one pass over a pipe."""

    session: Session
    store: Store
    inputs: list[EntryId] = field(default_factory=list)
    stamps: set[tuple[str, Stamp]] = field(default_factory=set)  # of the local files that it read
    # Whether parallel stages may leave this machine, which files in its cache cannot.
    uses_cluster: bool = False
    keeps_evidence: bool = False  # whether `Op.evidence` will be asked for
    watch: Watch | None = None  # over the files that the build's functions read
    start: Start | None = None  # the program as a dataset's build found it
    reads: Reads = field(default_factory=Reads)
    tally: Tally = field(default_factory=Tally)  # counts nothing, unless a dataset is built
    passing: PassingSources | None = None  # releases the sources of a dataset with no shards
    keeps_extractions: bool = True  # if not, each lasts only as long as its members
    bad_items: BadItems = field(default_factory=BadItems)
    results: Any = None  # a `reuse.passes.Pass`, where a dataset's own stages may be reused
    is_input: bool = False  # whether it makes a manifest or the like, as even a bare pass may
    # For a reader of typed files, by its node's id, a record batch with its columns and no rows.
    columns_read: dict[int, Any] = field(default_factory=dict)
    checked_parents: dict[Path, Entry] = field(default_factory=dict)  # by folder

    def at(self, root: Path | None) -> "BuildContext":
        return self if root is None else replace(self, store=Store(root))

    @property
    def binder(self) -> Binder:
        """A pipe that is iterated without `.cache` is looked up bit by bit, as it runs."""
        return Binder(self.session.policy, self.session.answers, self.store, self.inputs)

    def fingerprinted(self, node: N) -> N:
        """Bind a node that has functions and no sources."""
        with outside_binding():
            return node.bind(self.binder)

    @property
    def fetcher(self) -> Fetcher:
        session = self.session
        may_write, may_ask = not session.is_peek, session.policy.may_check
        return Fetcher(self.store, session.checks_inputs, may_write, may_ask=may_ask)

    def fetcher_for(self, wanted: Wanted, download: Download | None) -> Fetcher:
        """Return a fetcher that runs the download's extraction, if any, while the file arrives."""
        session, extraction = self.session, download.extraction if download else None
        has_pin = wanted.source.digest is not None
        # A refresh most often brings the same file again, whose extraction is cached.
        is_needless = session.is_peek or (session.policy.refresh and not has_pin)
        if extraction is None or is_needless:
            return self.fetcher
        follow = functools.partial(session.followers.following, self.store, extraction, has_pin)
        return self.fetcher._replace(follow=follow)

    def keeps(self, download: Download | None) -> bool:
        """Whether the files that are fetched for this node go into the cache."""
        return not self.session.is_peek and (download is None or download.keep)

    def fetch(self, wanted: Wanted, download: Download | None = None) -> File:
        """Return a source's file. `download` is the node that lists it, with a bound extraction."""
        policy, fetcher = self.session.policy, self.fetcher_for(wanted, download)
        if not policy.may_fetch:
            return fetcher.cached(wanted) or self._own_file(wanted)
        if folder := self.session.answers.folders.get(wanted):
            self.note_input(wanted, folder)
            return folder
        refresh = policy.refresh and wanted.digest is None
        if not (self.keeps(download) or urls.is_local(wanted.source.url)):
            file = self.session.scratch.fetch(fetcher, wanted, refresh=refresh)
            self.session.claim(self.store, filter(None, [entry_of(file)]))
            self.note_input(wanted, file)
            return file
        fetch = functools.partial(fetcher.fetch, wanted, refresh=refresh)
        file = self.session.input(self.store, wanted, fetch, entry_of)
        self.note_input(wanted, file)
        return file

    def _own_file(self, wanted: Wanted) -> File:
        """A use that only looks may still read a local source where it lies."""
        if urls.is_local(wanted.source.url):
            with suppress(Refused):
                file = Fetcher(self.store, may_write=False).in_place(wanted.source)
                return known_as(file, wanted.digest or file_digest(file), is_pin=is_pinned(file))
        raise NotCached

    def note_input(self, wanted: Wanted, file: File) -> None:
        self.stamps.update(local_stamps(file))
        self.inputs += filter(None, [entry_of(file), wanted.reference])

    def ensure(
        self,
        entry_id: EntryId,
        name: str,
        build: Callable[["BuildContext", Staging], None],
        functions: Sequence[Function] = (),
    ) -> Entry:
        """Return an input of this build. If it is not there, `build` makes it in a new context.

        `functions` are those that `build` calls. The files that they read count for this build too.
        """
        work = functools.partial(self._ensure, entry_id, name, build, [*functions])
        if self.session.is_peek or not (self.keeps_extractions or entry_id.kind == "manifests"):
            entry, reads = work(is_temporary=True)  # the session would hold it to the end
            self.session.claim(self.store, [entry.id])
        else:
            entry, reads = self.session.input(self.store, entry_id, work, lambda made: made[0].id)
        self.inputs += [entry.id, *entry.inputs]  # all of them, as the entry itself may be pruned
        if reads:
            self.reads.update(reads)
        return entry

    def look_up(self, plain: EntryId, functions: list[Function]) -> Entry | None:
        """Return the entry that `ensure` would find, without reading it through."""
        variants = Variants.of(self.store, plain, functions)
        return self.store.find(variants.find(may_write=False).id if variants else plain)

    def _ensure(
        self,
        plain: EntryId,
        name: str,
        build: Callable[["BuildContext", Staging], None],
        functions: list[Function],
        is_temporary: bool = False,
    ) -> tuple[Entry, Reads | None]:
        store, policy = self.store, self.session.policy
        variants = Variants.of(store, plain, functions)

        def look_up() -> tuple[Found, Entry | None]:
            found = variants.find(may_write=policy.may_write) if variants else Found(plain)
            # A selection is small and is not synced, so it is always checked.
            check = self.session.checks_inputs or plain.kind == "selections"
            return found, store.find(found.id, check=check)

        def make(into: Store) -> tuple[Entry, Reads | None]:
            with into.building(plain, name) as staging:
                context = BuildContext(self.session, store, is_input=not is_temporary)
                with watching(Watch.over(functions), context.reads):
                    build(context, staging)
                if context.is_input and not self.session.checks_inputs:
                    self._check_entries([*self.inputs, *context.inputs], name)
                context.sign_off(staging)
                if variants is None:
                    return into.publish(staging, plain), None
                reads = context.final_reads(name)
                return replace(variants, store=into).publish(staging, reads, found.id), reads

        found, entry = look_up()
        if entry:
            log.debug("hit: %s %s", plain.noun, name)
            return entry, found.reads and found.reads.as_inputs()
        if not policy.may_fetch:
            raise NotCached
        log.debug("miss: %s %s: %s", plain.noun, name, store.why_missing(found.id))
        if is_temporary:
            with self.session.scratch.lease(store).ended_on_error() as lease:
                entry, reads = make(Store(lease.folder))
            return entry._replace(folder=lease.path(entry.folder)), reads
        # Making a selection twice costs less than locking it.
        with nullcontext() if plain.kind == "selections" else store.lock(plain, name):
            found, entry = look_up()
            return (entry, found.reads) if entry else make(store)

    def _check_entries(self, entry_ids: list[EntryId], name: str) -> None:
        """A pass without `.cache` has not checked its inputs, and is about to store something."""
        store = self.store

        def check(entry_id: EntryId) -> None:
            entry = store.find(entry_id)
            # What was stored during this pass was checked as it was written.
            if entry is None or self.session.started <= entry.created <= time.time():
                return
            if not store.find(entry_id, check=True):
                raise CachepipeError(
                    f"The cached {entry_id.noun} {entry.name} is damaged, so nothing was stored "
                    f"for {name}. Run `cachepipe verify --repair`, and then this program again."
                )

        for each in dict.fromkeys(entry_ids):
            if each.kind in ("downloads", "extractions", "manifests"):
                self.session.once((store.root, each, "checked"), functools.partial(check, each))

    def final_reads(self, name: str, declared: Iterable[Source] = ()) -> Reads:
        """Return the files that the entry depends on. None of its inputs may have changed."""
        if not self.reads.files:
            return self.reads
        reads = self.reads.without({source.url for source in declared})
        changed = {os.path.abspath(path): path.rstrip("/") for path in reads.changed()}
        for path in sorted(changed.keys() & reads.older_than_build - reads.remembered):
            raise CachepipeError(
                f"{changed[path]} changed while {name} was being built, after a function had read "
                f"it. The rows could be from both versions, so they were not stored. Build {name} "
                "again once nothing is writing to it. If the function itself has a tool write it, "
                "pass that tool the file's whole name, or use a temporary folder."
            )
        for path in sorted(changed.keys() & reads.remembered):
            warn(
                f"{changed[path]} has changed since this process loaded it for {name}. The rows "
                "are from its old content. For those of the new, start a new process."
            )
        # A file that came after the build began, and changed again, is a tool's scratch file.
        return reads.without(changed.keys() - reads.remembered - reads.missed)

    def check_unchanged(self) -> None:
        for path, stamp in self.stamps:
            check_stamp(path, stamp)

    def sign_off(self, staging: Staging) -> None:
        self.check_unchanged()
        staging.inputs += sorted(self.inputs)
