"""Arrow IPC files in the cache."""

import itertools
from pathlib import Path

import pyarrow as pa

from cachepipe.errors import FatalError
from cachepipe.store import DamagedEntry, Staging

_SMALL_PIECE = 2**13  # bytes, which are quicker to copy than to write apart


def mapped(path: Path) -> pa.Buffer:
    """Map a file for as long as the buffer lives, without holding a descriptor."""
    try:
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    except OSError as error:
        raise removed(path.parent, error) from error


def read_batches(path: Path) -> list[pa.RecordBatch]:
    reader = pa.ipc.open_file(mapped(path))
    return [reader.get_batch(number) for number in range(reader.num_record_batches)]


def read_validated(path: Path) -> pa.Table:
    """Read a file that came from elsewhere. Arrow would trust its offsets, so they are checked."""
    buffer = mapped(path)  # a failure here is this disk's, and no damage
    try:
        table = pa.ipc.open_file(buffer).read_all()
        table.validate(full=True)
    except (OSError, pa.ArrowException) as error:
        raise DamagedEntry(f"{path.name} is not a sound Arrow file ({error})") from None
    return table


class _Pieces(list[bytes | pa.Buffer]):
    """What Arrow writes to. It gives each buffer and its padding apart, which may be thousands."""

    closed = False
    write = list.append


class ArrowFile:
    def __init__(self, staging: Staging, name: str, schema: pa.Schema) -> None:
        self.name, self.schema = name, schema
        self._file, self._pieces = staging.create(name), _Pieces()
        self._writer = pa.ipc.new_file(self._pieces, schema)

    @property
    def size(self) -> int:
        return self._file.size

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch)
        self._flush()

    def close(self) -> None:
        with self._file:
            self._writer.close()
            self._flush()

    def _flush(self) -> None:
        for is_small, pieces in itertools.groupby(self._pieces, lambda p: len(p) < _SMALL_PIECE):
            for piece in [b"".join(pieces)] if is_small else pieces:
                self._file.write(piece)
        self._pieces.clear()

    def abandon(self) -> None:
        self._file.close()

    def __enter__(self) -> "ArrowFile":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abandon()


def removed(folder: Path, error: Exception) -> FatalError:
    return FatalError(
        f"Cannot read the cache entry at {folder}: {error}. If it was pruned while in use, run "
        "again; otherwise run `cachepipe verify --repair`."
    )
