"""The files that one root holds of a streamed dataset, under a cap that its processes share.

They lie in a `streamed` entry, beside a copy of the remote's record. There is no daemon, and no
ledger that a kill could leave wrong. The folder itself is the state:

    rows/<checksum>   a checked file. Whoever has it mapped holds a shared lock on it
    notes/<name>      a download under way, or the files that a reader wants. Its owner locks it

A note that nobody locks is of a process that died, and the next to look removes it.
"""

import enum
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cachepipe.remote.reading import text_of
from cachepipe.store.entry import RECORD, Entry, EntryId
from cachepipe.store.folders import make_folder
from cachepipe.store.locks import owner
from cachepipe.store.locks.file_holds import Hold, is_held
from cachepipe.store.locks.readers import hold_for_reading
from cachepipe.store.staging import Staging, sync_path, writing_to
from cachepipe.store.store import Store
from cachepipe.store.streamed import DATASET_RECORD, ROWS

_READER = "reader"
_SPARE_DISK_BYTES = 2**16  # for notes, and for files' last blocks


class Urgency(enum.IntEnum):
    """How soon a file is needed. A file may take the room of any that is needed later."""

    SPENT = 0
    NEXT_WINDOW = 1
    THIS_WINDOW = 2
    NOW = 3


class Note:
    def __init__(self, path: Path) -> None:
        self._hold, self._pid = Hold(path, os.O_RDWR | os.O_CREAT), os.getpid()
        self._hold.lock()
        self.path = path

    @property
    def is_ours(self) -> bool:
        """False in a forked child, and once the entry has been pruned."""
        return self._pid == os.getpid() and os.path.exists(self.path)

    def write(self, facts: Mapping[str, Any]) -> None:
        data = json.dumps(facts).encode()
        os.pwrite(self._hold.descriptor, data, 0)
        os.ftruncate(self._hold.descriptor, len(data))

    def remove(self) -> None:
        if self.is_ours:
            with suppress(OSError):
                self.path.unlink()
        self._hold.release()


class StreamedFiles:
    """`sizes` has each file's size by its checksum. The records count against `cap` too."""

    def __init__(
        self, store: Store, key: str, dataset: Entry, sizes: Mapping[str, int], cap: int
    ) -> None:
        self.store, self.id, self.cap = store, EntryId("streamed", key), cap
        self._dataset, self._sizes, self._total = dataset, sizes, sum(sizes.values())
        self.folder = store.folder(self.id)
        self._rows, self._notes = self.folder / ROWS, self.folder / "notes"
        self._lock = self.folder / "lock"
        self._arrivals: dict[str, int] = {}
        self._locks_work = True
        self.record_bytes = 0

    def prepare(self) -> None:
        """Make the entry, unless it is there."""
        if self.store.find(self.id) is None:
            with self.store.building(self.id, self._dataset.name) as staging:
                staging.meta["dataset"] = self._dataset.id.key
                staging.write(DATASET_RECORD, text_of(self._dataset))
                self.store.publish(staging, self.id)
        self._reading = hold_for_reading(self.folder)
        with writing_to(self.store.root):
            make_folder(self._rows, self.store.root)
            make_folder(self._notes, self.store.root)
            records = (self.folder / RECORD, self.folder / DATASET_RECORD)
            self.record_bytes = sum(map(os.path.getsize, records))
            with Hold(self._lock, os.O_RDWR | os.O_CREAT) as hold:
                hold.lock(wait=True)
                self._locks_work = is_held(self._lock)

    def has(self, checksum: str) -> bool:
        return os.path.exists(f"{self._rows}/{checksum}")

    def hold(self, checksum: str) -> Hold | None:
        """Keep a file from being dropped. Return None if it is not here."""
        try:
            hold = Hold(self._rows / checksum)
        except FileNotFoundError:
            return None
        hold.lock(shared=True, wait=True)
        status = os.fstat(hold.descriptor)
        if status.st_nlink and status.st_size == self._sizes[checksum]:
            return hold
        hold.release()
        if status.st_nlink:
            self.discard(checksum)
        return None

    def discard(self, checksum: str) -> None:
        with writing_to(self.store.root):
            (self._rows / checksum).unlink(missing_ok=True)

    def pressure(self) -> int:
        """Return a number that changes whenever a process lacks room because files are held."""
        try:
            return os.stat(self._lock).st_mtime_ns
        except OSError:
            return 0

    def announce(
        self, note: Note | None, facts: Mapping[str, Any], check: Callable[[list[Any]], None] | None
    ) -> Note:
        """Publish what a reader wants. `check` is given the other readers' facts, and may raise."""
        with self._turn():
            if check:
                check(self._readers())
            if note is None or not note.is_ours:
                note = Note(self._notes / owner.private_name(_READER))
            note.write(facts)
            return note

    def claim(self, checksum: str, urgency: Urgency) -> Note | None:
        """Reserve a file's room. Return None if it is here, is on its way, or must wait."""
        with self._turn():
            coming = [label for label, _ in self._live_notes(self._sizes)]
            if checksum in coming:
                return None
            # A download is renamed before its note goes, so this order cannot miss it.
            if self.has(checksum) or not self._make_room([*coming, checksum], urgency):
                return None
            return Note(self._notes / owner.private_name(checksum))

    @contextmanager
    def receiving(self, claim: Note, checksum: str) -> Iterator[Staging]:
        """Yield a place to write the file `checksum`, and then sync it and publish it by rename."""
        folder = self.store.tmp / claim.path.name
        file = folder / checksum
        try:
            with writing_to(self.store.root):
                make_folder(folder, self.store.root)
            yield Staging(self.store.root, folder)
            with writing_to(self.store.root):
                sync_path(file)
            with self._turn():
                os.rename(file, f"{self._rows}/{checksum}")
        finally:
            try:
                folder.rmdir()
            except OSError:  # the download failed, and left its file
                shutil.rmtree(folder, ignore_errors=True)
            claim.remove()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not os.path.exists(self._lock):  # it was pruned
            self.prepare()
        with writing_to(self.store.root), Hold.to_change(self._lock) as hold:
            hold.lock(wait=True)
            yield

    def _live_notes(self, labels: Container[str]) -> Iterator[tuple[str, Path]]:
        """Yield the notes with these labels, and remove those of processes that died."""
        for name in filter(owner.is_work, os.listdir(self._notes)):
            if (label := name.partition(".")[0]) not in labels:
                continue
            path = self._notes / name
            if is_held(path) if self._locks_work else not owner.is_abandoned(path):
                yield label, path
            else:
                shutil.rmtree(self.store.tmp / name, ignore_errors=True)
                path.unlink(missing_ok=True)

    def _readers(self) -> list[Any]:
        """Return the facts of the root's readers."""
        readers = []
        for _, path in self._live_notes([_READER]):
            with suppress(FileNotFoundError, ValueError):
                readers.append(json.loads(path.read_bytes()))
        return readers

    def _make_room(self, coming: Sequence[str], urgency: Urgency) -> bool:
        room, disk = self.cap - self.record_bytes, shutil.disk_usage(self.folder).free
        over_disk = sum(self._sizes[each] for each in coming) + _SPARE_DISK_BYTES - disk
        if self._total <= room and over_disk <= 0:
            return True
        here = [name for name in os.listdir(self._rows) if name in self._sizes]
        over_cap = sum(self._sizes[each] for each in {*here, *coming}) - room
        if max(over_cap, over_disk) <= 0:
            return True
        wanted: Counter[str] = Counter()
        for reader in self._readers():
            wanted |= Counter(reader["wants"])
        oldest_first = self._oldest_first(here)
        for level in range(urgency):
            is_blocked = False
            for name in (name for name in oldest_first if wanted[name] == level):
                if self._drop(name):
                    over_cap -= self._sizes[name]
                    over_disk -= self._sizes[name]
                else:
                    is_blocked = True
                if max(over_cap, over_disk) <= 0:
                    return True
            if is_blocked:
                os.utime(self._lock)  # see `pressure`
                return False
            # Only spent files give way to a disk that is smaller than the cap. If that is not
            # enough, and no download is left to wait for, the write reports a full disk.
            if over_cap <= 0:
                return len(coming) == 1 and urgency > Urgency.NEXT_WINDOW
        return False

    def _oldest_first(self, names: list[str]) -> list[str]:
        def arrival(name: str) -> int:
            with suppress(FileNotFoundError):
                return os.stat(self._rows / name).st_mtime_ns
            return 0

        known = self._arrivals
        self._arrivals = {name: known.get(name) or arrival(name) for name in names}
        return sorted(names, key=self._arrivals.__getitem__)

    def _drop(self, checksum: str) -> bool:
        with suppress(FileNotFoundError), Hold.to_change(self._rows / checksum) as hold:
            if not hold.lock():
                return False
            hold.path.unlink()
        self._arrivals.pop(checksum, None)
        return True
