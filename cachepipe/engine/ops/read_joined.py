"""Gathering a block's small files into texts that a reader takes at once."""

import io
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.engine.run.blocks import Block
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import Member
from cachepipe.formats.chunks import CHUNK_BYTES
from cachepipe.formats.found import Found
from cachepipe.formats.text.joining import LARGEST_FILE, PartOf
from cachepipe.sources import File
from cachepipe.table.index import as_array
from cachepipe.threads import checkpoint

_MOST_BYTES = CHUNK_BYTES - 2 * LARGEST_FILE  # so that a text is one chunk


class Joined(NamedTuple):
    """The header that some files share, if they have one, and then each file's other lines."""

    names: list[str]
    text: bytes
    starts: Array  # the line of the text at which each file's own lines start

    def open(self) -> BinaryIO:
        return io.BytesIO(self.text)

    def is_cut_between_files(self, founds: list[Found]) -> bool:
        """An open quote may have taken the start of the next file into a row."""
        lines = [as_array(found.lines) for found in founds]
        return bool(lines) and bool(np.isin(self.starts, np.concatenate(lines)).all())


class _Read(NamedTuple):
    name: str
    header: bytes
    body: bytes


def joined_runs(block: Block, part_of: PartOf | None) -> Iterator[tuple[Block, Joined | None]]:
    """Cut a block into runs of files. Give each with its text, or None to read it apart."""
    if part_of is None or len(block) < 2:
        yield block, None
        return
    start = 0
    for run in _runs(_read(item, part_of) for item in block.items()):
        checkpoint()
        yield block.slice(start, start + len(run)), _joined(run)
        start += len(run)


def _read(item: Any, part_of: PartOf) -> _Read | None:
    if not (isinstance(item, File | Member) and item.size < LARGEST_FILE):
        return None
    with suppress(CachepipeError):  # it is raised again in the file's turn
        header, body = part_of(item.name, item.read()) or (b"", b"")
        if body:
            return _Read(item.name, header, body if body[-1:] == b"\n" else body + b"\n")
    return None


def _runs(files: Iterator[_Read | None]) -> Iterator[list[Any]]:
    """Yield files that have one header and are not too many bytes. A None is a run by itself."""
    run: list[_Read] = []
    size = 0
    for file in files:
        if run and (file is None or file.header != run[0].header or size > _MOST_BYTES):
            yield run
            run, size = [], 0
        if file is None:
            yield [None]
        else:
            run.append(file)
            size += len(file.body)
    if run:
        yield run


def _joined(run: list[_Read]) -> Joined | None:
    if len(run) < 2:
        return None
    header = run[0].header
    counts = (file.body.count(b"\n") for file in run[:-1])
    starts = np.array(list(itertools.accumulate(counts, initial=header.count(b"\n"))))
    text = b"".join([header, *(file.body for file in run)])
    return Joined([file.name for file in run], text, starts)
