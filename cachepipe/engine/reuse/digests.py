"""The key under which an item's result is kept: its digest, and how many equal ones came before.

Digests are equal only for items that no function could tell apart. `arrow.equality` takes 1 for
1.0, and a fingerprint is slow. So plain values go through the pickler, whose bytes are hashed and
never loaded. Equal items may still get two digests, as sets do, which only costs their reuse.
"""

import datetime
import decimal
import pickle
import uuid
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from cachepipe.arrow import encodings
from cachepipe.engine.ops.unique import DigestSet
from cachepipe.engine.reuse.results import Layout
from cachepipe.engine.run.blocks import Block
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import Member, StreamedMember, content_digest, location_of
from cachepipe.keys import key_of
from cachepipe.reads.digests import Stamp
from cachepipe.sources.file import File, file_digest, local_stamps, path_of

_SPELLED_BY_REPR = frozenset(
    {datetime.datetime, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal}
    | {uuid.UUID}
)
_TIMESTAMP = ("Timestamp", "pandas")


class Digester(pickle.Pickler):
    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()
        super().__init__(SimpleNamespace(write=self._hash.update), protocol=5)
        self.fast = True  # or an object that is shared would differ from two equal ones
        self.files: list[Any] = []  # those among the items

    def __call__(self, item: Any, salt: bytes = b"") -> bytes:
        """Return no bytes for an item that cannot be identified, such as an open file."""
        self._hash.reset()
        self._hash.update(salt)
        try:
            self.dump(item)
        except Exception:  # the item's own code may raise anything
            return b""
        return self._hash.digest()

    def reducer_override(self, value: Any) -> Any:
        """This gets all but the built-in containers, numbers and strings."""
        return NotImplemented if value is str else (str, self._facts(value))

    def _facts(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if kind in _SPELLED_BY_REPR or (kind.__name__, kind.__module__[:6]) == _TIMESTAMP:
            return kind.__name__, repr(value), getattr(value, "unit", None)
        is_numpy = kind is np.ndarray or isinstance(value, np.generic)
        if is_numpy and kind.__module__ == "numpy" and value.dtype.kind not in "OVT":
            return kind.__name__, value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, File):
            self.files.append(value)
            if not (digest := file_digest(value)):
                raise ValueError("A file that is read as it arrives has no digest yet.")
            return "file", value.name, digest
        if isinstance(value, Member | StreamedMember):
            self.files.append(value)
            return "member", value.name, content_digest(value)
        return (key_of(value),)


class Placed(NamedTuple):
    """What is known of a unit that holds files."""

    key: bytes  # of its result, if a function asks where they are
    stamps: list[tuple[str, Stamp]]  # of the local ones


class UnitKeys:
    """A function may be random, so each of several equal items keeps a result of its own."""

    def __init__(self, *, takes_batches: bool, takes_arrow: bool, paths: Sequence[str]) -> None:
        """`paths` are those of a bundle's files. They tell its items from other bundles'."""
        self._takes_batches, self._takes_arrow, self._paths = takes_batches, takes_arrow, paths
        self._digest = Digester()
        self._seen, self._repeats = DigestSet(), Counter[bytes]()

    def of(self, block: Block) -> tuple[list[bytes], dict[int, Placed]]:
        """Return a key for each unit, which is empty if it has none, and those that hold files."""
        try:
            keys, files = self._digests(block)
        except (CachepipeError, pa.ArrowException):  # the stage says so, if it minds
            return [b""] * (1 if self._takes_batches else len(block)), {}
        if indices := [index for index, key in enumerate(keys) if key]:
            digests = np.frombuffer(b"".join(keys), np.uint64).reshape(-1, 2)
            is_repeat = np.ones(len(indices), bool)
            is_repeat[self._seen.add(digests)] = False
            for index in np.array(indices)[is_repeat].tolist():
                self._repeats[key := keys[index]] += 1
                keys[index] = xxhash.xxh3_128_digest(key, self._repeats[key])
        return keys, {at: _placed(keys[at], its) for at, its in files.items() if keys[at]}

    def _digests(self, block: Block) -> tuple[list[bytes], dict[int, list[Any]]]:
        batch, digest = block.arrow() if self._takes_arrow else None, self._digest
        paths = [self._paths[each] for each in block.trail.sources()] if self._paths else []
        # A function's results may pass on the types of its columns.
        salt = xxhash.xxh3_128_digest(repr(Layout.of(block, batch)).encode())
        if batch is not None and self._takes_batches:
            # A slice's buffers would bring some bytes of its neighbours.
            copy = encodings.serialized(encodings.take(batch, np.arange(len(batch))))
            return [digest((paths[-1] if paths else "", xxhash.xxh3_128_digest(copy)), salt)], {}
        keys, files = [], {}
        for at, unit in enumerate([list(block.items())] if self._takes_batches else block.items()):
            path = paths[at] if paths else ""
            is_bundled_file = path and isinstance(unit, File)  # one block has many of those
            keys.append(digest((_location(unit) if is_bundled_file else path, unit), salt))
            if digest.files:
                files[len(keys) - 1], digest.files = digest.files, []
        return keys, files


def _placed(key: bytes, files: list[Any]) -> Placed:
    paths = "\0".join(map(_location, files)).encode(errors="surrogatepass")
    stamps = [stamp for file in files for stamp in local_stamps(file)]
    return Placed(xxhash.xxh3_128_digest(key + paths), stamps)


def _location(file: Any) -> str:
    for path, _ in local_stamps(file):
        return path
    return str(path_of(file)) if isinstance(file, File) else location_of(file)
