"""The ledgers of local sources, which are hashed again only when they change."""

import hashlib
import os
import stat
from pathlib import Path

from cachepipe.keys.address import address_key
from cachepipe.reads.digests import Stamp, stamp_of, stamps_of
from cachepipe.reads.ledger import Ledger, Row
from cachepipe.sources import digests, lfs
from cachepipe.sources.net import pages, transport
from cachepipe.store import Entry, EntryId, Staging, Store

LARGE_BYTES = 2**20
LFS_POINTER, WEB_PAGE = "lfs_pointer", "web_page"


class FolderLedger(Ledger):
    """Serves the folder, the globs and the lists of paths whose files lie under `folder`."""

    def __init__(self, store: Store, folder: str) -> None:
        super().__init__(store, folder_reference(folder), f"{os.path.basename(folder)}/")

    def _digest(self, path: str, size: int) -> tuple[str, str | None]:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            head = os.read(descriptor, min(size + 1, LARGE_BYTES))
        finally:
            os.close(descriptor)
        if len(head) == size:
            digest = f"sha256:{hashlib.sha256(head).hexdigest()}"
        else:  # a large file may have been a source by itself
            digest = known_digest(self._store, Path(path)) or digests.of_file(Path(path), "sha256")
        if lfs.is_pointer(head):
            return digest, LFS_POINTER
        return digest, WEB_PAGE if pages.is_stray_page(path, head[: pages.HEAD_BYTES]) else None


class _FileLedger(Ledger):
    """The ledger of one file. Its row is in the record itself, which saves two files."""

    def __init__(self, store: Store, path: Path, algorithm: str) -> None:
        super().__init__(store, reference_to(path, algorithm), path.name)
        self._path, self._algorithm = path, algorithm

    def known(self, stamp: Stamp) -> str | None:
        """A Git LFS pointer is never known, so that it is always checked against its pin."""
        (digest,), faults = self.recall([str(self._path)], [stamp])
        return digest if digest and not faults else None

    def _digest(self, path: str, size: int) -> tuple[str, str | None]:
        digest = digests.of_file(self._path, self._algorithm)
        return digest, LFS_POINTER if size in lfs.SIZES and lfs.is_pointer_at(self._path) else None

    def _read_rows(self, entry: Entry) -> dict[str, Row]:
        stamp, is_pointer = tuple(entry.meta["stamp"]), entry.meta.get(LFS_POINTER)
        if is_pointer is None:
            is_pointer = stamp[0] in lfs.SIZES and lfs.is_pointer_at(self._path)
        return {str(self._path): (stamp, entry.meta["digest"], LFS_POINTER if is_pointer else None)}

    def _write_rows(self, staging: Staging, paths: list[str], rows: list[Row]) -> None:
        ((stamp, digest, fault),) = rows
        staging.meta = {"digest": digest, "stamp": list(stamp)}
        if stamp[0] in lfs.SIZES:
            staging.meta[LFS_POINTER] = bool(fault)


def folder_reference(folder: str) -> EntryId:
    return EntryId("references", address_key("local files", folder))


def reference_to(path: Path, algorithm: str) -> EntryId:
    return EntryId("references", address_key("local", str(path), algorithm))


def known_digest(store: Store, path: Path) -> str | None:
    """Return the remembered digest of an unchanged file."""
    (stamp,) = stamps_of([str(path)])
    return _FileLedger(store, path, digests.DEFAULT_ALGORITHM).known(stamp) if stamp else None


def without_hashing(store: Store, path: Path) -> tuple[str, Stamp]:
    """Return the remembered digest, or else one that stands in for it during a peek."""
    stamp = _regular_stamp(path)
    known = _FileLedger(store, path, digests.DEFAULT_ALGORITHM).known(stamp)
    return known or digests.stand_in(str(path), stamp), stamp


def digest(
    store: Store, path: Path, algorithm: str, *, may_write: bool = True
) -> tuple[str, Stamp]:
    """Return a file's digest, and the stamp that it had then. Raises `Refused`."""
    ledger, stamp = _FileLedger(store, path, algorithm), _regular_stamp(path)
    if known := ledger.known(stamp):
        return known, stamp
    found, fault = ledger.hash(str(path), stamp)
    if not found:
        raise transport.Refused(fault)
    if may_write:
        ledger.save()
    return found, stamp


def _regular_stamp(path: Path) -> Stamp:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise transport.Refused("not a regular file or a folder")
        return stamp_of(path)
    except OSError as error:
        raise transport.Refused(str(error.strerror)) from error


def left_by_hand(root: Path, folder: str | None, name: str) -> list[Path]:
    """Return where a person, or torchtext, may have put a file. Errors suggest the first."""
    if folder is None:
        return [root / "datasets" / name]
    user_cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    torch_home = os.path.expanduser(os.environ.get("TORCH_HOME", f"{user_cache}/torch"))
    return [base / "datasets" / folder / name for base in (root, Path(torch_home, "text"))]
