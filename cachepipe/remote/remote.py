"""Copying entries to and from a remote cache.

An entry's files are named there by their checksums, and its record is written last. So whichever
of several pushes wrote the record, and however it ended, the files that the record names are whole.
"""

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING

from cachepipe import progress
from cachepipe.errors import CachepipeError, warn
from cachepipe.progress import Advance
from cachepipe.remote import reading
from cachepipe.sources import urls
from cachepipe.sources.net.transport import GaveUp, Refused, is_barred, is_offline
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo, Staging, Store
from cachepipe.store.entry import RECORD
from cachepipe.threads import map_in_threads

if TYPE_CHECKING:
    from cachepipe.remote.writing import Writer

_FILES_AT_ONCE = 4


class Remote:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.url = urls.normalized(url)
        self._is_unreachable = False
        # Why the last read that failed did so, in words that follow "The remote cache".
        self.fault = "is not asked, as CACHEPIPE_OFFLINE is set" if is_barred(self.url) else None

    def __str__(self) -> str:
        return urls.redacted(self.url)

    @property
    def is_writable(self) -> bool:
        return not urls.is_http(self.url)

    def url_of(self, entry_id: EntryId, file: FileInfo) -> str:
        return reading.url_of(self.url, entry_id, file.stored.checksum)

    def pull(
        self, store: Store, entry_id: EntryId, accept: Callable[[Staging], None] | None = None
    ) -> Entry | None:
        """Copy an entry into `store` if the remote has it. Any fault there is only a warning."""
        with self.forgiving(entry_id):
            if listed := self.read_record(store, entry_id):
                with store.staging(entry_id.key) as staging:
                    staging.name, staging.meta = listed.name, listed.meta
                    staging.inputs += listed.inputs
                    self._copy_files(listed, staging)
                    if accept:
                        accept(staging)
                    return store.publish(staging, entry_id, created=listed.created)
        return None

    def record(self, store: Store, entry_id: EntryId) -> Entry | None:
        """Return what the remote's record says, and store nothing."""
        with self.forgiving(entry_id):
            return self.read_record(store, entry_id)
        return None

    @contextmanager
    def forgiving(self, entry_id: EntryId) -> Iterator[None]:
        """Turn a fault in reading an entry into a warning."""
        with self._explaining(
            entry_id, lambda fault, advice: warn(f"{fault} Going on without it. {advice}")
        ):
            yield

    @contextmanager
    def insisting(self, entry_id: EntryId, consequence: str) -> Iterator[None]:
        """Turn a fault in reading an entry into an error."""

        def refuse(fault: str, advice: str) -> None:
            raise CachepipeError(f"{fault} {advice} {consequence}") from None

        with self._explaining(entry_id, refuse):
            yield

    @contextmanager
    def _explaining(self, entry_id: EntryId, tell: Callable[[str, str], None]) -> Iterator[None]:
        try:
            yield
            return
        except DamagedEntry as damage:
            fault = f"holds a damaged entry, {'/'.join(entry_id)}: {damage}"
            advice = "`cachepipe push --force` replaces it."
        except Refused as error:
            self._is_unreachable |= isinstance(error, GaveUp)
            fault, advice = f"cannot be read: {error}", "Check CACHEPIPE_REMOTE."
            if denial := re.match(r"HTTP 40[13][^:]*", str(error)):  # its advice is for a source
                fault = f"cannot be read: {denial[0]}"
                advice = "Check its credentials, which go in CACHEPIPE_REMOTE or in ~/.netrc."
        self.fault = fault
        tell(f"The remote cache {self} {fault}.", advice)

    def read_record(
        self, store: Store, entry_id: EntryId, *, must_know: bool = False
    ) -> Entry | None:
        """Like `record`, but a fault is raised, as `DamagedEntry` or `Refused`."""
        if self._is_unreachable or is_barred(self.url):
            return None
        if (
            must_know
            and not is_offline()
            and urls.is_local(self.url)
            and not os.path.isdir(self.url)
        ):
            raise Refused("there is no such folder")  # as when a disk is not mounted
        url = reading.url_of(self.url, entry_id, RECORD)
        if (record := reading.record_at(url, must_know=must_know)) is None:
            return None
        return reading.checked_record(record, store.folder(entry_id), entry_id)

    def copy_file(self, listed: Entry, name: str, staging: Staging, advance: Advance) -> None:
        """Fetch and check one file of a record. This raises `DamagedEntry` or `Refused`."""
        info = listed.files[name]
        reading.copy_file(self.url_of(listed.id, info), info, staging, name, advance)

    def _copy_files(self, listed: Entry, staging: Staging) -> None:
        with progress.meter(f"fetch {listed.name}", "B", listed.size) as advance:
            copy = functools.partial(self.copy_file, listed, staging=staging, advance=advance)
            for _ in map_in_threads(copy, listed.files, _FILES_AT_ONCE):
                pass

    def require_writable(self) -> None:
        if is_barred(self.url):
            raise CachepipeError(f"Cannot push to {self}, as CACHEPIPE_OFFLINE is set. Unset it.")
        if not self.is_writable:
            raise CachepipeError(
                f"Cannot push to {self}, as HTTP is only read. Push to the bucket or the folder "
                "that it serves."
            )

    def writing(self) -> "AbstractContextManager[Writer]":
        """Within this block, a remote that cannot be read or written is an error."""
        from cachepipe.remote.writing import writer_for

        self.require_writable()
        return writer_for(self.url)

    def push(self, entry: Entry, *, force: bool = False) -> bool:
        """Upload an entry, and return whether that was needed."""
        with self.writing() as writer:
            if not force and writer.holds(entry):
                return False
            try:
                entry.check_contents()
            except DamagedEntry as damage:
                raise CachepipeError(
                    f"{entry.name} was not pushed, as it is damaged here: {damage}. "
                    "Run `cachepipe verify --repair`, and warm it again."
                ) from damage
            with progress.meter(f"push {entry.name}", "B", entry.size) as advance:
                writer.put(entry, advance)
        return True

    def remove(self, entry_ids: list[EntryId]) -> None:
        """Clear entries away if that is allowed: left there, they only take room."""
        with suppress(CachepipeError), self.writing() as writer:
            writer.remove(entry_ids)
