"""Making a dataset's entry, and the checks that it must pass before it is published."""

import warnings
from typing import NamedTuple

import pyarrow as pa

from cachepipe import progress
from cachepipe.errors import CachepipeError
from cachepipe.pipe.arrow_files import ArrowFile, read_batches
from cachepipe.pipe.functions import Call
from cachepipe.pipe.plan import Plan
from cachepipe.pipe.run import Run
from cachepipe.pipe.shards import can_shard, write_shards
from cachepipe.pipe.writer import Declared, write_plan
from cachepipe.store import DamagedEntry, Entry, EntryId, Staging


class Target(NamedTuple):
    """What is asked of the rows."""

    name: str
    declared: Declared
    expected_rows: int | None
    if_empty: str | None


def build(plan: Plan, run: Run, entry_id: EntryId, target: Target) -> Entry:
    session, name = run.session, target.name
    shards: list[EntryId] = []
    with run.store.building(entry_id, name) as staging:
        if can_shard(plan) and len(plan.origin.sources()) > (0 if session.ray else 1):
            shards = write_shards(plan, run, staging, target.declared)
        else:
            run.uses_cluster = session.ray is not None and not plan.sources()
            if session.ray and not run.uses_cluster:
                progress.say(
                    f"building {name} here and not on Ray, as its sources cannot be "
                    "built apart: every function needs parallel=True, and no zip or concat"
                )
            write_plan(plan, run, staging, target.declared)
        _check_count(staging, target)
        _warn_of_drift(plan, name)
        run.sign_off(staging)
        entry = run.store.publish(staging, entry_id)
    store = run.at(plan.root).store
    for shard in shards:
        store.discard(store.folder(shard))
    if session.exchange:
        session.exchange.remove(shards)
    return entry


def _check_count(staging: Staging, target: Target) -> None:
    rows = staging.meta["rows"]
    if rows == 0:
        if target.if_empty:
            raise CachepipeError(target.if_empty)
        columns, schema = target.declared
        if schema is None:
            schema = pa.schema([(name, pa.null()) for name in columns or ()])
        ArrowFile(staging, "rows.arrow", schema).close()
        staging.meta["parts"] = ["rows.arrow"]
    if target.expected_rows not in (None, rows):
        warnings.warn(
            f"{target.name} has {rows} rows, where the catalog says {target.expected_rows}. "
            "Its files match their digests, so the catalog or the parser is at fault.",
            stacklevel=1,
        )


def _warn_of_drift(plan: Plan, name: str) -> None:
    for function in (stage.function for stage in plan.stages if isinstance(stage, Call)):
        if function.has_drifted():
            label = getattr(function.fn, "__qualname__", type(function.fn).__name__)
            warnings.warn(
                f"While {name} was built, {label} changed a value that it captures. A hit will not "
                "repeat that change. Keep such work out of a cached stage, or pass key= if the "
                "change does not matter.",
                stacklevel=1,
            )


def check_fetched(staging: Staging) -> None:
    """Arrow trusts a file's offsets, so rows from elsewhere are validated before they are kept."""
    try:
        parts, shape, rows = (staging.meta[field] for field in ("parts", "shape", "rows"))
        if not parts or sorted(parts) != sorted(staging.files):
            raise ValueError("its parts are not its files")
        batches = [batch for name in parts for batch in read_batches(staging.folder / name)]
        for batch in batches:
            batch.validate(full=True)
        if sum(map(len, batches)) != rows or shape not in ("tuple", "list", "dict", "value"):
            raise ValueError("its rows are not what its record says")
    except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
        raise DamagedEntry(str(error)) from error
