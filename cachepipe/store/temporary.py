"""Folders that last only as long as something refers to a path in them."""

import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath
from typing import Any, Self

from cachepipe.store.folders import make_folder
from cachepipe.store.locks import owner
from cachepipe.store.staging import writing_to
from cachepipe.store.store import Store

UNKEPT = "unkept"  # the label of such folders in a cache

_leases: "weakref.WeakValueDictionary[str, Lease]" = weakref.WeakValueDictionary()


class Lease:
    """Removes a folder when it is freed. After a kill, the folder is ordinary abandoned work."""

    def __init__(self, folder: Path, parent: "Lease | None" = None) -> None:
        self.folder, self._parent = folder, parent  # the lease on a folder around it
        self.end = weakref.finalize(self, _remove, folder, os.getpid())
        _leases[str(folder)] = self

    @classmethod
    def on_new_folder(cls, store: Store, label: str, parent: "Lease | None" = None) -> Self:
        folder = store.tmp / owner.private_name(label)
        with writing_to(store.root):
            make_folder(folder, store.root)
        return cls(folder, parent)

    @contextmanager
    def ended_on_error(self) -> Iterator[Self]:
        """An exception's traceback would otherwise keep the folder."""
        try:
            yield self
        except BaseException:
            self.end()
            raise

    def path(self, inside: Path) -> Path:
        """Return an equal path that keeps the folder for as long as it is referred to."""
        return _leased(str(inside), str(self.folder))


def _remove(folder: Path, pid: int) -> None:
    if os.getpid() == pid:  # a forked child frees its copy of the lease too
        shutil.rmtree(folder, ignore_errors=True)


class _LeasedPath(PosixPath):
    """Another process cannot hold the lease, but a path that comes back from it does again."""

    _home = ""
    _lease: Lease | None = None

    def __truediv__(self, name: Any) -> Any:
        return _leased(str(super().__truediv__(name)), self._home)

    def __reduce__(self) -> tuple[Any, ...]:
        return _leased, (str(self), self._home)


def _leased(text: str, home: str) -> Path:
    path = _LeasedPath(text)
    path._home, path._lease = home, _leases.get(home)
    return path
