"""Where a dataset's results are: finding those of earlier builds, and adding new ones.

A finished pass leaves its tables in one file beside its rows. Until then it saves *journals*, which
are `results` entries whose keys begin alike for one dataset, so that one listing finds them.

Each pass has a *home*, which names its source. It takes only the results of that home, or of one
that the dataset no longer has. So equal items in two sources stay apart.
"""

import base64
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import xxhash

from cachepipe.arrow.files import mapped
from cachepipe.arrow.schema import RowType
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.results import TABLE, VALUES, Results, name_of
from cachepipe.engine.reuse.stored_rows import Part, StoredRows
from cachepipe.errors import CachepipeError
from cachepipe.limits import REUSE_MICROSECONDS
from cachepipe.log import log
from cachepipe.once import Once
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo, Staging, Store
from cachepipe.store.store import is_key
from cachepipe.store.upkeep.inventory import record_of
from cachepipe.threads import map_in_threads

if TYPE_CHECKING:
    from cachepipe.remote import Remote

BUNDLES = "/"  # the home of all bundles of small files. No file has this name
_MOST_BUILDS = 3  # a dataset that changes daily has many, and each has most of the same results
_MOST_OPEN_FILES = 16
_JOURNALS_AT_ONCE = 8


def _prefix(name: str) -> str:
    return xxhash.xxh3_64_hexdigest(name.encode(errors="surrogatepass"))


def file_name(dataset: str) -> str:
    """The name holds the dataset's, so one `stat` tells whether an entry is worth reading."""
    return f"results-{_prefix(dataset)}.bin"


def write_tables(staging: Staging, dataset: str, passes: Iterable[tuple[int, bytes]]) -> None:
    """Write each pass's tables, with the number of its first row."""
    with staging.create(file_name(dataset)) as file:
        for start, tables in passes:
            file.write(values.joined([start.to_bytes(8, "little"), tables]))


def passes_in(data: Any) -> Iterator[tuple[int, memoryview]]:
    pieces = values.split(memoryview(data).cast("B"))
    return ((int.from_bytes(start, "little"), next(pieces)) for start in pieces)


class Place(NamedTuple):
    id: EntryId
    is_remote: bool = False


class _Left(NamedTuple):
    """A table that an earlier build left."""

    table: memoryview
    facts: dict[str, Any]
    place: Place
    start: int  # of its pass's rows there


@dataclass(frozen=True, eq=False)
class Shelf:
    """It is sent to workers with a job. Each process reads the tables once."""

    name: str
    root: Path | None  # None for a node's own
    remote: "Remote | None"  # where results go too, if this machine's disk will not do
    program: str  # a digest of its folder
    free_items: int  # that are recorded however cheap they are
    least_seconds: float  # for an item, below which it is quicker to run than to record
    places: tuple[Place, ...]  # the journals, and then the entries that have tables beside rows
    homes: tuple[str, ...]  # of this build's passes
    once: Once = field(default_factory=Once)

    @classmethod
    def of(
        cls,
        name: str,
        store: Store,
        program: str,
        free_items: int,
        homes: Iterable[str] = ("",),
        remote: "Remote | None" = None,
        pushed_index: EntryId | None = None,
    ) -> "Shelf":
        places = [*_journals(name, store, remote), *_holders(name, store)]
        places += [Place(pushed_index, is_remote=True)] if pushed_index else []
        least = REUSE_MICROSECONDS.value / 1e6
        present = tuple(dict.fromkeys(homes)) if places else ()
        return cls(name, store.root, remote, program, free_items, least, (*places,), present)

    @property
    def store(self) -> Store:
        return Store(self.root)

    def is_held_here(self, home: str) -> bool:
        """Whether this machine has results that a pass of this home may take."""
        homes = (home, *self._heirs.get(home, ()))
        return any(
            not left.place.is_remote for each in homes for left in self._by_home.get(each, ())
        )

    def tables(self, run: str, home: str) -> list[Results]:
        found, name = [], name_of(run)
        for its_home in (home, *self._heirs.get(home, ())):
            for left in self._by_home.get(its_home, ()):
                if left.facts["run"] == name:
                    with _only_costing_work():
                        found.append(self._opened(left, run))
        return found

    def stretches(self, pass_key: str) -> list[Entry]:
        """Return the entries that hold rows of that very pass."""

        def by_pass() -> dict[str, list[Entry]]:
            found = defaultdict(list)
            for place in self.places:
                is_here = place.id.kind == "results" and not place.is_remote
                if is_here and (entry := record_of(self.store, place.id)) and "pass" in entry.meta:
                    found[entry.meta["pass"]].append(entry)
            return found

        return self.once("stretches", by_pass).get(pass_key, [])

    def values_of(self, entry_id: EntryId) -> Callable[[], Any]:
        return functools.partial(self._reader.values, entry_id)

    @contextmanager
    def staging(self, *, is_journal: bool) -> Iterator[tuple[Staging, EntryId]]:
        prefix = _prefix(self.name) if is_journal else ""
        entry_id = EntryId("results", (prefix + os.urandom(16).hex())[:32])
        with self.store.staging(entry_id.key) as staging:
            staging.name, staging.meta = self.name, {"is_journal": is_journal}
            yield staging, entry_id

    def unmap(self) -> None:
        """`prune` passes over an entry for as long as a file of it is mapped."""
        self._reader.unmap()

    def push(self, entry: Entry) -> None:
        if self.remote:
            with self.remote.writing() as writer, suppress(FileNotFoundError):  # it was pruned
                writer.put(entry)

    def remove(self, entry_ids: Sequence[EntryId]) -> None:
        self.discard(entry_ids := list(dict.fromkeys(entry_ids)))
        if self.remote and entry_ids:
            self.remote.remove(entry_ids)

    def discard(self, entry_ids: Iterable[EntryId]) -> None:
        """Remove entries from this machine."""
        store = self.store
        for entry_id in entry_ids:
            with suppress(CachepipeError):  # another user's, which only takes room
                store.discard(store.folder(entry_id))

    @property
    def _reader(self) -> "_Reader":
        return self.once("reader", lambda: _Reader(self.store, self.remote))

    @property
    def _by_home(self) -> dict[str, list[_Left]]:
        def read() -> dict[str, list[_Left]]:
            by_home = defaultdict(list)
            for tables in map_in_threads(self._tables_at, self.places, _JOURNALS_AT_ONCE):
                for left in tables:
                    by_home[left.facts["home"]].append(left)
            return dict(by_home)

        return self.once("tables", read) if self.places else {}

    @property
    def _heirs(self) -> dict[str, list[str]]:
        """For each new home, those that are gone and that it takes over, as after a renaming."""

        def paired() -> dict[str, list[str]]:
            by_home, present = self._by_home, set(self.homes)
            gone = [home for home in by_home if home not in present]
            finished = {h for h, all in by_home.items() if all[-1].place.id.kind != "results"}
            new = [home for home in self.homes if home not in finished]
            if len(new) == 1 and gone:
                return {new[0]: gone}
            return {home: [old] for home, old in zip(new, gone, strict=False)}

        return self.once("heirs", paired) if self.places else {}

    def _tables_at(self, place: Place) -> list[_Left]:
        with _only_costing_work():
            if (entry := self._reader.record(place)) is None:
                return []
            if TABLE in entry.files:
                tables = [(0, memoryview(self._reader.checked(place, TABLE).to_pybytes()))]
            elif file_name(self.name) in entry.files:
                passes = passes_in(self._reader.checked(place, file_name(self.name)).to_pybytes())
                tables = [(start, each) for start, all in passes for each in values.split(all)]
            else:
                return []
            return [_Left(each, Results.facts_in(each), place, start) for start, each in tables]
        return []

    def _opened(self, left: _Left, run: str) -> Results:
        results, facts, place = Results.from_bytes(left.table, run), left.facts, left.place
        if place.id.kind == "results":
            results.journal, results.values = place.id, self.values_of(place.id)
        elif is_key(facts.get("values")):
            results.values = self.values_of(EntryId("results", facts["values"]))
        if "schema" in facts:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(facts["schema"])))
            own = RowType(schema, facts["shape"])
            results.stored_rows = StoredRows(self._reader.parts(place), left.start, own)
        return results


@contextmanager
def _only_costing_work() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # it may be damaged in any way, or have been pruned
        log.info("cannot use some results of an earlier build: %s", error)


class _Reader:
    """Reads the files of entries here or in the remote. It checks each once, and keeps few open."""

    def __init__(self, store: Store, remote: "Remote | None") -> None:
        self._store, self._remote = store, remote
        self._sound: set[tuple[int, int, str]] = set()
        self._records: dict[Place, Entry | None] = {}
        self._open: dict[tuple[Place, str], Any] = {}

    def record(self, place: Place) -> Entry | None:
        if place not in self._records:
            if place.is_remote:
                entry = self._remote.record(self._store, place.id) if self._remote else None
            elif entry := record_of(self._store, place.id):
                beside = {n: FileInfo(*info) for n, info in entry.meta.get("index", {}).items()}
                entry = entry._replace(files=entry.files | beside)
            self._records[place] = entry
        return self._records[place]

    def checked(self, place: Place, name: str) -> pa.Buffer:
        if (entry := self.record(place)) is None:
            raise DamagedEntry(f"the {place.id.noun} {place.id.key} is gone")
        if place.is_remote and self._remote:
            with self._store.staging(entry.id.key) as staging:
                self._remote.copy_file(entry, name, staging, lambda size: None)
                return mapped(staging.folder / name)
        path, checksum = entry.folder / name, entry.files[name].checksum
        data, status = mapped(path), os.stat(path)
        if (identity := (status.st_ino, status.st_mtime_ns, checksum)) not in self._sound:
            if xxhash.xxh3_128_hexdigest(data) != checksum:
                raise DamagedEntry(f"{name} does not match its checksum")
            self._sound.add(identity)
        return data

    def values(self, entry_id: EntryId) -> pa.Buffer:
        place = Place(entry_id, is_remote=self.record(Place(entry_id)) is None)
        return self._kept_open(place, VALUES, lambda data: data)

    def parts(self, place: Place) -> list[Part]:
        """Return the files of the rows that the tables at `place` point at."""
        entry = self.record(place)
        if entry and place.id.kind == "references":
            entry = self.record(place := Place(EntryId("datasets", entry.meta["dataset"]), True))
        if entry is None:
            return []
        files = zip(entry.meta["parts"], entry.meta["part_rows"], strict=True)
        return [(rows, functools.partial(self.batches, place, name)) for name, rows in files]

    def batches(self, place: Place, name: str) -> list[pa.RecordBatch]:
        def read(data: pa.Buffer) -> list[pa.RecordBatch]:
            table = pa.ipc.open_file(data).read_all()
            table.validate(full=place.is_remote)  # or Arrow would trust its offsets
            return table.to_batches()  # type: ignore[no-any-return]

        return self._kept_open(place, name, read)  # type: ignore[no-any-return]

    def unmap(self) -> None:
        self._open = {key: each for key, each in self._open.copy().items() if key[0].is_remote}

    def _kept_open(self, place: Place, name: str, read: Callable[[pa.Buffer], Any]) -> Any:
        if (found := self._open.pop((place, name), None)) is None:
            try:
                found = read(self.checked(place, name))
            except Exception as error:  # it is not read again for each item
                found = str(error)
        self._open[place, name] = found
        for oldest in list(self._open)[:-_MOST_OPEN_FILES]:
            self._open.pop(oldest, None)
        if isinstance(found, str):
            raise DamagedEntry(found)
        return found


def _journals(name: str, store: Store, remote: "Remote | None") -> Iterable[Place]:
    keys: dict[str, bool] = {}
    if remote:
        from cachepipe.remote.builds import listed_keys

        with _only_costing_work():
            keys = dict.fromkeys(listed_keys(remote, "results"), True)
    with suppress(OSError):
        keys |= dict.fromkeys(os.listdir(store.base / "results"), False)
    ours = sorted(key for key in keys if key.startswith(_prefix(name)) and is_key(key))
    return [Place(EntryId("results", key), keys[key]) for key in ours]


def _holders(name: str, store: Store) -> Iterator[Place]:
    """Yield the unfinished builds' shards, and the newest builds, that have tables."""
    for kind, most in ("shards", None), ("datasets", _MOST_BUILDS):
        found, file = [], file_name(name)
        with suppress(OSError):
            for key in filter(is_key, os.listdir(top := f"{store.base}/{kind}")):
                with suppress(OSError):
                    found.append((os.stat(f"{top}/{key}/{file}").st_mtime_ns, key))
        yield from (Place(EntryId(kind, key)) for _, key in sorted(found)[::-1][:most])  # type: ignore[arg-type]
