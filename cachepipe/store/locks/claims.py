"""Which entries are in use, so that making room never takes one from a running build or reader.

A build lists its inputs in a file, which every machine on the root can see. A reader must write
nothing. It is known by its lock (see `readers`), and where locks do not work, by the files that it
has open or mapped, which Linux shows under /proc.

A user of an entry first claims it, then waits for any removal that is under way, and then checks
that the entry is still there. A remover takes the lock first and looks at the claims second. So
one of the two always sees the other.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from cachepipe.store.entry import FORMAT_VERSION, EntryId
from cachepipe.store.folders import make_folder
from cachepipe.store.locks import owner
from cachepipe.store.locks.build_lock import build_lock
from cachepipe.store.store import Store

_LABEL = "claims"
_REMOVAL_LOCK = "removal.lock"
_ENTRY = r"([a-z]+)/([0-9a-f]{32})"


class Claims:
    """The entries that one process's builds use, until `close`."""

    def __init__(self) -> None:
        self._files: dict[Path, Path] = {}  # by root
        self._listed: set[tuple[Path, EntryId]] = set()
        self._lock = threading.Lock()

    def add(self, store: Store, entry_ids: Iterable[EntryId]) -> None:
        # A root that is read-only still serves its inputs, and a full disk is reported elsewhere.
        with self._lock, suppress(OSError):
            if new := [each for each in entry_ids if (store.root, each) not in self._listed]:
                with open(self._file_in(store), "a", encoding="utf-8") as file:
                    file.write("".join(f"{kind}/{key}\n" for kind, key in new))
                self._listed.update((store.root, each) for each in new)

    def _file_in(self, store: Store) -> Path:
        if store.root not in self._files:
            make_folder(store.locks, store.root)
            for left in filter(owner.owner_is_gone, _claim_files(store)):
                with suppress(OSError):
                    left.unlink()
            self._files[store.root] = store.locks / owner.private_name(_LABEL)
        return self._files[store.root]

    def of_others(self, store: Store) -> set[EntryId]:
        return claimed(store, but=self._files.get(store.root))

    def close(self) -> None:
        with self._lock:
            for path in self._files.values():
                with suppress(OSError):
                    path.unlink()
            self._files, self._listed = {}, set()


def claimed(store: Store, but: Path | None = None) -> set[EntryId]:
    """Return the entries that running builds use."""
    found: list[Any] = []
    for path in _claim_files(store):
        if path != but and not owner.is_abandoned(path):
            with suppress(FileNotFoundError, PermissionError):
                found += re.findall(_ENTRY, path.read_text("utf-8", "replace"))
    return {EntryId(*pair) for pair in found}


def abandoned_claims(store: Store) -> list[Path]:
    return list(filter(owner.is_abandoned, _claim_files(store)))


def _claim_files(store: Store) -> list[Path]:
    return [path for path in store.locks.glob(f"{_LABEL}.*") if owner.is_work(path.name)]


def being_read(store: Store) -> set[EntryId]:
    """Return the entries with a file open or mapped in any process that this one may inspect."""
    pattern = re.compile(rf" (/.*?v{FORMAT_VERSION})/{_ENTRY}/")
    found: set[Any] = {each for text in _files_in_use() for each in pattern.findall(text)}
    # A process may know the root by another path, as through a bind mount.
    ours = {base for base in {base for base, _, _ in found} if _may_be(base, store.base)}
    return {EntryId(kind, key) for base, kind, key in found if base in ours}


def _may_be(path: str, base: Path) -> bool:
    try:
        return os.path.samefile(path, base)
    except OSError:
        return True  # a path inside a container, which may lead here


def _files_in_use() -> Iterator[str]:
    """Yield lines that end in a space and a path."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or it is another user's
            maps = os.fsdecode((process / "maps").read_bytes())
            yield from (line for line in maps.split("\n") if not line.endswith(" (deleted)"))
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    yield f" {os.readlink(descriptor)}"


def removing(store: Store) -> AbstractContextManager[None]:
    """Hold this from looking at what is in use until the other entries are out of their places."""
    with suppress(OSError):
        make_folder(store.locks, store.root)
    return build_lock(store.locks / _REMOVAL_LOCK, "the cache", lambda: False, verb="pruning")


def wait_for_removal(store: Store) -> None:
    if os.path.exists(store.locks / _REMOVAL_LOCK):
        with removing(store):
            pass
