"""Opening the file that holds an extraction's members, which may be a tar that others share."""

import os
import weakref
from pathlib import Path

import pyarrow as pa

from cachepipe.arrow.files import mapped, removed

_mappings: "weakref.WeakValueDictionary[object, pa.Buffer]" = weakref.WeakValueDictionary()


def mapped_pack(path: Path) -> memoryview:
    """Map a pack once under all its names.

    Each of ImageNet's thousand inner tars has the whole outer tar as its pack. A mapping for each
    would not fit in a process's address space.
    """
    identity = _identity(path)
    if (buffer := _mappings.get(identity)) is None:
        buffer = mapped(path)
        if _identity(path) == identity:
            _mappings[identity] = buffer
    return memoryview(buffer)


def _identity(path: Path) -> object:
    status = _status(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def require_same_pack(path: Path, size: int, descriptor: int | None = None) -> None:
    """Refuse a pack that is not the one from which offsets were taken.

    An entry that is pruned and made again may turn from a copy of the members into a link to their
    tar, or back. Its offsets change then, and so does its size.
    """
    if _status(path, descriptor).st_size != size:
        raise removed(path.parent, OSError("it was made again in another form"))


def _status(path: Path, descriptor: int | None = None) -> os.stat_result:
    try:
        return os.stat(path if descriptor is None else descriptor)
    except OSError as error:
        raise removed(path.parent, error) from error
