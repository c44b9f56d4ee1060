"""From a source to a file on this machine: the cache first, then each location in order."""

import functools
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cachepipe.errors import CachepipeError, FatalError
from cachepipe.log import Stopwatch, log
from cachepipe.sources import digests, failed, known, urls
from cachepipe.sources.copies import Copies
from cachepipe.sources.faults import fault_of
from cachepipe.sources.file import File, file_digest, known_as, stored_name
from cachepipe.sources.local import files, folder_source
from cachepipe.sources.location import address_of, servers_of, shared_address
from cachepipe.sources.mirrors import locations_of
from cachepipe.sources.net import pages
from cachepipe.sources.net.transport import CHUNK_BYTES, Refused, WrongContent, is_barred
from cachepipe.sources.source import Source
from cachepipe.sources.wanted import SourceChanged, Wanted, download_id
from cachepipe.store import Entry, Store

if TYPE_CHECKING:
    from cachepipe.sources.net.partial import Partial

_OTHER_START = "its file does not start with the bytes that were already read from another place"

# Reads a download while it grows. Its block is given a function to call with the verified file.
Follow = Callable[["Partial"], AbstractContextManager[Callable[[File], None]]]


def _not_followed(_: "Partial") -> AbstractContextManager[Callable[[File], None]]:
    return nullcontext(lambda file: None)


class _Tries:
    """The tries at a source's locations, and why each of them failed."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        self.is_fatal = False  # whether a location was not tried, or its file did not match its pin

    def among(self, locations: Iterator[Source]) -> Iterator[Source]:
        for location in locations:
            if is_barred(location.url):
                self._note(location, "not tried, because CACHEPIPE_OFFLINE is set")
                self.is_fatal = True
            else:
                yield location

    @contextmanager
    def at(self, location: Source) -> Iterator[None]:
        """A refusal ends only this block, so that the next location is tried."""
        watch, shown = Stopwatch(), urls.redacted(location.url)
        log.debug("trying %s for %s", shown, location.name)
        try:
            yield
        except Refused as refusal:
            log.debug("%s failed after %s: %s", shown, watch, refusal)
            self._note(location, refusal)
            self.is_fatal |= isinstance(refusal, WrongContent) and bool(location.digest)
        else:
            log.debug("got %s from %s in %s", location.name, shown, watch)

    def _note(self, location: Source, reason: object) -> None:
        self.failures.append(f"  {urls.redacted(location.url)}: {reason}")


class Fetcher(NamedTuple):
    store: Store
    check: bool = False  # read a cached download through before it is used
    # If False, nothing is written in `store`. An unpinned local source is then not hashed either,
    # since its digest would be lost: it gets a stand-in, which is in no cached entry's key.
    may_write: bool = True
    into: Store | None = None  # where new downloads go, if not into `store`
    follow: Follow = _not_followed
    may_ask: bool = True  # whether a copy is checked with its server before it is used

    @property
    def copies(self) -> Copies:
        return Copies(self.store, self.may_write, self.may_ask)

    def known_digest(self, wanted: Wanted) -> str | None:
        return known.digest_of(self.store, wanted)

    def fetch(self, wanted: Wanted, *, refresh: bool = False) -> File:
        """Return the file. `refresh` asks unpinned URLs again."""
        source = wanted.source
        failed.raise_again(self.store, wanted)
        refresh = refresh and not source.digest
        found = None if refresh else self.at_hand(wanted)
        if found:
            log.debug("hit: download %s", source.name)
        found = found or self._from_first_location(wanted, refresh)
        digest = source.digest or file_digest(found)
        if wanted.digest not in (None, digest):
            raise SourceChanged(wanted, digest)
        return known_as(found, digest, is_pin=bool(source.digest))

    def at_hand(self, wanted: Wanted) -> File | None:
        """Like `cached`, but it may ask the source's server about a copy from another address."""
        if (found := self.cached(wanted)) or wanted.digest:
            return found
        digest = self.copies.recognized(wanted)
        return self.cached(wanted._replace(digest=digest)) if digest else None

    def cached(self, wanted: Wanted) -> File | None:
        source = wanted.source
        if source.digest:
            candidates = [location.digest for location in (source, *source.mirrors)]
        elif urls.is_local(source.url):
            return wanted.as_hashed()
        else:
            self.copies.check([wanted])
            found = wanted.digest or self.known_digest(wanted)
            candidates = [] if found and self.copies.is_pointer(source, found) else [found]
        for digest in filter(None, candidates):
            if entry := self.store.find(download_id(digest, source.name), check=self.check):
                file, pin = _file_in(entry, source.name), source.digest
                return known_as(file, pin or digest, is_pin=bool(pin))
        return None

    def chunks(
        self, wanted: Wanted, opened: Callable[[Source, int | None], None], *, in_ranges: bool
    ) -> Generator[bytes, None, None]:
        """Yield a source's bytes as they arrive, and store nothing. Its end checks its digest.

        A later location takes over from one that fails, if it starts with the bytes given so far.
        `opened` is told the location and the size that it declares, before any of its bytes come.
        """
        from cachepipe.sources.net.stream import Given, checked

        def check_digest(digest: str) -> None:
            if not wanted.source.digest and wanted.digest not in (None, digest):
                raise SourceChanged(wanted, digest)

        given, tries = Given(_OTHER_START), _Tries()
        for location in tries.among(locations_of(wanted, self.store.root)):
            with tries.at(location):
                given.rewind()
                sized = functools.partial(opened, location)
                with closing(self._chunks_at(location, sized, in_ranges)) as chunks:
                    yield from filter(
                        None, map(given.fresh, checked(location, chunks, check_digest))
                    )
                given.check_end()
                return
        raise self._error(wanted, tries)

    def _chunks_at(
        self, location: Source, sized: Callable[[int | None], None], in_ranges: bool
    ) -> Generator[bytes, None, None]:
        from cachepipe.sources.net.stream import stream

        if urls.is_local(location.url) and location.digest:  # a wrong copy must not give any byte
            file = self.in_place(location)
            sized(file.size)
            with file.open() as opened:
                yield from iter(lambda: opened.read(CHUNK_BYTES), b"")
        else:
            is_pinned = bool(location.digest)
            yield from stream(
                location, is_pinned=is_pinned, in_ranges=in_ranges, shows_progress=True, sized=sized
            )

    def _from_first_location(self, wanted: Wanted, refresh: bool) -> File:
        tries = _Tries()
        for location in tries.among(locations_of(wanted, self.store.root)):
            with tries.at(location):
                # A local mirror of an unpinned URL is copied into the cache, where its digest finds
                # it.
                if urls.is_local(location.url) and (
                    location.digest or urls.is_local(wanted.source.url)
                ):
                    return self.in_place(location)
                return self._download(wanted, location, refresh)
        raise self._error(wanted, tries)

    def in_place(self, location: Source) -> File:
        """Return a local file or folder where it lies. Raises `Refused`."""
        if os.path.isdir(location.url):
            if location.digest:
                raise Refused("it is a folder, and only a file can have a digest")
            return folder_source.read_folder(
                self.store, location.url, location.name, hashes=self.may_write
            )
        path = Path(location.url)
        if self.may_write or location.digest:
            algorithm = digests.algorithm_of(location.digest)
            digest, stamp = files.digest(self.store, path, algorithm, may_write=self.may_write)
        else:
            digest, stamp = files.without_hashing(self.store, path)
        file = File(location.name, stamp[0], path, digest, _stamp=stamp)
        with file.open() as stream:
            if fault := fault_of(location, digest, file.size, stream.read(pages.HEAD_BYTES)):
                raise WrongContent(fault)
        return file

    def _download(self, wanted: Wanted, location: Source, refresh: bool) -> File:
        from cachepipe.sources.net import validators
        from cachepipe.sources.net.partial import partial_download
        from cachepipe.sources.net.transfer import transfer

        name, reference = wanted.source.name, wanted.reference
        goal = reference or download_id(str(location.digest), name)
        store, algorithm = self.into or self.store, digests.algorithm_of(location.digest)
        with store.lock(goal, name):
            if not refresh and (found := self.cached(wanted)):
                return found
            is_chained = bool(reference) and validators.is_chained(location)
            before = validators.look(location) if is_chained else None
            with (
                partial_download(store, goal.key, name, algorithm) as partial,
                self.follow(partial) as hand_on,
            ):
                transfer(location, partial)
                partial.finish()
                partial.staging.meta["digest"] = digest = partial.digest
                entry = store.publish(partial.staging, download_id(digest, name))
                hand_on(file := _file_in(entry, name))
            if reference:
                own = validators.of_download(location, partial.version)
                validator = (before and before.validator) if is_chained else own
                proof: dict[str, Any] = {"validators": [validator] if validator else []}
                if address_of(location) != address_of(wanted.source):
                    proof["mirror"] = address_of(location)
                self.copies.remember(wanted, digest, None if is_chained and not before else proof)
        return file

    def _error(self, wanted: Wanted, tries: _Tries) -> CachepipeError:
        source = wanted.source
        tried = dict.fromkeys(tries.failures)
        if urls.is_local(source.url):
            advice = "Check the path, and the digest if it has one."
            if any(mark in source.name for mark in "*?"):
                advice = "For the files that match a pattern, give the pipe Source.glob(pattern)."
        elif source.digest:
            spot = files.left_by_hand(self.store.root, wanted.folder, source.name)[0]
            advice = f"If you can fetch it by hand, put it at {spot} and run again."
        elif self.copies.is_outdated(wanted):
            advice = (
                "The file has changed since it was cached. To go on with the old copy, set "
                "CACHEPIPE_OFFLINE=1."
            )
        elif address_of(source) != shared_address(source) and self.copies.at_other_addresses(
            source
        ):
            advice = (
                "The cache has a copy that is not known to be for this login and these headers. "
                "Run this once where the server can be reached, and the copy is checked. To use it "
                "unchecked, leave them out of the source."
            )
        elif (named := servers_of(source)) and self.copies.at_other_addresses(source):
            advice = (
                f"The cache has a copy that is not known to be from {named[0]}, which the "
                "environment names. Run this once where that can be reached, and the copy is "
                "checked. To use it unchecked, unset the variable or profile that names the server."
            )
        else:
            advice = (
                "If you can fetch it by hand, give its path in place of the URL "
                f"(for a built-in dataset, with sources={{{source.name!r}: path}})."
            )
        kind = FatalError if tries.is_fatal else CachepipeError
        return kind("\n".join([f"Could not get {source.name}:", *tried, advice]))


def _file_in(entry: Entry, name: str) -> File:
    stored = stored_name(name)
    return File(
        name, entry.files[stored].size, entry.folder / stored, entry.meta["digest"], entry.id
    )
