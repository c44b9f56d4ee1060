"""Where a streamed dataset's files come from: the remote, each when it is needed, or this cache."""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from cachepipe import progress
from cachepipe.arrow.files import read_validated
from cachepipe.errors import CachepipeError
from cachepipe.keys.address import address_key
from cachepipe.log import Stopwatch, log
from cachepipe.remote import reading
from cachepipe.remote.layout import Layout
from cachepipe.remote.remote import Remote
from cachepipe.sources import urls
from cachepipe.sources.net.transport import GaveUp, Refused, is_barred
from cachepipe.store import DamagedEntry, Entry, Staging, Store
from cachepipe.store.locks.file_holds import Hold
from cachepipe.streaming.disk_cap import Note, StreamedFiles, Urgency
from cachepipe.streaming.prefetch import POLL_SECONDS, Prefetcher, reader_facts
from cachepipe.threads import checkpoint

PATIENCE_SECONDS = 900.0  # for a remote that gives nothing at all
FEWEST_WINDOWS = 2  # the one that is read, and the one that is fetched meanwhile
_SECONDS_BETWEEN_NOTICES = 60.0


class Patience:
    """Sits out a remote's failures, and says so now and then."""

    def __init__(self, remote: Remote | None, subject: str) -> None:
        self._remote, self._subject = remote, subject
        self._next_notice = 0.0
        self._failing_since: float | None = None

    def bear(self, error: Refused) -> None:
        """Return when it is time to try again, or raise if that is of no use."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        waited = now - self._failing_since
        what = f"Cannot fetch {self._subject} from the remote cache {self._remote}: {error}."
        if not isinstance(error, GaveUp):
            raise CachepipeError(f"{what} Check CACHEPIPE_REMOTE and its credentials.") from None
        if waited >= PATIENCE_SECONDS:
            raise CachepipeError(
                f"{what} It has failed for {waited / 60:.0f} minutes. No row was skipped: once it "
                "works, carry on from the last saved state."
            ) from None
        if now >= self._next_notice:
            self._next_notice = now + _SECONDS_BETWEEN_NOTICES
            progress.say(f"waiting for {self._remote}, to fetch {self._subject}: {error}")
        time.sleep(POLL_SECONDS)


def streamed_key(dataset: Entry, layout: Layout) -> str:
    """Two builds of one key may cut or compress their files differently, so the files count too."""
    names = "".join(file.stored.checksum for file in layout.files)
    return address_key("streamed", dataset.id.key, names)


class Reservation(Protocol):
    """One reader's share of the cap."""

    def want(self, now: Sequence[int], later: Sequence[int]) -> None: ...

    def start(self) -> None: ...

    def close(self) -> None: ...


class Supply(Protocol):
    """Where the files come from. They are known by their numbers."""

    def hold(self, number: int) -> tuple[Path, object]:
        """Return a file's path, and an object that keeps it there for as long as it lives."""

    def has(self, number: int) -> bool:
        """Whether the file is on this disk now."""

    def discard(self, number: int) -> None: ...

    def pressure(self) -> int:
        """Return a number that changes when a process waits for held files to be unmapped."""

    def ahead(self, windows: int, window: int) -> Reservation | None: ...


class LocalSupply:
    """The cache has the whole dataset, so nothing is fetched and nothing is dropped."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder, self._names = folder, names

    def hold(self, number: int) -> tuple[Path, object]:
        return self._folder / self._names[number], None

    def has(self, number: int) -> bool:
        return (self._folder / self._names[number]).exists()

    def discard(self, number: int) -> None:
        pass

    def pressure(self) -> int:
        return 0

    def ahead(self, windows: int, window: int) -> None:
        return None


class RemoteSupply:
    """Files are known by their numbers in `layout`."""

    def __init__(
        self,
        store: Store,
        remote: Remote | None,
        dataset: Entry,
        layout: Layout,
        cap: int,
        window: int,
    ) -> None:
        self.remote, self.dataset, self.layout, self.window = remote, dataset, layout, window
        self.checksums = [file.checksum for file in layout.files]
        sizes = dict(zip(self.checksums, [file.size for file in layout.files], strict=True))
        self._largest_first = sorted(sizes.values(), reverse=True)
        self.files = StreamedFiles(store, streamed_key(dataset, layout), dataset, sizes, cap)
        self.files.prepare()

    def hold(self, number: int) -> tuple[Path, Hold]:
        """Return a file's path, and what keeps it there. It is fetched or waited for if need be."""
        checksum, patience = self.checksums[number], Patience(self.remote, self._named(number))
        next_notice = time.monotonic() + _SECONDS_BETWEEN_NOTICES
        while (hold := self.files.hold(checksum)) is None:
            checkpoint()
            if claim := self.files.claim(checksum, Urgency.NOW):
                try:
                    self.download(number, claim)
                except Refused as error:
                    patience.bear(error)
                continue
            if time.monotonic() >= next_notice:
                next_notice += _SECONDS_BETWEEN_NOTICES
                progress.say(f"waiting for {self._named(number)}, or for room for it")
            # Looking for the file is cheap. A claim takes the lock that all processes share.
            for _ in range(10):
                if not self.files.has(checksum):
                    time.sleep(POLL_SECONDS / 10)
        return hold.path, hold

    def has(self, number: int) -> bool:
        return self.files.has(self.checksums[number])

    def discard(self, number: int) -> None:
        self.files.discard(self.checksums[number])

    def pressure(self) -> int:
        return self.files.pressure()

    def ahead(self, windows: int, window: int) -> Prefetcher:
        """Join the root's readers, or raise if the cap has no room for another."""
        facts = reader_facts(max(windows, FEWEST_WINDOWS), window)
        note = self.files.announce(None, facts, lambda others: self.check_cap([*others, facts]))
        return Prefetcher(self.files, self.checksums, self.download, facts, note)

    def download(self, number: int, claim: Note, arrived: Callable[[], None] | None = None) -> None:
        """Fetch, check and publish one file. A failure of the remote is raised as `Refused`."""
        checksum, watch = self.checksums[number], Stopwatch()
        with self.files.receiving(claim, checksum) as staging:
            if self.remote is None or is_barred(self.remote.url):
                why = "CACHEPIPE_OFFLINE is set" if self.remote else "CACHEPIPE_REMOTE is not set"
                raise CachepipeError(f"Cannot fetch {self._named(number)}, as {why}.")
            url = self.remote.url_of(self.dataset.id, self.layout.files[number])
            try:
                with suppress(DamagedEntry):  # It may have been damaged on the way.
                    return self._copy(url, number, staging, arrived)
                (staging.folder / checksum).unlink(missing_ok=True)
                self._copy(url, number, staging, arrived)
            except DamagedEntry as damage:
                raise CachepipeError(
                    f"The remote cache {self.remote} holds a damaged copy of "
                    f"{self._named(number)}, which was fetched twice: {damage}. No row was "
                    f"skipped. Run `cachepipe push --force {shlex.quote(self.dataset.name)}` where "
                    f"the dataset is whole. Or delete {urls.redacted(url)}, and run "
                    "`cachepipe warm --keep nothing` on the dataset."
                ) from None
            finally:
                log.debug("asked for %s, which took %s", self._named(number), watch)

    def _copy(
        self, url: str, number: int, staging: Staging, arrived: Callable[[], None] | None
    ) -> None:
        info, schema = self.layout.files[number], self.layout.schema
        reading.copy_file(url, info, staging, info.checksum, lambda size: None)
        if arrived:
            arrived()
        table = read_validated(staging.folder / info.checksum)
        if len(table) != self.layout.rows[number] or (schema and not schema.equals(table.schema)):
            raise DamagedEntry(f"{info.checksum} does not have the rows that its record lists")

    def check_cap(self, readers: Sequence[Any]) -> None:
        """Raise unless the cap holds the windows of all these readers, as their notes give them."""
        by_process: dict[str, list[Any]] = {}
        for reader in readers:
            by_process.setdefault(reader["process"], []).append(reader)
        # A process reads from one of its readers at a time, so only one needs to be ahead.
        counts = [
            max(max(each["files"] for each in own), sum(each["window"] for each in own))
            for own in by_process.values()
        ]
        if self._bytes_for(sum(counts)) <= self.files.cap:
            return
        # torchrun says how many ranks will share this root, before all of them have started.
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        processes = max(len(counts), int(ranks) if ranks.isdecimal() else 0)
        count = sum(counts) + (processes - len(counts)) * max(counts)
        who = f"{processes} processes on this root need" if processes > 1 else "reading needs"
        raise CachepipeError(
            f"max_size is {self.files.cap:,} bytes, which is too small to stream "
            f"{self.dataset.name} with window={self.window}: {who} room for "
            f"{min(count, len(self._largest_first)):,} of its files at once. Give "
            f'max_size="{_rounded_up(self._bytes_for(count))}" or more, or a smaller window.'
        )

    def _bytes_for(self, count: int) -> int:
        return sum(self._largest_first[:count]) + self.files.record_bytes

    def _named(self, number: int) -> str:
        return f"the file {self.layout.names[number]} of {self.dataset.name}"


def _rounded_up(size: int) -> str:
    """Return a size of at most four digits that is no less than `size`."""
    power = min(max(len(str(size)) - 2, 0) // 3, 4)
    return f"{-(-size // 1000**power)}{('B', 'kB', 'MB', 'GB', 'TB')[power]}"
