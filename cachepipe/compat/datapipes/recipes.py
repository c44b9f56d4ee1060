"""Digests of what decides the files of an `on_disk_cache`: the item, and the pipes in between."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch.utils.data import IterDataPipe, MapDataPipe

from cachepipe.compat.datapipes.filesystems import FSSpecFileOpener, storage_choices
from cachepipe.compat.datapipes.online import Reader, request_choices
from cachepipe.errors import CachepipeError
from cachepipe.keys import Function, key_of
from cachepipe.sources import address, urls


def item_digest(item: Any) -> str:
    if not isinstance(item, str | os.PathLike):
        return _digest(item)
    text = str(os.fspath(item))
    is_file = urls.is_local(text) and os.path.exists(text)
    # A URL that was signed anew is the same file.
    return key_of(
        os.path.abspath(text) if is_file else address.unsigned(urls.without_session(text))
    )


def recipe_of(end: IterDataPipe[Any], start: IterDataPipe[Any]) -> str:
    """Return a digest of the pipes after `start`, up to `end`, with their arguments."""
    return key_of(list(_parts_of(end, {id(start)})))


def _parts_of(value: Any, seen: set[int]) -> Iterator[object]:
    if isinstance(value, IterDataPipe | MapDataPipe):
        if id(value) in seen:
            return
        seen.add(id(value))
        yield type(value).__name__
        if isinstance(value, Reader):
            yield request_choices(value)
        elif isinstance(value, FSSpecFileOpener):
            yield storage_choices(value)
        for name, argument in sorted(vars(value).items()):
            if not name.startswith("_"):
                yield name
                yield from _parts_of(argument, seen)
    elif isinstance(value, list | tuple) and any(isinstance(v, IterDataPipe) for v in value):
        for each in value:
            yield from _parts_of(each, seen)
    else:
        yield _digest(value)


def _digest(value: Any) -> str:
    """Old programs were not written to be fingerprinted, so what cannot be is not refused."""
    with suppress(CachepipeError):
        return Function(value).digest if callable(value) else key_of(value)
    if isinstance(value, list | tuple):  # such as a name and a stream
        return key_of(list(map(_digest, value)))
    with suppress(CachepipeError):
        if callable(value):  # it captures a lock, say: its code and its plain values still count
            function = Function(value, key="on_disk_cache").fixed()
            return key_of(function.digest, function.settings)
    return type(value).__name__
