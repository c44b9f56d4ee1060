"""Writing the index of an extraction's members, in which each path stands once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.files import ArrowFile, mapped, read_batches
from cachepipe.arrow.types import Array, arrow_numbers
from cachepipe.extraction.members import INDEX, PACK, decode_name, encode_names
from cachepipe.formats.archives.names import are_one_name, collision
from cachepipe.store import Staging
from cachepipe.store.staging import writing_to

_SCHEMA = pa.schema(
    {"name": pa.binary(), "member": pa.binary(), "offset": pa.int64(), "size": pa.int64()}
)
_BATCH_ROWS = 4096
_BATCH_BYTES = 32 * 2**20  # of members

# Is told of each batch but the last, with the hashes of its paths.
OnBatch = Callable[[pa.RecordBatch, Array], None]


class IndexWriter:
    """Drops a member that merely repeats an earlier one, and refuses any other with its path."""

    def __init__(self, staging: Staging, archive: str, on_batch: OnBatch | None = None) -> None:
        self._staging, self._archive, self._on_batch = staging, archive, on_batch
        self._member_bytes = 0
        self._file = ArrowFile(staging, INDEX, _SCHEMA)
        self._paths: list[str] = []
        self._names: list[str] = []
        self._offsets: list[int] = []
        self._sizes: list[int] = []
        self._hashes = [np.empty(0, np.int64)]  # eight bytes a member, where a set takes 150

    def add(self, paths: list[str], names: list[str], offsets: list[int], sizes: list[int]) -> None:
        self._paths += paths
        self._names += names
        self._offsets += offsets
        self._sizes += sizes
        self._member_bytes += sum(sizes)
        if len(self._paths) >= _BATCH_ROWS or self._member_bytes >= _BATCH_BYTES:
            self._flush(self._on_batch)

    def _flush(self, on_batch: OnBatch | None = None) -> None:
        if not self._paths:
            return
        numbers = np.array([self._offsets, self._sizes], np.int64)
        columns = [
            encode_names(self._paths),
            encode_names(self._names),
            *map(arrow_numbers, numbers),
        ]
        self._file.write(batch := pa.record_batch(columns, schema=_SCHEMA))
        self._hashes.append(np.fromiter(map(hash, self._paths), np.int64, len(self._paths)))
        self._paths, self._names, self._offsets, self._sizes = [], [], [], []
        self._member_bytes = 0
        if on_batch:
            on_batch(batch, self._hashes[-1])

    def __enter__(self) -> "IndexWriter":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self._file.abandon()
            return
        with self._file:
            self._flush()
        hashes = np.concatenate(self._hashes)
        hashes.sort()
        self._staging.meta["members"] = len(hashes)
        if suspects := set(hashes[1:][hashes[1:] == hashes[:-1]].tolist()):
            self._write_without_repeats(suspects)

    def _write_without_repeats(self, suspects: set[int]) -> None:
        staging = self._staging
        batches = read_batches(staging.folder / INDEX)
        with writing_to(staging.root):
            (staging.folder / INDEX).unlink()
        staging.meta["members"] = 0
        with ArrowFile(staging, INDEX, _SCHEMA) as file:
            for batch in filter(len, self._without_repeats(batches, suspects)):
                file.write(batch)
                staging.meta["members"] += len(batch)

    def _without_repeats(self, batches: list[Any], suspects: set[int]) -> Iterator[Any]:
        firsts: dict[str, tuple[str, int, int]] = {}
        # With layout="files" there is no pack, and no repeat gets this far.
        has_pack = PACK in self._staging.files
        pack = mapped(self._staging.folder / PACK) if has_pack else pa.py_buffer(b"")
        for batch in batches:
            is_kept = np.ones(len(batch), bool)
            for row, (path, name, offset, size) in enumerate(_rows(batch)):
                if path in firsts:
                    first, *span = firsts[path]
                    is_same = pack.slice(*span).equals(pack.slice(offset, size))
                    if not (is_same and are_one_name(first, name)):
                        raise collision(self._archive, first, name, path)
                    is_kept[row] = False
                elif hash(path) in suspects:
                    firsts[path] = (name, offset, size)
            yield batch.filter(is_kept)


def _rows(batch: Any) -> Iterator[tuple[str, str, int, int]]:
    paths, names, offsets, sizes = (column.to_pylist() for column in batch.columns)
    return zip(map(decode_name, paths), map(decode_name, names), offsets, sizes, strict=True)
