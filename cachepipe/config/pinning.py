"""Writing missing digests into a TOML file, and leaving the rest of it as it was."""

import os
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import InlineTable

from cachepipe.config import lookup
from cachepipe.config.entries import ConfigEntry, entries_in, read_text
from cachepipe.config.schema import DeclaredEntry
from cachepipe.errors import CachepipeError
from cachepipe.pipe.resolve import DOWNLOADS_AT_ONCE
from cachepipe.sources import Fetcher, Source, Wanted, digests
from cachepipe.store import Store
from cachepipe.threads import map_in_threads

_BOM = "\ufeff"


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
        if read_text(file) != text:
            raise CachepipeError(f"{file} was edited meanwhile, so it is left as it is. Pin again.")
        _replace(file, _with_digests(file, text, found))
    return pins


def _unpinned(entry: ConfigEntry) -> list[_Unpinned]:
    expected: dict[str, list[str]] = {}
    if not isinstance(entry.table, DeclaredEntry):
        for file in entry.choice(lookup.find).catalog_files:
            for packing in file.packings:
                expected[packing.name] = [each.digest for each in file.packings if each.digest]
    return [
        _Unpinned(entry, source, expected.get(name, []))
        for name, source in entry.sources().items()
        if source.digest is None
    ]


def _fetch(unpinned: _Unpinned, refresh: bool) -> Pin:
    entry, source, expected = unpinned
    try:
        file = Fetcher(Store(), check=True).fetch(Wanted(source, None, None), refresh=refresh)
        digest = file._digest
        if expected and digest not in expected:
            as_catalog = (digests.of_file(file.path, digests.algorithm_of(d)) for d in expected)
            digest = next((found for found in as_catalog if found in expected), digest)
    except CachepipeError as error:
        return Pin(entry.name, source.name, None, str(error))
    if expected and digest not in expected:
        # Pinning it would turn a bad copy into "other data", which nothing would question again.
        message = (
            f"{entry.written_at}: {source.name} is not {entry.name}'s own file, whose digest is "
            f'{expected[0]}. If other data is meant, write digest = "{digest}" yourself.'
        )
        return Pin(entry.name, source.name, None, message)
    return Pin(entry.name, source.name, digest)


def _with_digests(file: Path, text: str, found: dict[tuple[int, str], str]) -> str:
    body = text.removeprefix(_BOM)
    is_crlf = body.count("\r\n") == body.count("\n") > 0
    body = body.replace("\r\n", "\n") if is_crlf else body
    document: Any = tomlkit.parse(body)
    intended = tomllib.loads(body)
    for (position, name), digest in found.items():
        _add_digest(document["datasets"][position]["sources"], name, digest)
        sources = intended["datasets"][position]["sources"]
        before = sources[name]
        sources[name] = ({"url": before} if isinstance(before, str) else before) | {
            "digest": digest
        }
    edited: str = tomlkit.dumps(document)
    if _parsed(edited) != intended:
        listed = "".join(f'\n  {name}: digest = "{digest}"' for (_, name), digest in found.items())
        raise CachepipeError(
            f"{file} cannot be edited safely as it is laid out. Add these:{listed}"
        )
    return _BOM * text.startswith(_BOM) + (edited.replace("\n", "\r\n") if is_crlf else edited)


def _add_digest(sources: Any, name: str, digest: str) -> None:
    source = sources[name]
    if isinstance(source, str):
        fields = f"url = {source.as_string()}"  # type: ignore[attr-defined]
    elif isinstance(source, InlineTable):
        fields = source.as_string().strip()[1:-1].strip()
    else:
        source["digest"] = digest
        return
    sources[name] = tomlkit.value(f'{{ {fields}, digest = "{digest}" }}')


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _replace(file: Path, text: str) -> None:
    target = file.resolve()  # a link stays a link
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    try:
        # Private until it has the file's own mode, as a config may hold a token.
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())
        shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise CachepipeError(f"Cannot write {file}: {error.strerror}. It is unchanged.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
