"""What is checked, and noted in the record, between a dataset's last row and its publishing."""

import os

import pyarrow as pa

from cachepipe.arrow.files import ArrowFile, mapped, read_validated
from cachepipe.engine.build import losses
from cachepipe.engine.run import function_state
from cachepipe.engine.run.context import BuildContext
from cachepipe.errors import CachepipeError, warn
from cachepipe.plan import program_state
from cachepipe.plan.bind import BoundDataset, Target
from cachepipe.plan.cached_paths import root_digest
from cachepipe.plan.nodes import Chain
from cachepipe.plan.provenance import made_by
from cachepipe.plan.tolerance import ERRORS_FILE
from cachepipe.reads.record import Reads
from cachepipe.store import DamagedEntry, EntryId, Staging
from cachepipe.store.entry import FORMAT_VERSION
from cachepipe.store.temporary import UNKEPT
from cachepipe.store.upkeep.inventory import holds_text, kinds_with_paths_in, record_of


def conclude(chain: Chain, target: Target, context: BuildContext, staging: Staging) -> Reads:
    """Note in the record what made the rows, and return the files that the functions read."""
    if context.start:
        changes = function_state.changes_since(context.start, chain, target.name)
        program_state.note(target.name, chain, staging.meta, changes)
    declared = chain.sources() if context.reads.files else ()  # thousands take a while to list
    reads = context.final_reads(target.name, declared)
    staging.meta["made_by"] = made_by(chain, target.declared, reads)
    staging.meta["stages"] = context.tally.report()
    losses.conclude(context.bad_items, chain, staging)
    context.sign_off(staging)
    return reads


def refuse_temporary_paths(staging: Staging, name: str) -> None:
    if holds_text(staging.folder, staging.meta["parts"], f"/v{FORMAT_VERSION}/tmp/{UNKEPT}."):
        raise CachepipeError(
            f"The rows of {name} hold paths of files that download(keep=False) deletes. Leave out "
            "keep=False, or put the files' content in the rows."
        )


def note_cache_paths(dataset: BoundDataset, context: BuildContext, staging: Staging) -> None:
    """If the rows hold paths of files in the cache, list those entries for `prune` to keep."""
    parents = (record_of(dataset.store, each) for each in context.inputs if each.kind == "datasets")
    inherited = {
        EntryId(*pair)
        for parent in filter(None, parents)
        for pair in parent.meta.get("holds_paths", {}).get("entries", ())
    }
    if context.reads.has_cache_paths or inherited:
        refuse_temporary_paths(staging, dataset.target.name)
        kinds = kinds_with_paths_in(staging.folder, staging.meta["parts"])
        store = dataset.input_store
        held = {each for each in (*context.inputs, *inherited) if each.kind in kinds}
        if entries := sorted(each for each in held if os.path.exists(store.folder(each))):
            staging.meta["holds_paths"] = {"root": root_digest(store), "entries": entries}


def check_count(staging: Staging, target: Target, schema: pa.Schema | None = None) -> None:
    """`schema` is needed if there are no rows, or if their files are not in `staging`."""
    rows = staging.meta["rows"]
    if rows == 0:
        if target.if_empty:
            raise CachepipeError(target.if_empty)
        ArrowFile(staging, "rows.arrow", schema or target.declared.schema_of_no_rows()).close()
        staging.meta.update(parts=["rows.arrow"], part_rows=[0])
    elif target.declared.column_types:
        if schema is None:
            schema = pa.ipc.open_file(mapped(staging.folder / staging.meta["parts"][0])).schema
        target.declared.check_found(schema.names)
    if target.expected_rows not in (None, rows):
        warn(
            f"{target.name} has {rows} rows, where the catalog says {target.expected_rows}. "
            "Its files match their digests, so the catalog or the parser is at fault."
        )


def check_fetched(staging: Staging) -> None:
    """Validate rows from elsewhere before they are kept."""
    try:
        parts, shape, rows = (staging.meta[field] for field in ("parts", "shape", "rows"))
        if not parts or sorted(parts) != sorted(staging.files.keys() - {ERRORS_FILE}):
            raise ValueError("its parts are not its files")
        counts = [len(read_validated(staging.folder / name)) for name in parts]
        is_as_listed = sum(counts) == rows and staging.meta.get("part_rows", counts) == counts
        if not is_as_listed or shape not in ("tuple", "list", "dict", "value"):
            raise ValueError("its rows are not what its record says")
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedEntry(str(error)) from error
