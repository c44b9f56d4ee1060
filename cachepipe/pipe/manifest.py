"""Choosing an archive's members by a list of them."""

import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from cachepipe.errors import CachepipeError
from cachepipe.pipe.arrow_files import ArrowFile, read_batches, removed
from cachepipe.pipe.blocks import END_OF_SOURCE, Block, Fleeting, items_of
from cachepipe.pipe.members import Members, decode_name, encode_names
from cachepipe.pipe.resolve import resolve
from cachepipe.pipe.run import Run
from cachepipe.pipe.stages import Stage, as_file
from cachepipe.sources import Source, Wanted
from cachepipe.sources.source import as_source
from cachepipe.store import Entry, EntryId, Function, Staging, key_of
from cachepipe.threads import in_thread

_NAMES = "names.arrow"
_SELECTION = "selection.arrow"
_MISSING_SHOWN = 5


@dataclass(frozen=True, init=False)
class Manifest:
    """A text file that lists members, one a line.

    `name_fn` turns a line, stripped of white space, into a member's `.name`. Blank and repeated
    lines are passed over. `missing` says what to do about names that no archive holds.
    """

    source: Source
    name_fn: Callable[[str], str] | None
    missing: Literal["error", "warn", "ignore"]

    def __init__(
        self,
        source: Source | str | os.PathLike[str],
        name_fn: Callable[[str], str] | None = None,
        *,
        missing: Literal["error", "warn", "ignore"] = "error",
    ) -> None:
        if missing not in ("error", "warn", "ignore"):
            raise ValueError(f'missing={missing!r} is not one of "error", "warn" and "ignore".')
        vars(self).update(source=as_source(source), name_fn=name_fn, missing=missing)


class _Names:
    """A manifest's distinct names, in the order of their lines."""

    def __init__(self, entry: Entry) -> None:
        self.id = entry.id
        self.array = _read(entry, _NAMES)["name"]

    @functools.cached_property
    def line_of(self) -> dict[str, int]:
        return {decode_name(name): line for line, name in enumerate(self.array.to_pylist())}


@dataclass(frozen=True, eq=False, repr=False)
class FilterByManifest(Stage):
    wanted: Wanted
    name_fn: Function | None
    missing: str

    def __cachepipe_key__(self) -> object:
        return ("filter_by_manifest", self.wanted.digest, self.name_fn, self.missing)

    def bound(self, run: Run) -> Self:
        name_fn = self.name_fn and self.name_fn.fixed()
        return replace(self, wanted=resolve(run, self.wanted), name_fn=name_fn)

    def sources(self) -> list[Source]:
        return [self.wanted.source]

    def apply(self, blocks: Iterator[Block], run: Run) -> Iterator[Block]:
        stage = self.bound(run)
        loading = in_thread(stage.names, run)  # while the first archive is fetched and extracted
        try:
            first = list(itertools.islice(blocks, 1))
            names = loading.result()
        finally:
            loading.cancel()
        found = np.zeros(len(names.array), bool)
        for block in itertools.chain(first, blocks):
            if block is END_OF_SOURCE:
                yield block
            elif isinstance(block, Members) and block.is_whole:
                selection = _selection(run, block, names)
                found[selection["line"].to_numpy()] = True
                yield Members(block.extraction, selection["member"].to_numpy())
            else:
                files = (as_file(item, "filter_by_manifest") for item in items_of(block))
                kept = [file for file in files if file.name in names.line_of]
                found[[names.line_of[file.name] for file in kept]] = True
                if kept:
                    yield Fleeting(kept) if isinstance(block, Fleeting) else kept
        if run.found is None:
            stage.check_found(run, found)
        else:
            run.found.append(np.flatnonzero(found))

    def check_found(self, run: Run, found: Any) -> None:
        if self.missing == "ignore" or found.all():
            return
        absent = np.flatnonzero(~found)
        shown = self.names(run).array.take(absent[:_MISSING_SHOWN]).to_pylist()
        message = (
            f"The manifest {self.wanted.source.name} lists {len(absent):,} of {len(found):,} files "
            f"that no archive holds: {', '.join(repr(decode_name(name)) for name in shown)}"
            f"{', ...' if len(absent) > len(shown) else ''}."
        )
        if self.missing == "error":
            raise CachepipeError(
                f"{message} Check that name_fn gives the names that filepath_fn does, "
                'or pass missing="ignore" to go without them.'
            )
        warnings.warn(message, stacklevel=1)

    def names(self, run: Run) -> _Names:
        entry_id = EntryId("manifests", key_of("manifest", self.wanted.digest, self.name_fn))
        return _Names(run.ensure(entry_id, self.wanted.source.name, self._write_names))

    def _write_names(self, run: Run, staging: Staging) -> None:
        from cachepipe.formats.records import read_lines

        file = run.fetch(self.wanted)
        chunks = []
        with file.open() as stream:
            for lines in read_lines(stream, file.name):
                names = list(filter(None, map(str.strip, lines)))
                if self.name_fn:
                    name_fn = self.name_fn.fn
                    names = [os.fspath(name_fn(line)) for line in names]
                chunks.append(encode_names([name.removeprefix("./") for name in names]))
        distinct = pa.chunked_array(chunks, pa.binary()).cast(pa.large_binary()).unique()
        _write(staging, _NAMES, {"name": distinct})


def _selection(run: Run, members: Members, names: _Names) -> pa.RecordBatch:
    extraction = members.extraction

    def build(run: Run, staging: Staging) -> None:
        import pyarrow.compute as pc

        held = pa.chunked_array([batch["name"] for batch in extraction.index], pa.binary())
        lines = pc.index_in(held.cast(pa.large_binary()), value_set=names.array).combine_chunks()
        chosen = pc.indices_nonzero(lines.is_valid()).cast(pa.int64())
        _write(staging, _SELECTION, {"member": chosen, "line": lines.drop_null()})
        run.inputs += [extraction.id, names.id]

    entry_id = EntryId("selections", key_of("selection", extraction.id.key, names.id.key))
    return _read(run.ensure(entry_id, "selection", build), _SELECTION)


def _write(staging: Staging, name: str, columns: dict[str, pa.Array]) -> None:
    batch = pa.record_batch(columns)
    with ArrowFile(staging, name, batch.schema) as file:
        file.write(batch)


def _read(entry: Entry, name: str) -> pa.RecordBatch:
    try:
        return read_batches(entry.folder / name)[0]
    except OSError as error:
        raise removed(entry.folder, error) from error
