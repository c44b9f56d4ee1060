"""A cache root, and the one way in which anything gets into it."""

import errno
import logging
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cachepipe.errors import CachepipeError
from cachepipe.log import log
from cachepipe.patterns import regex
from cachepipe.store.entry import FORMAT_VERSION, RECORD, DamagedEntry, Entry, EntryId, Kind
from cachepipe.store.folders import default_root, make_folder
from cachepipe.store.locks import owner
from cachepipe.store.staging import CacheWriteError, Staging, sync_path, writing_to

_KEY = regex(r"[0-9a-f]{32}")


def is_key(text: object) -> bool:
    return isinstance(text, str) and _KEY.fullmatch(text) is not None


class Store:
    """Making one does no I/O, and neither does finding an entry write anything."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        root = root or os.environ.get("CACHEPIPE_ROOT") or default_root()
        self.root = Path(root).expanduser().absolute()
        self.base = self.root / f"v{FORMAT_VERSION}"
        self.tmp = self.base / "tmp"
        self.locks = self.base / "locks"
        self._checked: set[object] = set()  # see Entry.check_contents

    def folder(self, entry_id: EntryId) -> Path:
        return self.base.joinpath(entry_id.kind, entry_id.key)

    def ids(self, kind: Kind) -> list[EntryId]:
        """List the published entries of one kind, damaged ones too."""
        # Whatever has another name was put there by a person.
        return [EntryId(kind, name) for name in sorted(self.listing(kind)) if is_key(name)]

    def listing(self, kind: Kind) -> list[str]:
        try:
            return os.listdir(self.base / kind)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
                raise
            return []

    def read(self, entry_id: EntryId, *, check: bool = False) -> Entry:
        """Return the entry or raise `DamagedEntry`. With `check`, every byte is read.

        Any other error means that a new build could not take its place.
        """
        folder = self.folder(entry_id)
        try:
            entry = Entry.read(folder, entry_id)
            if check:
                entry.check_contents(self._checked)
        except DamagedEntry:
            if os.path.lexists(folder):
                _refuse_if_foreign(folder)
            raise
        except PermissionError as error:
            raise CachepipeError(
                f"Cannot read {error.filename}: {error.strerror}. Ask its owner for access (a "
                "shared cache is warmed under umask 002), or choose another CACHEPIPE_ROOT."
            ) from error
        except OSError as error:
            raise CachepipeError(
                f"Cannot read the cache at {self.root}: {error}. Mend that, or choose another "
                "CACHEPIPE_ROOT."
            ) from error
        return entry

    def find(self, entry_id: EntryId, *, check: bool = False) -> Entry | None:
        try:
            return self.read(entry_id, check=check)
        except DamagedEntry:
            return None

    def why_missing(self, entry_id: EntryId) -> str:
        """Say, for the log, why `find` gave nothing."""
        if os.path.lexists(self.folder(entry_id)):
            return f"the entry {entry_id.key} is damaged"
        return f"no entry has the key {entry_id.key}"

    @contextmanager
    def building(self, entry_id: EntryId, name: str) -> Iterator[Staging]:
        """Yield the staging of an entry, after clearing away what a killed builder of it left."""
        self.clear_left_overs(entry_id.key)
        with self.staging(entry_id.key) as staging:
            staging.name = name
            yield staging

    def work(self, label: str = "") -> list[Path]:
        """List the unfinished work under `label`, or all of it."""
        try:
            names = sorted(os.listdir(self.tmp))
        except OSError:
            return []
        return [self.tmp / n for n in names if n.startswith(label) and owner.is_work(n)]

    def clear_left_overs(self, label: str) -> None:
        for left_over in filter(owner.owner_is_gone, self.work(label)):
            with suppress(CacheWriteError):  # another user's, which only takes room
                self.discard(left_over)

    def lock(self, entry_id: EntryId, subject: str) -> AbstractContextManager[None]:
        from cachepipe.store.locks.build_lock import build_lock

        with writing_to(self.root):
            make_folder(self.locks, self.root)
        path = self.locks / f"{entry_id.key}.lock"
        folder = self.folder(entry_id)
        was_there = os.path.exists(folder)
        return build_lock(path, subject, lambda: not was_there and os.path.exists(folder))

    @contextmanager
    def staging(self, label: str) -> Iterator[Staging]:
        """Yield a private folder, which is removed at the end unless it was published."""
        import shutil

        folder = self.tmp / owner.private_name(label)
        with writing_to(self.root):
            make_folder(folder, self.root)  # not mkdtemp, whose mode 0700 would ignore the umask
        try:
            yield Staging(self.root, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(
        self,
        staging: Staging,
        entry_id: EntryId,
        *,
        replace: bool = False,
        created: float | None = None,
    ) -> Entry:
        """Check, sync and rename. If a sound entry got there first, it stays and is returned.

        `created` is for a copy of an entry, which keeps the time at which that was built.
        """
        from cachepipe import progress

        folder = self.folder(entry_id)
        inputs = tuple(dict.fromkeys(staging.inputs))
        files = dict(staging.files)
        created = time.time() if created is None else created
        entry = Entry(folder, entry_id, staging.name, created, files, inputs, staging.meta)
        # These are never used without their checksums, and a dataset syncs the shards it keeps.
        is_lasting = entry_id.kind not in ("shards", "selections")
        staging.write(RECORD, entry.record())
        with writing_to(self.root):
            entry._replace(folder=staging.folder).check_sizes()
            if is_lasting:
                staging.sync()
            make_folder(folder.parent, self.root)
            while not _rename_unless_taken(staging.folder, folder):
                if not replace:
                    try:
                        return self.read(entry_id, check=True)
                    except DamagedEntry as damage:
                        if not os.path.lexists(folder):
                            continue  # it was pruned just now
                        progress.say(f"replacing the damaged entry for {entry.name}: {damage}")
                self._make_way(folder)
            if is_lasting:
                sync_path(folder.parent)
        level = logging.INFO if entry_id.kind == "datasets" else logging.DEBUG
        facts = (entry_id.noun, entry.name, f"{entry.size:,}", staging.watch)
        log.log(level, "published %s %s: %s bytes, made in %s", *facts)
        return entry

    def _make_way(self, folder: Path) -> None:
        from cachepipe import progress
        from cachepipe.store.foreign import why_foreign

        if (foreign := why_foreign(folder)) and foreign.may_move:
            kept = folder.with_name(f"{folder.name}.kept-{os.urandom(4).hex()}")
            with suppress(FileNotFoundError):
                folder.rename(kept)
                progress.say(f"moved {folder} to {kept.name}. {foreign.reason}")
        else:
            self.discard(folder)

    def discard(self, folder: Path) -> None:
        """Remove an entry or abandoned work. It goes by rename, so nobody sees half of it."""
        self.delete(self.set_aside(folder))

    def set_aside(self, folder: Path) -> Path:
        """Take the first and quick step of `discard`. Return what is left to `delete`."""
        self.require_ours(folder)
        trash = self.tmp / owner.private_name("trash")
        with writing_to(self.root):
            make_folder(self.tmp, self.root)
            with suppress(FileNotFoundError):
                folder.rename(trash)
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                trash.unlink()
        return trash

    def require_ours(self, path: Path) -> None:
        """Raise `ForeignEntry` unless `path` is this cache's to delete. All removals come here."""
        from cachepipe.store.foreign import ForeignEntry, why_foreign

        if path.parent in (self.tmp, self.locks) and owner.is_work(path.name):
            return
        if path.parent.parent != self.base or not is_key(path.name):
            raise ForeignEntry(f"{path} was left as it is. It is no entry of {self.root}.")
        if foreign := why_foreign(path):
            raise foreign.error(path)

    def delete(self, trash: Path) -> None:
        import shutil

        shutil.rmtree(trash, ignore_errors=True)


def _refuse_if_foreign(folder: Path) -> None:
    from cachepipe.store.foreign import why_foreign  # not needed by a hit

    if (foreign := why_foreign(folder)) and not foreign.may_move:
        raise foreign.error(folder) from None


def _rename_unless_taken(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            return False
        raise
    return True
