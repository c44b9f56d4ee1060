"""Asking each URL and mirror for the start of its file, to find those that have died."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cachepipe.cli.output import complain, size
from cachepipe.cli.smoke_checks import Check, Status
from cachepipe.config.choice import Choice
from cachepipe.config.declared import is_folder
from cachepipe.errors import CachepipeError, ProgramStopped
from cachepipe.sources import Source, urls
from cachepipe.sources.location import is_listed_as_empty
from cachepipe.sources.net import pages
from cachepipe.sources.net.attempt import request
from cachepipe.sources.net.transport import Interrupted, Refused, is_barred
from cachepipe.threads import map_in_threads

_HEAD_BYTES = 4096
_AT_ONCE = 8
_SECONDS_BEFORE_RETRY = 0.5


class _Address(NamedTuple):
    dataset: str
    source: Source
    size: int | None  # what the catalog says


def check_sources(choices: list[Choice], root: Path, sample: bool) -> list[Check]:
    addresses: dict[tuple[str, str], _Address] = {}
    for choice in choices:
        for address in _addresses_of(choice, root, sample):
            key = address.dataset, address.source.url
            first = addresses.setdefault(key, address)
            if first.size != address.size:  # either of two packings may be there
                addresses[key] = first._replace(size=None)
    if any(is_barred(url) for _, url in addresses):
        raise CachepipeError("--sources asks the network, and CACHEPIPE_OFFLINE is set. Unset it.")
    return list(map_in_threads(_check, addresses.values(), _AT_ONCE))


def _addresses_of(choice: Choice, root: Path, sample: bool) -> Iterator[_Address]:
    sizes = choice.sizes_by_digest
    try:
        sources = choice.open(root, sample).sources()
    except ProgramStopped as stop:
        if stop.dataset is None:
            raise
        complain(f"{choice.name} reads {stop}. Only that dataset's URLs are tested.")
        sources = stop.dataset.sources()
    for source in sources:
        for each in (source, *source.mirrors):
            # The file's name, and not its mirror's, tells whether a web page is what is wanted.
            named = replace(each, name=source.name)
            yield _Address(choice.name, named, sizes.get(each.digest or source.digest))


def _check(address: _Address) -> Check:
    started = time.perf_counter()
    status, detail = _verdict(address)
    shown = urls.redacted(address.source.url)
    return Check(address.dataset, shown, status, detail, time.perf_counter() - started)


def _verdict(address: _Address) -> tuple[Status, str]:
    if is_folder(address.source):
        return "ok", "a folder"
    try:
        head, total = _start_with_retry(address.source)
    except pages.StrayPage as error:
        return "page", str(error)
    except (Refused, Interrupted, CachepipeError) as error:
        return "dead", str(error)
    if pages.is_stray_page(address.source.name, head):
        return "page", "a web page came in place of the file"
    if not head and not is_listed_as_empty(address.source):
        return "dead", "it is empty"
    if total and address.size and total != address.size:
        return "changed", f"it has {total:,} bytes, where the pinned file has {address.size:,}"
    return "ok", size(total) if total else "size not given"


def _start_with_retry(source: Source) -> tuple[bytes, int | None]:
    """One stumble does not make a URL dead."""
    try:
        return _start_of(source)
    except Interrupted:
        time.sleep(_SECONDS_BEFORE_RETRY)
        return _start_of(source)


def _start_of(source: Source) -> tuple[bytes, int | None]:
    """Return a file's first bytes, and its size if that is told."""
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
