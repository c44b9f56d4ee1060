"""Holding files to the hashes in a `hash_dict`."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch.utils.data.datapipes.utils.common import StreamWrapper

from cachepipe.compat.datapipes.base import DataPipe, OneForOne, method, shown
from cachepipe.compat.datapipes.streams import Spooled, buffered
from cachepipe.errors import CachepipeError
from cachepipe.sources import digests
from cachepipe.sources.local import files
from cachepipe.sources.net.transport import Refused
from cachepipe.store import Store

_SMALLEST_REMEMBERED = 2**20  # a smaller file is hashed sooner than its record is written


class WrongHash(CachepipeError, RuntimeError):
    """Old programs catch a `RuntimeError`."""


class Pins:
    def __init__(self, hash_dict: Mapping[Any, str], hash_type: str) -> None:
        if hash_type not in ("sha256", "md5"):
            raise ValueError(f"hash_type is 'sha256' or 'md5', not {hash_type!r}.")
        self.algorithm = hash_type
        self._hashes = hash_dict

    def of(self, name: Any) -> str | None:
        found = self._hashes.get(name)
        if found is None and isinstance(name, str):
            found = self._hashes.get(Path(name))
        return found and f"{self.algorithm}:{found.lower()}"

    def require(self, name: Any, found: str) -> None:
        if (expected := self.of(name)) is None:
            raise WrongHash(
                f"hash_dict has no entry for {shown(name)}, which has {found}. Add one."
            )
        if found != expected:
            raise WrongHash(
                f"{shown(name)} should have the hash {expected}, but has {found}. "
                "Check where it came from, and hash_dict and hash_type."
            )

    def digest_on_disk(self, path: str) -> str:
        """A large file is read only if it has changed since it was last hashed."""
        if os.path.getsize(path) >= _SMALLEST_REMEMBERED:
            with suppress(Refused):
                return files.digest(Store(), Path(path).absolute(), self.algorithm)[0]
        return digests.of_file(Path(path), self.algorithm)


@method("check_hash")
class HashChecker(OneForOne):
    """Pass on each item whose hash is right, and raise a `RuntimeError` at any other.

    Args:
        source_datapipe: Pairs of a name and a stream or data.
        hash_dict: The hex digits of each name's hash.
        hash_type: "sha256" or "md5".
        rewind: Whether to seek a stream back to its start afterwards.

    Example:
        >>> import hashlib
        >>> list(HashChecker([("a", b"rain")], {"a": hashlib.sha256(b"rain").hexdigest()}))
        [('a', b'rain')]
    """

    def __init__(
        self,
        source_datapipe: DataPipe,
        hash_dict: Mapping[Any, str],
        hash_type: str = "sha256",
        rewind: bool = True,
    ) -> None:
        self.source_datapipe, self.rewind = source_datapipe, rewind
        self._pins = Pins(hash_dict, hash_type)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for name, data in self.source_datapipe:
            if isinstance(data, str | bytes | bytearray):
                content = data.encode() if isinstance(data, str) else data
                self._pins.require(name, self._digest(io.BytesIO(content)))
                yield name, data
                continue
            if self.rewind and not data.seekable():
                data = buffered(Spooled(data))
            path = _path_behind(data) if self.rewind else None
            self._pins.require(
                name, self._pins.digest_on_disk(path) if path else self._digest(data)
            )
            if self.rewind:
                data.seek(0)
            yield name, data if isinstance(data, StreamWrapper) else StreamWrapper(data)

    def _digest(self, stream: Any) -> str:
        hasher = digests.hasher(self._pins.algorithm)
        while chunk := stream.read(2**20):
            if isinstance(chunk, str):
                raise TypeError('check_hash needs the bytes of a file. Open it with mode="b".')
            hasher.update(chunk)
        return f"{self._pins.algorithm}:{hasher.hexdigest()}"


def _path_behind(stream: Any) -> str | None:
    """Return the path of the file that `stream` reads whole and unchanged, if there is one."""
    raw = getattr(stream, "raw", None)
    if isinstance(raw, io.FileIO) and isinstance(raw.name, str) and not stream.tell():
        with suppress(OSError):
            if os.path.samestat(os.stat(raw.name), os.fstat(raw.fileno())):
                return raw.name
    return None
