"""Asking each URL and mirror for the start of its file, to find those that have died."""

import os
import time
from dataclasses import replace
from typing import NamedTuple

from cachepipe.cli.junit import Check
from cachepipe.cli.output import size
from cachepipe.cli.smoke_samples import throwaway_root
from cachepipe.config.choice import Choice
from cachepipe.errors import CachepipeError
from cachepipe.sources import Source, pages, urls
from cachepipe.sources.transfer import request
from cachepipe.sources.transport import Interrupted, Refused, is_barred
from cachepipe.threads import map_in_threads

_HEAD_BYTES = 4096
_AT_ONCE = 8
_SECONDS_BEFORE_RETRY = 0.5


class _Place(NamedTuple):
    dataset: str
    source: Source
    size: int | None  # what the catalog says


def check_sources(choices: list[Choice], sample: bool) -> list[Check]:
    places: dict[tuple[str, str], _Place] = {}
    with throwaway_root() as root:  # for listings, which are then made anew
        for choice in choices:
            sizes = choice.sizes_by_digest
            for source in choice.open(root, sample).sources():
                for place in (source, *source.mirrors):
                    found = _Place(choice.name, place, sizes.get(place.digest or source.digest))
                    _add(places, found, source.name)
    if any(is_barred(url) for _, url in places):
        raise CachepipeError("--sources asks the network, and CACHEPIPE_OFFLINE is set. Unset it.")
    return list(map_in_threads(_check, places.values(), _AT_ONCE))


def _add(places: dict[tuple[str, str], _Place], place: _Place, name: str) -> None:
    key = place.dataset, place.source.url
    if key not in places:
        places[key] = place._replace(source=replace(place.source, name=name))
    elif places[key].size != place.size:  # either of two packings may be there
        places[key] = places[key]._replace(size=None)


def _check(place: _Place) -> Check:
    started = time.perf_counter()
    check = Check(place.dataset, urls.redacted(place.source.url), "dead", "", 0)
    try:
        head, total = _patiently(place.source)
    except (Refused, Interrupted, CachepipeError) as error:
        is_page = str(error).startswith("a web page")
        check = check._replace(status="page" if is_page else "dead", detail=str(error))
    else:
        if pages.is_stray_page(place.source.name, head):
            check = check._replace(status="page", detail="a web page came in place of the file")
        elif not head:
            check = check._replace(detail="it is empty")
        elif total and place.size and total != place.size:
            detail = f"it has {total:,} bytes, where the pinned file has {place.size:,}"
            check = check._replace(status="changed", detail=detail)
        else:
            check = check._replace(status="ok", detail=size(total) if total else "size not given")
    return check._replace(seconds=time.perf_counter() - started)


def _patiently(source: Source) -> tuple[bytes, int | None]:
    """One stumble does not make a URL dead."""
    try:
        return _start_of(source)
    except Interrupted:
        time.sleep(_SECONDS_BEFORE_RETRY)
        return _start_of(source)


def _start_of(source: Source) -> tuple[bytes, int | None]:
    if urls.is_local(source.url):
        try:
            with open(source.url, "rb") as file:
                return file.read(_HEAD_BYTES), os.fstat(file.fileno()).st_size
        except OSError as error:
            raise Refused(error.strerror) from None
    head = b""
    with request(source) as reply:
        for chunk in reply.chunks:
            head += chunk
            if len(head) >= _HEAD_BYTES:
                break
    return head[:_HEAD_BYTES], reply.total
