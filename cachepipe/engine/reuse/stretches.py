"""Going on after a kill where a run is too cheap to record its results one by one.

Every few seconds the files of rows written since the last time are linked into an entry, which says
of which *stretch* of the run's items they were made. Those are known by their positions, so this
serves only a build of the same key, and only if no function comes before the run.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from cachepipe.arrow.files import mapped
from cachepipe.engine.reuse.passes import Pass
from cachepipe.engine.run.bad_items import BadItem, collector
from cachepipe.engine.run.context import BuildContext
from cachepipe.plan.nodes import Stage
from cachepipe.reads import hooks
from cachepipe.reads.digests import digest_of
from cachepipe.reads.uses import FILE
from cachepipe.store import Entry
from cachepipe.writer.row_files import RowFile
from cachepipe.writer.row_writer import RowLocations, RowWriter, Written

SECONDS = 4.0
_MOST_FILES_READ = 4096
_NO_UNIT = -1


class Stretches:
    def __init__(self, stages: Sequence[Stage], context: BuildContext, writer: RowWriter) -> None:
        self._stages, self._context, self._writer = stages, context, writer
        self._pass: Pass = context.results
        self._nodes = {-1, *(stage.tolerance.number for stage in stages if stage.tolerance)}
        left = self._pass.shelf.stretches(self._pass.key) if self._pass.shelf.places else []
        self._pass.spent += [entry.id for entry in left]
        self._left = {entry.meta["start"]: entry for entry in left}
        self._begin()

    def _begin(self) -> None:
        tally = self._context.tally
        self._start, self._counts = int(tally[self._stages[0]].done()), tally.counts(self._stages)
        self._files, self._bad = len(self._writer.files.finished), len(collector().items)
        self._due = time.monotonic() + SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def next_start(self, position: int) -> int | None:
        """Return where the next stretch that an earlier build left begins."""
        return min((start for start in self._left if start >= position), default=None)

    def save(self) -> None:
        """Call this when the writer has the rows of all the items that count as done."""
        context, writer, shelf = self._context, self._writer, self._pass.shelf
        writer.encode_held()
        writer.files.end_file()
        stop, files = (
            int(context.tally[self._stages[0]].done()),
            writer.files.finished[self._files :],
        )
        if stop > self._start and (reads := self._files_read()) is not None:
            pairs = zip(context.tally.counts(self._stages), self._counts, strict=True)
            with shelf.staging(is_journal=True) as (staging, entry_id):
                for file in files:
                    staging.link(file.name, writer.staging.folder / file.name, file.info)
                staging.meta |= {
                    "pass": self._pass.key,
                    "start": self._start,
                    "stop": stop,
                    "parts": [[file.name, file.rows] for file in files],
                    "shape": writer.type.shape,
                    "counts": [[now[0] - then[0], now[1] - then[1]] for now, then in pairs],
                    "bad": [
                        each for each in collector().items[self._bad :] if each.node in self._nodes
                    ],
                    "reads": reads,
                    "program": shelf.program,
                }
                self._pass.spent.append(shelf.store.publish(staging, entry_id).id)
        self._begin()

    def _files_read(self) -> dict[str, str] | None:
        """Return all that the pass has read, or None if the rows depend on more than that."""
        reads = self._context.reads
        hooks.take_stock([_NO_UNIT])
        held = {
            use.path: use.digest for use in reads.uses.pop(_NO_UNIT)[1] or () if use.kind == FILE
        }
        if reads.places is not None or reads.has_cache_paths or len(reads.files) > _MOST_FILES_READ:
            return None
        files = held | reads.files
        return {p: d for p, d in files.items() if os.path.abspath(p) not in reads.written}

    def take(self, position: int) -> int:
        """Give the writer the rows of the stretch that starts here. Return its number of items."""
        entry, context, staging = self._left.pop(position), self._context, self._writer.staging
        if not self._serves(entry):
            return 0
        files = []
        with suppress(OSError):  # it is being pruned
            for name, rows in entry.meta["parts"]:
                staging.link(name, entry.folder / name, entry.files[name])
                schema = pa.ipc.open_file(mapped(staging.folder / name)).schema
                files.append(RowFile(name, staging.files.pop(name), rows, schema))
        if len(files) < len(entry.meta["parts"]):
            for file in files:
                (staging.folder / file.name).unlink()
            return 0
        if position > self._start:
            self.save()
        self._writer.add_written(Written(files, entry.meta["shape"], RowLocations()))
        self._writer.files.end_file()
        context.tally.add(self._stages, entry.meta["stop"] - position, entry.meta["counts"])
        for path, digest in entry.meta["reads"].items():
            context.reads.add(path, digest)
            context.reads.older_than_build.add(os.path.abspath(path))
        if bad := [BadItem(*each) for each in entry.meta["bad"]]:
            collector().has_earlier = True
            collector().add(bad)
        self._begin()
        return int(entry.meta["stop"]) - position

    def _serves(self, entry: Entry) -> bool:
        meta, shelf = entry.meta, self._pass.shelf
        if (meta["bad"] and not self._pass.takes_bad) or meta["program"] != shelf.program:
            return False
        is_current = all(digest_of(path) == digest for path, digest in meta["reads"].items())
        return is_current and shelf.store.find(entry.id, check=True) is not None
