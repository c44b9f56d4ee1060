"""Giving a dataset in the remote the files of its shards. This runs in workers.

A file that has the dataset's types is copied within the remote. Any other is fetched, written again
under those types, and uploaded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cachepipe.arrow.files import read_validated
from cachepipe.arrow.schema import RowConflict
from cachepipe.engine.build.shards.assembly import copy_rows, first_row_in
from cachepipe.engine.build.shards.pushed import Part, Pushed, fetching_from
from cachepipe.errors import CachepipeError
from cachepipe.remote import Remote, reading
from cachepipe.sources import urls
from cachepipe.store import DamagedEntry, EntryId, Store
from cachepipe.writer.row_files import RowFiles, may_stay


@dataclass(frozen=True)
class Placer:
    remote: Remote
    root: Path | None  # for the files under way; None for a node's own root
    file_bytes: int

    def place(self, dataset: EntryId, schema: pa.Schema, task: tuple[Pushed, bool]) -> list[Part]:
        """Return a shard's files in the dataset. `task` says whether it has the first rows."""
        pushed, is_first = task
        if pushed.stored_as and not may_stay(pushed.stored_as, schema, is_first=is_first):
            return self._widened(pushed, dataset, schema)
        with self.remote.writing() as writer:
            for info, _ in pushed.parts:
                if not writer.has_files(dataset, [info]):  # as after a kill, or a rival's build
                    writer.copy_file(pushed.home, dataset, info)
        return pushed.parts

    def row_of(self, task: tuple[Pushed, RowConflict]) -> int:
        """Return the row of a shard that has the value which conflicts."""
        return first_row_in(self.batches(task[0]), task[1])

    def _widened(self, pushed: Pushed, dataset: EntryId, schema: pa.Schema) -> list[Part]:
        with Store(self.root).staging(dataset.key) as staging:
            with RowFiles(staging, self.file_bytes) as files:
                copy_rows(self.batches(pushed), pushed.shard, files, schema)
                files.end_file()
            with self.remote.writing() as writer:
                return [
                    (writer.put_file(dataset, staging.folder / file.name, file.info), file.rows)
                    for file in files.finished
                ]

    def batches(self, pushed: Pushed) -> Iterator[pa.RecordBatch]:
        for info, _ in pushed.parts:
            url = self.remote.url_of(pushed.home, info)
            with Store(self.root).staging(pushed.id.key) as staging, fetching_from(self.remote):
                try:
                    reading.copy_file(url, info, staging, info.checksum, lambda size: None)
                    table = read_validated(staging.folder / info.checksum)
                except DamagedEntry as damage:
                    raise CachepipeError(
                        f"A shard in the remote cache is damaged: {damage}. Delete "
                        f"{urls.redacted(url)} if it is there, and run again."
                    ) from None
            yield from table.to_batches()
