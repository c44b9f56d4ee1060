"""`Dataset.errors`: the items that a build left out, as rows."""

import pyarrow as pa

from cachepipe.arrow.files import read_validated, removed
from cachepipe.errors import CachepipeError
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.pipe.info import unfetched_build
from cachepipe.plan.tolerance import ERRORS_FILE, ERRORS_SCHEMA
from cachepipe.remote import team_cache
from cachepipe.store import DamagedEntry, Entry, Store
from cachepipe.table.arrays import table_of_arrays
from cachepipe.table.checked import CheckedTable
from cachepipe.table.tables import Table
from cachepipe.table.view import View


def errors_of(source: CachedDataset | View) -> View:
    lists = [_read(build) for build in _builds(source) if ERRORS_FILE in build.files]
    listed = pa.concat_tables([ERRORS_SCHEMA.empty_table(), *lists])
    table = table_of_arrays(dict(zip(listed.column_names, listed.columns, strict=True)))
    return View.of(Table(table.columns, table.length, "dict"))


def _builds(source: CachedDataset | View) -> list[Entry]:
    if isinstance(source, CachedDataset) and (build := unfetched_build(source)):
        return [build]
    view = source if isinstance(source, View) else source.open()
    builds = (table.entry for table in view.sources if isinstance(table, CheckedTable))
    return list({build.id: build for build in builds}.values())


def _read(build: Entry) -> pa.Table:
    """The build may be only in the remote, as that of a streamed dataset is."""
    store = Store(build.folder.parents[2])
    if (here := store.find(build.id)) and ERRORS_FILE in here.files:
        try:
            return pa.ipc.open_file(here.read_checked(ERRORS_FILE)).read_all()
        except DamagedEntry as damage:
            raise removed(here.folder, damage) from None
    if (remote := team_cache()) is None:
        raise CachepipeError(
            f"The bad items of {build.name} are not in the cache at {store.root}. Set "
            "CACHEPIPE_REMOTE to where it was pushed."
        )
    with (
        store.staging(build.id.key) as staging,
        remote.insisting(build.id, f"The bad items of {build.name} are listed there."),
    ):
        remote.copy_file(build, ERRORS_FILE, staging, lambda size: None)
        return read_validated(staging.folder / ERRORS_FILE)
