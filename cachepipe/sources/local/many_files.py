"""A pipe's sources when many of them are local files: kept as columns, and hashed in one ledger.

A hit on 50,000 files would spend longer making a `Source` for each than on their `stat` calls.
"""

from __future__ import annotations

import functools
import itertools
import os
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys import key_of
from cachepipe.keys.values import TextPairs
from cachepipe.reads.digests import stamps_of
from cachepipe.sources import file, urls
from cachepipe.sources.local import files, folder_source
from cachepipe.sources.location import working_folder_of
from cachepipe.sources.source import LocalSources
from cachepipe.sources.wanted import ManySources, Wanted
from cachepipe.store import EntryId, Store

MANY = 32  # with fewer, each file has a record of its own, which any other pipe can use
_MANY_IF_TINY = 8  # files so small in all that hashing them again costs less than their records
_MOST_DRAWN_AHEAD = 1024
# From so many small files on, a shard holds a bundle of them. Below, each is parsed again alone.
_LEAST_BUNDLED = 1024
_LEAST_BUNDLED_IF_CHEAP = 8  # A reader takes less time over a small file than its shard does.
_USUAL_BUNDLE_FILES, _MOST_BUNDLE_FILES = 256, 2048
_USUAL_BUNDLE_BYTES = 4 * 2**20

Resolve = Callable[[list[Wanted]], list[Wanted]]


def resolve(
    sources: list[Wanted] | LocalSources,
    store: Store,
    rest: Resolve,
    listed: dict[Wanted, file.File],
    *,
    is_listing: bool,
    may_write: bool,
) -> tuple[Sequence[Wanted], list[EntryId]]:
    """Give each source its digest, and name the ledgers that were used.

    `rest` resolves the URLs, and any local file that needs a closer look or an error of its own.
    Each folder that is a source goes into `listed`, so that a build need not list it again.
    """
    used: list[EntryId] = []

    def if_folder(wanted: Wanted) -> Wanted:
        url, name = wanted.source.url, wanted.source.name
        if not wanted.digest and urls.is_local(url) and os.path.isdir(url):
            with suppress(CachepipeError):  # fetching will raise it again, and looking must not
                folder = folder_source.read_folder(store, url, name, may_write=may_write)
                used.append(files.folder_reference(url))
                wanted = wanted._replace(digest=file.file_digest(folder))
                listed[wanted] = folder
        return wanted

    def others(all_wanted: list[Wanted]) -> list[Wanted]:
        return rest(list(map(if_folder, all_wanted)))

    many = _columns(sources)
    regular = _regular_files(many) if len(many) >= min(MANY, _MANY_IF_TINY) else []
    if _share_a_ledger(many, regular):
        if is_listing and isinstance(sources, LocalSources):
            folder = sources.folder
        else:
            folder = _common_folder([many.paths[at] for at in regular])
        ledger = files.FolderLedger(store, folder)
        _vouch(many, regular, functools.partial(ledger.hashes, may_write=may_write))
        used.append(ledger.id)
        left = [] if all(many.digests) else [at for at, d in enumerate(many.digests) if not d]
        for at, wanted in zip(left, others([many[at] for at in left]), strict=True):
            many.others[at] = wanted
        return many, used
    few = sources if isinstance(sources, list) else [Wanted(s, None, None) for s in sources]
    return tuple(others(few)), used


def _share_a_ledger(many: ManySources, regular: list[int]) -> bool:
    if len(regular) >= MANY:
        return True
    size = sum(stamp[0] for stamp in many.stamps if stamp)
    return len(regular) >= _MANY_IF_TINY and size < files.LARGE_BYTES


def stamped_as_drawn(sources: Iterable[Wanted], store: Store) -> Generator[Wanted, None, None]:
    """For a pass with no key: hash runs of small local files in a ledger, a little ahead."""
    ledger, sources, most = None, iter(sources), MANY
    try:
        for first in sources:
            run = [first]
            while len(run) < most and _is_plain(run[-1]) and (wanted := next(sources, None)):
                run.append(wanted)
            if len(run) < (1 if ledger else MANY):
                yield from run
                continue
            many, most = _columns(run), min(2 * most, _MOST_DRAWN_AHEAD)
            if regular := _regular_files(many):
                ledger = ledger or files.FolderLedger(
                    store, _common_folder([many.paths[at] for at in regular])
                )
                _vouch(many, regular, functools.partial(ledger.hashes_below, files.LARGE_BYTES))
            yield from (its if its.stamp else own for its, own in zip(many, run, strict=True))
    finally:
        if ledger:
            ledger.save()


def bundled(sources: Sequence[Wanted], *, is_cheap: bool) -> Sequence[Wanted]:
    """Replace runs of small local files by bundles, if there are so many that it pays.

    Whether a file ends its bundle depends on that file alone, so an edit or an insertion changes
    only the bundle around it.
    """
    if not isinstance(sources, ManySources):
        return sources
    sizes = [stamp[0] if stamp else files.LARGE_BYTES for stamp in sources.stamps]
    least = _LEAST_BUNDLED_IF_CHEAP if is_cheap else _LEAST_BUNDLED
    if sum(size < files.LARGE_BYTES for size in sizes) < least:
        return sources
    cuts = [0]
    for at, (size, name, digest) in enumerate(
        zip(sizes, sources.names, sources.digests, strict=True)
    ):
        if size >= files.LARGE_BYTES:
            cuts += [at, at + 1]
            continue
        draw = zlib.crc32(f"{name}{digest}".encode(errors="replace")) / 2**32
        is_last = draw < max(1 / _USUAL_BUNDLE_FILES, size / _USUAL_BUNDLE_BYTES)
        if is_last or at + 1 - cuts[-1] >= _MOST_BUNDLE_FILES:
            cuts.append(at + 1)
    edges = dict.fromkeys([*cuts, len(sources)])
    return [_bundle(sources[start:stop]) for start, stop in itertools.pairwise(edges)]


def _bundle(many: ManySources) -> Wanted:
    first: Wanted = many[0]
    if len(many) == 1:
        return first
    return Wanted(first.source, None, key_of(TextPairs(many.digests, many.names)), bundle=many)


def _is_plain(wanted: Wanted) -> bool:
    """Whether it is a local path with no pin and no mirror."""
    source = wanted.source
    if wanted.digest or source.mirrors or not urls.is_local(source.url):
        return False
    # A file's suffix decides whether it may hold a web page, and the ledger judges by the path's.
    return source.url.endswith(source.name) or Path(source.url).suffix == Path(source.name).suffix


def _columns(sources: list[Wanted] | LocalSources) -> ManySources:
    count = len(sources)
    others: list[Wanted | None]
    if isinstance(sources, LocalSources):
        paths = [f"{sources.folder}/{path}" for path in sources.paths]
        names = sources.names()
        bases, others = [sources.base] * count, [None] * count
    else:
        paths = [wanted.source.url for wanted in sources]
        names = [wanted.source.name for wanted in sources]
        bases = [working_folder_of(wanted.source) for wanted in sources]
        others = [None if _is_plain(wanted) else wanted for wanted in sources]
    return ManySources(paths, names, bases, [""] * count, [None] * count, others)


def _regular_files(many: ManySources) -> list[int]:
    """Fill in the stamps of the plain sources that are regular files. Return their positions."""
    paths = many.paths
    if any(many.others):  # an empty path has no stamp
        paths = ["" if other else path for path, other in zip(paths, many.others, strict=True)]
    many.stamps[:] = stamps_of(paths)
    return [at for at, stamp in enumerate(many.stamps) if stamp]


def _vouch(many: ManySources, regular: list[int], hashes: Callable[[Any, Any], Any]) -> None:
    """Fill in the digests of the sound files, and take the stamps from the others."""
    is_all = len(regular) == len(many)
    paths = many.paths if is_all else [many.paths[at] for at in regular]
    stamps = many.stamps if is_all else [many.stamps[at] for at in regular]
    found, faults = hashes(paths, stamps)
    if is_all and not faults and all(found):
        many.digests[:] = found
        return
    for at, path, digest in zip(regular, paths, found, strict=True):
        if digest and path not in faults:
            many.digests[at] = digest
        else:
            many.stamps[at] = None


def _common_folder(paths: list[str]) -> str:
    return os.path.commonpath([os.path.dirname(min(paths)), os.path.dirname(max(paths))])
