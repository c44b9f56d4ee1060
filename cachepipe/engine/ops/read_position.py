"""How far a reader has come in a file, for the progress of a build.

A reader's stream is no guide, as it is read ahead, often to its end. So this compares the number of
the last line that was given with the file's number of lines, which is counted only when asked for.
"""

import functools
from contextlib import suppress
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import StreamedMember
from cachepipe.formats.chunks import count_of
from cachepipe.formats.text.compressed import inflated
from cachepipe.table.index import Index

_MOST_BYTES_COUNTED = 2**24  # the lines of a larger file are estimated from those of its start


class ReadPosition:
    def __init__(self, file: Any, is_parquet: bool) -> None:
        self._file, self._is_parquet = file, is_parquet
        self._first: int | None = None  # the first row's line, which comes after any header
        self._next = 0

    def passed(self, lines: Index) -> None:
        if len(lines):
            self._first = int(lines[0]) if self._first is None else self._first
            self._next = int(lines[-1]) + 1

    def share(self) -> float:
        """Return how much of the file was given, or 0 if that is unknown. Any thread may ask."""
        if (first := self._first) is None or self._length <= first + 1:
            return 0
        return min((self._next - first) / (self._length - first), 1)

    @functools.cached_property
    def _length(self) -> float:
        from cachepipe.engine.run.unstored_download import Arriving

        if isinstance(self._file, Arriving | StreamedMember):
            return 0  # it is streamed, and can be read only once
        with suppress(CachepipeError, OSError, ValueError), self._file.open() as raw:
            if self._is_parquet:
                import pyarrow.parquet as pq

                return float(pq.read_metadata(raw).num_rows)
            lines, size, last = 0, 0, b"\n"
            with inflated(raw, self._file.name, self._file.size) as text:
                while chunk := text.read(2**20):
                    lines += count_of(ord("\n"), chunk)
                    size, last = size + len(chunk), chunk[-1:]
                    if size >= _MOST_BYTES_COUNTED:
                        return float(lines * self._file.size / raw.tell())
            return lines + (last != b"\n")
        return 0  # the reader reports what is wrong with the file
