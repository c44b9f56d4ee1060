"""Opening a dataset's copy in the remote cache, to be read file by file."""

import functools
import shlex
from pathlib import Path

from cachepipe.errors import CachepipeError, ProgramStopped, whole_number
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.pipe.use import allowance, for_building
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.notices import on_hit
from cachepipe.remote import Remote, team_cache
from cachepipe.remote.layout import layout_of, with_layout
from cachepipe.sources.net.transport import Refused, is_barred
from cachepipe.store import DamagedEntry, Entry, EntryId, Store
from cachepipe.store.sizes import bytes_in
from cachepipe.store.streamed import ROWS, streamed_dataset
from cachepipe.streaming.prefetch import reader_facts
from cachepipe.streaming.supply import (
    FEWEST_WINDOWS,
    LocalSupply,
    Patience,
    RemoteSupply,
    Supply,
    streamed_key,
)
from cachepipe.streaming.table import StreamedTable
from cachepipe.table.view import View


def open_stream(cached: CachedDataset, max_size: int | float | str, window: int) -> View:
    cap, window = _checked_size(max_size), whole_number("window", window, 1)
    bound, remote = _bound(cached), team_cache()
    dataset = _record(bound.store, remote, bound.id, cached.name)
    on_hit(bound, dataset)
    return _view(bound.store, remote, dataset, cap, window)


def _checked_size(size: int | float | str) -> int:
    if isinstance(size, str):
        return bytes_in(size)
    if isinstance(size, float) and size.is_integer():
        size = int(size)
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f'max_size must be a number of bytes, or text like "200GB", not {size!r}.')
    return whole_number("max_size", size, 1)


def _bound(cached: CachedDataset) -> BoundDataset:
    with for_building() as use:
        bound = cached.keyed(use)
        if bound.chain is None or bound.find():
            return bound
        from cachepipe.engine.build import miss

        # The key of a build whose functions read files is known from the remote's list of them.
        return cached.keyed(use) if miss.learn_variants(bound, use.session) else bound


def _record(store: Store, remote: Remote | None, entry_id: EntryId, name: str) -> Entry:
    """The remote's record comes first, as all ranks must cut the rows into the same files."""
    can_ask = remote is not None and not is_barred(remote.url)
    patience = Patience(remote, f"the record of {name}")
    while remote and can_ask:
        try:
            if listed := remote.read_record(store, entry_id):
                return listed
            break
        except Refused as error:
            patience.bear(error)
        except DamagedEntry as damage:
            raise _damaged(remote, name, damage) from None
    if not can_ask:
        for kept in (streamed_dataset(store, each) for each in store.ids("streamed")):
            if kept and kept.id == entry_id:
                return kept
    if whole := store.find(entry_id):
        return with_layout(whole)
    if remote is None:
        why = "CACHEPIPE_REMOTE is not set. Set it to where the dataset was pushed"
    elif not can_ask:
        why = "CACHEPIPE_OFFLINE is set. Unset it"
    else:
        why = (
            f"the remote cache {remote} does not show its build {entry_id.key}. stream builds "
            f"nothing: run `cachepipe warm` and `cachepipe push` on {name}, or build it with "
            'warm(..., keep="nothing"), and check that this machine may read the remote'
        )
    raise CachepipeError(f"Cannot stream {name}, as {why}.")


def _view(store: Store, remote: Remote | None, dataset: Entry, cap: int, window: int) -> View:
    name = dataset.name
    try:
        layout = layout_of(dataset)
    except DamagedEntry as damage:
        raise _damaged(remote, name, damage) from None
    if layout is None:
        raise CachepipeError(
            f"Cannot stream {name}: the release that pushed it did not record the "
            "rows in each file. On a machine with room for it, read it once without .stream(), and "
            f"run `cachepipe push --force {shlex.quote(name)}`."
        )
    supply: Supply
    whole, kept = store.find(dataset.id), None
    if whole and [whole.files[part] for part in whole.meta["parts"]] == layout.files:
        supply = LocalSupply(whole.folder, whole.meta["parts"])
    elif allowance() in ("look", "list"):
        folder = store.folder(EntryId("streamed", streamed_key(dataset, layout)))
        supply = _HeldAlready(name, folder / ROWS, [file.checksum for file in layout.files])
    else:
        supply = fetching = RemoteSupply(store, remote, dataset, layout, cap, window)
        fetching.check_cap([reader_facts(FEWEST_WINDOWS, window)])
        kept = fetching.files.id.key
    reopen = functools.partial(_reopen, store.root, dataset.id.key, name, kept, cap, window)
    return View.of(StreamedTable(dataset, layout.rows, layout.schema, reopen, supply, window))


class _HeldAlready(LocalSupply):
    """The files that earlier readers left here, for a command that fetches nothing."""

    def __init__(self, name: str, folder: Path, checksums: list[str]) -> None:
        super().__init__(folder, checksums)
        self._name = name

    def hold(self, number: int) -> tuple[Path, object]:
        if not self.has(number):
            raise ProgramStopped(subject=f"the rows of {self._name}, which are only in the remote")
        return super().hold(number)


def _reopen(root: Path, key: str, name: str, kept: str | None, cap: int, window: int) -> View:
    """Pickles name this function. They hold no URL, as that of a remote may hold a password."""
    store, remote, entry_id = Store(root), team_cache(), EntryId("datasets", key)
    dataset = streamed_dataset(store, EntryId("streamed", kept)) if kept else None
    return _view(store, remote, dataset or _record(store, remote, entry_id, name), cap, window)


def _damaged(remote: Remote | None, name: str, damage: DamagedEntry) -> CachepipeError:
    return CachepipeError(
        f"Cannot stream {name}, as the remote cache {remote} holds a damaged entry for it: "
        f"{damage}. Run `cachepipe push --force {shlex.quote(name)}` where the dataset is whole."
    )
