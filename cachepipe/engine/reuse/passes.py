"""The journals of one pass: a shard, or a dataset that has none."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from cachepipe.arrow.files import read_batches
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.journal import Journal
from cachepipe.engine.reuse.shelf import Shelf, file_name, write_tables
from cachepipe.engine.reuse.state import captured_state
from cachepipe.engine.reuse.stored_rows import Part, StoredRows
from cachepipe.engine.run.bad_items import failed_units
from cachepipe.errors import CachepipeError
from cachepipe.plan import keys
from cachepipe.plan.nodes import Chain, Stage
from cachepipe.store import EntryId
from cachepipe.writer.row_writer import RowWriter


class Pass:
    def __init__(
        self,
        shelf: Shelf,
        chain: Chain,
        key: Callable[[], str],
        takes_bad: bool,
        home: str = "",
        paths: Sequence[str] = (),
    ) -> None:
        """`key` gives all that decides its rows. `paths` are its files', if it is of a bundle."""
        self.shelf, self.home, self.paths, self.takes_bad = shelf, home, paths, takes_bad
        self._key = key
        # The stage whose items are the same in every pass of that key, as no function made them.
        calls = (stage for stage in chain.stages if stage.functions() or stage.may_be_reused)
        self.first_call = (
            None if chain.origin.inputs or chain.origin.functions() else next(calls, None)
        )
        # Whether other stages, or the builds of parents, may have changed what functions capture.
        self.may_have_changed = self.has_changes = False
        self.journals: list[Journal] = []
        self.units = 0  # so far, in all its runs
        self.kept: list[EntryId] = []  # what `settle` published,
        self.spent: list[EntryId] = []  # and what may go once the rows are published too
        self._runs: Counter[str] = Counter()

    @functools.cached_property
    def key(self) -> str:
        return self._key()

    def key_of(self, stages: tuple[Stage, ...]) -> str:
        """Return the key of the pass's next run. Two that are spelled alike get two keys."""
        functions = [each for stage in stages for each in stage.functions()]
        state = [
            captured_state(each, self.has_changes) for each in functions if self.may_have_changed
        ]
        spell = functools.partial(keys.run_key, self.shelf.name, stages, list(filter(None, state)))
        self._runs[key := self.shelf.once(stages, spell)] += 1
        return f"{key}{self._runs[key] - 1 or ''}"

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save what is finished if the block fails, or leaves out items that may fail the build."""
        try:
            yield
        except BaseException:
            with suppress(CachepipeError):  # it must not hide the first error
                self._save()
            self.shelf.unmap()
            raise
        if failed_units():
            self._save()

    def _save(self) -> None:
        for journal in self.journals:
            journal.save()
            journal.wait_for_push()

    def settle_beside(self, writer: RowWriter) -> None:
        """Write the tables of a dataset that has no shards. They are no part of its rows."""
        if tables := self.settle(writer):
            staging, name = writer.staging, file_name(self.shelf.name)
            write_tables(staging, self.shelf.name, [(0, tables)])
            staging.meta["index"] = {name: staging.files.pop(name)}

    def settle(self, writer: RowWriter, held: Sequence[pa.RecordBatch] = ()) -> bytes:
        """Return the pass's tables. Its rows are in the finished writer's files, or else `held`."""
        if not self.journals:
            return b""
        folder, files = writer.staging.folder, writer.files.finished
        read = functools.lru_cache(2)(lambda name: read_batches(folder / name))
        parts: list[Part] = [(file.rows, functools.partial(read, file.name)) for file in files]
        parts.append((sum(map(len, held)), lambda: held))
        stored = StoredRows(parts, 0, writer.type) if writer.rows else None
        size = sum(file.info.size for file in files) + sum(batch.nbytes for batch in held)
        tables: list[bytes] = []
        for journal in self.journals:
            table, kept, spent = journal.settle(stored, writer.left_out, size)
            tables += filter(None, [table])
            self.kept += kept
            self.spent += spent
        self.journals = []
        self.shelf.unmap()
        return values.joined(tables)
