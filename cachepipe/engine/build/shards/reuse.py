"""Finding the shards that earlier builds of a dataset made, whether they finished or not."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cachepipe.arrow.files import read_batches
from cachepipe.arrow.schema import RowType
from cachepipe.engine.build.shards.index import Shard, index_name, read_index
from cachepipe.engine.build.shards.shard_files import Holder, Located
from cachepipe.store import DamagedEntry, Entry, Store
from cachepipe.store.upkeep.inventory import record_of
from cachepipe.threads import map_in_threads

# A dataset that grows daily has many old builds, and a new source is in none of them.
_LEAST_SHARDS_SEARCHED = 100_000
_CHECKSUMS_AT_ONCE = 4


def find_kept(
    store: Store,
    family: str,
    sources: list[str],
    accepts: Callable[[Located, int], bool],
    scratch: Path,
) -> dict[int, Located]:
    """Return, by each source's position, the newest shard that `accepts`. None is claimed yet."""
    found: dict[int, Located] = {}
    positions: dict[str, list[int]] = {}
    for position, source in enumerate(sources):
        positions.setdefault(source, []).append(position)
    most = max(_LEAST_SHARDS_SEARCHED, 4 * len(sources))
    for located in itertools.islice(_newest_first(store, family, scratch), most):
        for position in positions.get(located.shard.source, ()):
            if position not in found and accepts(located, position):
                found[position] = located
        if len(found) == len(sources):
            break
    return found


def all_kept(store: Store, family: str) -> dict[str, list[Located]]:
    """Return the newest shards by their source's key, to look at and not to claim."""
    found: dict[str, list[Located]] = {}
    for located in itertools.islice(_newest_first(store, family, Path()), _LEAST_SHARDS_SEARCHED):
        found.setdefault(located.shard.source, []).append(located)
    return found


def _newest_first(store: Store, family: str, scratch: Path) -> Iterator[Located]:
    entries = [
        entry
        for entry_id in (*store.ids("shards"), *store.ids("datasets"))
        if os.path.exists(store.folder(entry_id) / index_name(family))
        if (entry := record_of(store, entry_id))
    ]
    for entry in sorted(entries, key=lambda entry: entry.created, reverse=True):
        with suppress(DamagedEntry, PermissionError):
            yield from shards_in(entry, family, scratch)


def shards_in(entry: Entry, family: str, scratch: Path) -> list[Located]:
    shards, holder = read_index(entry, family), Holder(entry, scratch)
    return [Located(shard, holder) for shard in shards]


def claim(shards: Iterable[Located], *, check: bool) -> None:
    """Claim the shards' files. `Located.is_claimed` then tells which shards are whole."""
    files = {
        (holder, part): None
        for shard, holder in shards
        for part in holder.parts(shard.start, shard.stop)
    }
    if check:
        checks = map_in_threads(lambda f: f[0].claim(f[1], check=True), files, _CHECKSUMS_AT_ONCE)
        list(checks)
    else:
        for holder, part in files:
            holder.claim(part, check=False)


def unindexed_shard(entry: Entry, source: str, scratch: Path) -> Located:
    """Read a checked shard of the first release, which is one source's rows and has no index."""
    files = [read_batches(entry.folder / name) for name in entry.meta["parts"]]
    counts = [sum(map(len, batches)) for batches in files]
    kind = RowType(files[0][0].schema if files else None, entry.meta["shape"])
    shard = Shard(source, 0, sum(counts), entry.size, kind, entry.inputs, (), {})
    return Located(shard, Holder(entry._replace(meta=entry.meta | {"part_rows": counts}), scratch))
