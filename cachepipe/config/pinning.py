"""Finding the digests that a TOML file's sources lack."""

from pathlib import Path
from typing import NamedTuple

from cachepipe.config import lookup
from cachepipe.config.declared import is_folder
from cachepipe.config.editing import write_digests
from cachepipe.config.entries import ConfigEntry, entries_in, read_text
from cachepipe.config.schema import DeclaredEntry
from cachepipe.errors import CachepipeError
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.sources import Fetcher, Source, Wanted, digests
from cachepipe.sources.file import file_digest
from cachepipe.store import Store
from cachepipe.threads import map_in_threads


class Pin(NamedTuple):
    dataset: str
    name: str
    digest: str | None
    error: str | None = None


class _Unpinned(NamedTuple):
    entry: ConfigEntry
    source: Source
    catalog_digests: list[str]  # what a built-in dataset expects of this file


def pin_file(file: Path, refresh: bool = False) -> list[Pin]:
    """Pin all that can be fetched. The files stay in the cache, for the next warm."""
    text = read_text(file)
    unpinned = [each for entry in entries_in(file, text) for each in _unpinned(entry)]
    pins = list(map_in_threads(lambda u: _fetch(u, refresh), unpinned, DOWNLOADS_AT_ONCE))
    found = {
        (each.entry.position, pin.name): pin.digest
        for each, pin in zip(unpinned, pins, strict=True)
        if pin.digest
    }
    if found:
        write_digests(file, text, found)
    return pins


def unpinnable(file: Path) -> list[str]:
    """Return the names of the sources that are more than one file."""
    found = []
    for entry in entries_in(file, read_text(file)):
        single = {name for name, source in entry.sources().items() if not is_folder(source)}
        found += [name for name in entry.table.sources if name not in single]
    return found


def _unpinned(entry: ConfigEntry) -> list[_Unpinned]:
    expected: dict[str, list[str]] = {}
    if not isinstance(entry.table, DeclaredEntry):
        for file in lookup.choice_of(entry).catalog_files:
            for packing in file.packings:
                expected[packing.name] = [each.digest for each in file.packings if each.digest]
    return [
        _Unpinned(entry, source, expected.get(name, []))
        for name, source in entry.sources().items()
        if source.digest is None and not is_folder(source)
    ]


def _fetch(unpinned: _Unpinned, refresh: bool) -> Pin:
    entry, source, expected = unpinned
    try:
        file = Fetcher(Store(), check=True).fetch(Wanted(source, None, None), refresh=refresh)
        digest = file_digest(file)
        if expected and digest not in expected:
            as_catalog = (digests.of_file(file.path, digests.algorithm_of(d)) for d in expected)
            digest = next((found for found in as_catalog if found in expected), digest)
    except CachepipeError as error:
        return Pin(entry.name, source.name, None, str(error))
    if expected and digest not in expected:
        # With a digest of its own, a bad copy would never be checked against the catalog again.
        message = (
            f"{entry.written_at}: {source.name} is not {entry.name}'s own file, whose digest is "
            f'{expected[0]}. If other data is meant, write digest = "{digest}" yourself.'
        )
        return Pin(entry.name, source.name, None, message)
    return Pin(entry.name, source.name, digest)
