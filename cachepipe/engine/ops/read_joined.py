"""Gathering a block's small files into texts that a reader takes at once."""

import io
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.item_locations import JoinedLines, Trail
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import Member
from cachepipe.formats.chunks import CHUNK_BYTES
from cachepipe.formats.found import Found
from cachepipe.formats.text.joining import HeaderLength
from cachepipe.sources import File
from cachepipe.table.index import as_array
from cachepipe.threads import checkpoint

_LARGEST_FILE = 2**15
_MOST_BYTES = CHUNK_BYTES - 2 * _LARGEST_FILE  # so that a text is one chunk


class Joined(NamedTuple):
    """The header that some files share, if they have one, and then each file's other lines."""

    name: str  # of the first file
    text: bytes
    starts: Array  # the line of the text at which each file's own lines start

    def open(self) -> BinaryIO:
        return io.BytesIO(self.text)

    def is_cut_between_files(self, founds: list[Found]) -> bool:
        """An open quote may have taken the start of the next file into a row."""
        lines = [as_array(found.lines) for found in founds]
        return bool(lines) and bool(np.isin(self.starts, np.concatenate(lines)).all())

    def trail(self, files: Trail, found: Found) -> Trail:
        return Trail.of(JoinedLines(files, self.starts), found.lines, files.source)


class _Part(NamedTuple):
    name: str
    header: bytes
    body: bytes


def joined_runs(
    block: Block, header_length: HeaderLength | None
) -> Iterator[tuple[Block, Joined | None]]:
    """Cut a block into runs of files. Give each with its text, or None to read it apart."""
    if header_length is None or len(block) < 2:
        yield block, None
        return
    start = 0
    parts = (_part_of(item, header_length) for item in block.items())
    for run in _runs(parts):
        checkpoint()
        yield block.slice(start, start + len(run)), _joined(run)
        start += len(run)


def _part_of(item: Any, header_length: HeaderLength) -> _Part | None:
    if not (isinstance(item, File | Member) and 0 < item.size < _LARGEST_FILE):
        return None
    with suppress(CachepipeError):  # it is raised again in the file's turn
        data = item.read()
        length = header_length(item.name, data)
        if length is not None and (body := data[length:]):
            return _Part(item.name, data[:length], body if body[-1:] == b"\n" else body + b"\n")
    return None


def _runs(parts: Iterator[_Part | None]) -> Iterator[list[Any]]:
    """Yield parts that have one header and are not too many bytes. A None is a run by itself."""
    run: list[_Part] = []
    size = 0
    for part in parts:
        if run and (part is None or part.header != run[0].header or size > _MOST_BYTES):
            yield run
            run, size = [], 0
        if part is None:
            yield [None]
        else:
            run.append(part)
            size += len(part.body)
    if run:
        yield run


def _joined(run: list[_Part]) -> Joined | None:
    if len(run) < 2:
        return None
    name, header, _ = run[0]
    counts = (part.body.count(b"\n") for part in run[:-1])
    starts = np.array(list(itertools.accumulate(counts, initial=header.count(b"\n"))))
    return Joined(name, b"".join([header, *(part.body for part in run)]), starts)
