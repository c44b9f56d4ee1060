"""Where downloads and extractions go when they are not to stay in the cache.

Each is published in a small cache of its own, which goes when the last item made from it is freed.
So it is verified like any other entry, and no other process comes to depend on it.
"""

import functools
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cachepipe.sources import Fetcher, File, Wanted
from cachepipe.sources.file import file_digest, path_of
from cachepipe.store import Store
from cachepipe.store.locks import owner
from cachepipe.store.staging import writing_to
from cachepipe.store.temporary import UNKEPT, Lease


class Scratch:
    """With `spares_root`, it uses the system's temporary folder and writes nothing in a cache."""

    def __init__(self, spares_root: bool) -> None:
        self._spares_root = spares_root
        self._waiting: list[Lease] = []
        self._swept: set[Path] = set()
        self._lock = threading.Lock()

    @functools.cached_property
    def _outside(self) -> Lease:
        with writing_to(Path(tempfile.gettempdir())):
            return Lease(Path(tempfile.mkdtemp(prefix="cachepipe-")))

    def _home(self, store: Store) -> tuple[Store, Lease | None]:
        with self._lock:
            if self._spares_root:
                return Store(self._outside.folder), self._outside
            if store.root not in self._swept:
                self._swept.add(store.root)
                store.clear_left_overs(UNKEPT)
            return store, None

    def stand_in_for(self, store: Store) -> Store:
        """Return where a peek may write records. It is `store` itself for anything else."""
        return self._home(store)[0]

    def lease(self, store: Store) -> Lease:
        home, parent = self._home(store)
        return Lease.on_new_folder(home, UNKEPT, parent)

    def fetch(self, fetcher: Fetcher, wanted: Wanted, *, refresh: bool = False) -> File:
        """Return the file from the cache if it is there, and otherwise a temporary one."""
        if file := self.take(fetcher.store, wanted):
            return file
        if not refresh and (file := fetcher.cached(wanted)):
            return file
        return self._download(fetcher, wanted, refresh)[0]

    def _download(self, fetcher: Fetcher, wanted: Wanted, refresh: bool) -> tuple[File, Lease]:
        with self.lease(fetcher.store).ended_on_error() as lease:
            file = fetcher._replace(into=Store(lease.folder)).fetch(wanted, refresh=refresh)
        return _under(lease, file), lease

    def identify(self, fetcher: Fetcher, wanted: Wanted, *, refresh: bool) -> str:
        """Fetch an unpinned URL for its digest. The file waits for one `take`, by any process."""
        file, lease = self._download(fetcher, wanted, refresh)
        resolved = wanted._replace(digest=file_digest(file))
        waiting = lease.folder.with_name(owner.private_name(_label_of(resolved)))
        with writing_to(fetcher.store.root):
            lease.folder.rename(waiting)
        self._waiting.append(Lease(waiting))
        return file_digest(file)

    def take(self, store: Store, wanted: Wanted) -> File | None:
        """Return the file that `identify` left, unless it has been taken."""
        if wanted.source.digest or not wanted.digest:
            return None
        home, parent = self._home(store)
        for waiting in home.work(_label_of(wanted)):
            with suppress(OSError):  # another process was quicker
                lease = Lease(waiting.rename(home.tmp / owner.private_name(UNKEPT)), parent)
                if file := Fetcher(Store(lease.folder)).cached(wanted):
                    return _under(lease, file)
        return None

    def close(self) -> None:
        for lease in self._waiting:
            lease.end()
        vars(self).pop("_outside", None)


def _label_of(resolved: Wanted) -> str:
    return f"{UNKEPT}-{resolved.download.key}"


def _under(lease: Lease, file: File) -> File:
    is_inside = path_of(file).is_relative_to(lease.folder)
    return replace(file, _path=lease.path(path_of(file))) if is_inside else file
