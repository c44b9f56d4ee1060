"""The locations that may give a source's file, in the order in which they are tried."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cachepipe.sources import urls
from cachepipe.sources.local import files
from cachepipe.sources.source import Source
from cachepipe.sources.wanted import Wanted


def locations_of(wanted: Wanted, root: Path) -> Iterator[Source]:
    """`root` is the cache's, where a copy may have been left by hand."""
    source, folder = wanted.source, wanted.folder
    declared = [
        replace(location, name=source.name, digest=location.digest or source.digest, mirrors=())
        for location in (source, *source.mirrors)
    ]
    if urls.is_local(source.url):
        yield declared.pop(0)
        if not source.digest:
            yield from declared
            return
    # A copy may be of any of the packings that its mirrors have, under any of their names.
    packings = (source, *source.mirrors)
    pins = dict.fromkeys(location.digest or source.digest for location in packings)
    names = dict.fromkeys(
        location.name for location in packings if location.digest or location is source
    )
    mirror = os.environ.get("CACHEPIPE_MIRROR")
    copies: list[str] = []
    if source.digest:
        spots = (spot for n in names for spot in files.left_by_hand(root, folder, n))
        copies += [str(spot) for spot in spots if os.path.exists(spot)]
    if mirror and (source.digest or folder):
        copies += [urls.below(urls.normalized(mirror), folder, name) for name in names]
    yield from (Source(url, digest=pin, name=source.name) for url in copies for pin in pins)
    yield from declared
