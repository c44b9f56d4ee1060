"""Building a dataset source by source. Each source's rows are kept until the whole is published."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cachepipe.errors import CachepipeError
from cachepipe.pipe.arrow_files import mapped, removed
from cachepipe.pipe.downloads import Downloads
from cachepipe.pipe.functions import MapBatches
from cachepipe.pipe.manifest import FilterByManifest
from cachepipe.pipe.plan import Plan
from cachepipe.pipe.resolve import DOWNLOADS_AT_ONCE, node_root
from cachepipe.pipe.run import Run, Session
from cachepipe.pipe.stages import Read, Stage
from cachepipe.pipe.writer import Declared, Written, write_all, write_plan
from cachepipe.remote import Remote
from cachepipe.sources import Wanted
from cachepipe.store import Entry, EntryId, Staging, Store, key_of
from cachepipe.table.schema import RowConflict
from cachepipe.threads import map_in_threads

_LINE_NUMBER = np.dtype("<i8")


def can_shard(plan: Plan) -> bool:
    """Whether each source's rows depend on that source alone."""
    spans_sources = any(isinstance(s, MapBatches) and not s.per_source for s in plan.stages)
    return isinstance(plan.origin, Downloads) and not plan.keeps_state and not spans_sources


@dataclass(frozen=True)
class _Sharding:
    """All that is needed to build any one shard, on any machine."""

    name: str
    downloads: Downloads
    stages: tuple[Stage, ...]
    declared: Declared

    def plan(self, wanted: Wanted) -> Plan:
        return Plan(replace(self.downloads, resolved=(wanted,)), self.stages)

    def entry_id(self, wanted: Wanted) -> EntryId:
        return EntryId("shards", key_of("shard", self.name, self.plan(wanted), *self.declared))

    def build(self, session: Session, store: Store, wanted: Wanted) -> Entry:
        def write(staging: Staging) -> None:
            found: list[Any] = []
            run = Run(session, store, found=found)
            write_plan(self.plan(wanted), run, staging, self.declared)
            for number, lines in enumerate(found):
                staging.write(f"found-{number}.bin", lines.astype(_LINE_NUMBER).tobytes())
            run.sign_off(staging)

        label = f"{self.name} from {wanted.source.name}"
        return store.ensure(self.entry_id(wanted), label, write, check=True)

    def build_in_worker(self, root: Path | None, remote: Remote | None, wanted: Wanted) -> None:
        store = Store(root)
        with Session(jobs=1, remote=None) as session:
            entry = self.build(session, store, wanted)
        if remote:
            remote.push(entry)
            store.discard(entry.folder)


def write_shards(plan: Plan, run: Run, staging: Staging, declared: Declared) -> list[EntryId]:
    """Write the rows of a plan that `can_shard`. Return the shards, to be cleared away."""
    assert isinstance(plan.origin, Downloads)
    run = run.at(plan.root)
    sharding = _Sharding(staging.name, replace(plan.origin, resolved=()), plan.stages, declared)
    filters = [stage for stage in plan.stages if isinstance(stage, FilterByManifest)]
    lines_found: list[list[Any]] = [[] for _ in filters]
    used = []

    def rows() -> Iterator[Written | RowConflict]:
        assert isinstance(plan.origin, Downloads)
        try:
            for shard in _shards(sharding, plan.origin.resolved, run):
                used.append(shard.id)
                run.inputs += [shard.id, *shard.inputs]
                for number, lines in enumerate(lines_found):
                    lines.append(_lines_found(shard, number))
                files = {name: shard.files[name] for name in shard.meta["parts"]}
                yield Written(shard.folder, files, shard.meta["shape"])
        except RowConflict as conflict:
            yield conflict

    write_all(rows(), staging, declared)
    for stage, lines in zip(filters, lines_found, strict=True):
        found = np.zeros(len(stage.names(run).array), bool)
        found[np.concatenate(lines)] = True
        stage.check_found(run, found)
    return used


def _lines_found(shard: Entry, number: int) -> Any:
    try:
        return np.frombuffer(mapped(shard.folder / f"found-{number}.bin"), _LINE_NUMBER).copy()
    except OSError as error:
        raise removed(shard.folder, error) from error


def _shards(sharding: _Sharding, all_wanted: tuple[Wanted, ...], run: Run) -> Iterator[Entry]:
    session, cluster = run.session, run.session.cluster
    executor = cluster or session.cores
    remote = session.exchange
    # A few archives are better shared out member by member. A reader cannot be, so it goes whole.
    reads_text = any(isinstance(stage, Read) for stage in sharding.stages)
    goes_whole = cluster or len(all_wanted) >= executor.jobs * (1 if reads_text else 4)
    root = node_root(run) if cluster else run.store.root
    submit = executor.prepare(functools.partial(sharding.build_in_worker, root, remote))

    def find(entry_id: EntryId) -> Entry | None:
        return run.find(entry_id) or (remote.pull(run.store, entry_id) if remote else None)

    def get(wanted: Wanted) -> Entry:
        if not goes_whole:
            return sharding.build(session, run.store, wanted)
        entry_id = sharding.entry_id(wanted)
        if entry := find(entry_id):
            return entry
        if not cluster:
            sharding.downloads.prefetch(Run(session, run.store), wanted)
        submit(wanted).result()
        if entry := find(entry_id):
            return entry
        if not cluster:  # pruned, or cleared away by a rival builder
            return sharding.build(session, run.store, wanted)
        raise CachepipeError(
            f"A node built the rows of {wanted.source.name}, but this machine cannot see them. All "
            f"nodes must share the root {run.store.root}, or be able to write to CACHEPIPE_REMOTE."
        )

    window = max(DOWNLOADS_AT_ONCE, 4 * executor.jobs)
    return map_in_threads(get, all_wanted, window)
