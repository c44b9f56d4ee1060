"""A manifest's names in the cache, and an index that finds the members which they list."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from cachepipe.arrow.decode import numbers
from cachepipe.arrow.files import ArrowFile, read_batches
from cachepipe.arrow.types import Array
from cachepipe.extraction.members import decode_name, encode_names
from cachepipe.reads.hooks import calls_user_code
from cachepipe.store import Entry, Staging
from cachepipe.tracebacks import note_call

_NAMES = "names.arrow"
_SELECTION = "selection.arrow"
_NAMES_AT_ONCE = 2**16

# A name's XXH3-128, in halves. Names are looked up by `search`, and told apart by both.
NAME_HASH = np.dtype([("search", "<u8"), ("check", "<u8")])


def hash_names(chunks: Iterable[list[bytes]]) -> Array:
    digests = [b"".join(map(xxhash.xxh3_128_digest, names)) for names in chunks]
    return np.frombuffer(b"".join(digests), NAME_HASH)


class Selection(NamedTuple):
    """For each member that a manifest lists, its position among the members and among the names."""

    members: Array
    lines: Array

    def write(self, staging: Staging) -> None:
        columns = {"member": self.members.astype(np.int64), "line": self.lines.astype(np.int32)}
        _write(staging, _SELECTION, columns)

    @classmethod
    def read(cls, entry: Entry) -> "Selection":
        (batch,) = read_batches(entry.folder / _SELECTION)
        return cls(numbers(batch["member"]), numbers(batch["line"]))


class ManifestIndex:
    """A manifest's distinct names, in the order of their lines.

    It is sorted by hash once. After that an archive costs time for its own members only, however
    long the manifest is.
    """

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.names = read_batches(entry.folder / _NAMES)[0]["name"]

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def hashes(self) -> Array:
        starts = range(0, len(self), _NAMES_AT_ONCE)
        return hash_names(self.names.slice(start, _NAMES_AT_ONCE).to_pylist() for start in starts)

    @functools.cached_property
    def line_of(self) -> dict[str, int]:
        """For members that come one at a time, which NumPy would look up slowly."""
        return {decode_name(name): line for line, name in enumerate(self.names.to_pylist())}

    @functools.cached_property
    def _sorted(self) -> tuple[Array, Array]:
        lines = self.hashes["search"].argsort()
        return self.hashes["search"][lines], lines

    def select(self, hashes: Array) -> Selection:
        """Find the listed names among `hashes`. The result is in the order of `hashes`."""
        order = hashes["search"].argsort()
        found, lines = self.candidates(hashes["search"][order])
        members = order[found]
        is_match = hashes["check"][members] == self.hashes["check"][lines]
        members, lines = members[is_match], lines[is_match]
        in_order = members.argsort()
        return Selection(members[in_order], lines[in_order])

    def candidates(self, search: Array) -> tuple[Array, Array]:
        """Return each position in `search` and each line that have the same search hash."""
        known, lines = self._sorted
        starts = known.searchsorted(search, "left")
        counts = known.searchsorted(search, "right") - starts
        found = np.arange(len(search)).repeat(counts)
        steps = np.arange(len(found)) - (counts.cumsum() - counts)[found]
        return found, lines[starts[found] + steps]


# Some of a manifest's lines, and a function that names one of them by its index.
Lines = tuple[list[str], Callable[[int], str]]


def write_names(
    all_lines: Iterable[Lines], name_fn: Callable[[str], str] | None, staging: Staging
) -> None:
    chunks = []
    for lines, where in all_lines:
        stripped = list(map(str.strip, lines))
        names = _named(name_fn, stripped, where) if name_fn else list(filter(None, stripped))
        chunks.append(encode_names([name.removeprefix("./") for name in names]))
    distinct = pa.chunked_array(chunks, pa.binary()).cast(pa.large_binary()).unique()
    _write(staging, _NAMES, {"name": distinct})


@calls_user_code
def _named(
    name_fn: Callable[[str], str], lines: list[str], where: Callable[[int], str]
) -> list[str]:
    names = []
    try:
        for line in filter(None, lines):
            names.append(os.fspath(name_fn(line)))
    except Exception as error:
        filled = list(itertools.compress(itertools.count(), lines))
        note_call(error, name_fn, where(filled[len(names)]))
        raise
    return names


def lookalikes(name: str) -> dict[str, str]:
    """Return the other spellings that another system may give a name, and how each differs."""
    found: dict[str, str] = {name: ""}
    for form in (None, "NFC", "NFD"):
        formed = unicodedata.normalize(form, name) if form else name
        found.setdefault(formed, f"Unicode form, which is {form} in the archive")
        also = f" and Unicode form, which is {form} in the archive" * (formed != name)
        for old, new in ("\\/", "/\\"):
            found.setdefault(formed.replace(old, new), f"backslashes{also}")
    del found[name]
    return found


def _write(staging: Staging, name: str, columns: dict[str, pa.Array | Array]) -> None:
    batch = pa.record_batch(columns)
    with ArrowFile(staging, name, batch.schema) as file:
        file.write(batch)
