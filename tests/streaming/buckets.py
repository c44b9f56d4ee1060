"""Datasets of many small files in a remote, and what readers take of them."""

import os
import threading
from contextlib import contextmanager, suppress

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import Dataset
from cachepipe.arrow.files import ArrowFile
from cachepipe.keys import key_of
from cachepipe.pipe.dataset import cached_of
from cachepipe.remote import Remote
from cachepipe.remote.layout import with_layout
from cachepipe.remote.push import push_dataset
from cachepipe.store import EntryId, Store


def numbered(start, stop, width=200):
    numbers = range(start, stop)
    return pa.record_batch({"n": list(numbers), "text": [f"{n:0{width}}" for n in numbers]})


def even_files(files, rows, first=0, width=200):
    starts = range(first, first + files * rows, rows)
    return [numbered(start, start + rows, width) for start in starts]


def stored(root, name, batches, key=None):
    """Publish a dataset that has one file for each record batch."""
    store = Store(root)
    entry_id = EntryId("datasets", key or key_of(name, os.urandom(8)))
    with store.building(entry_id, name) as staging:
        parts = [f"rows-{number}.arrow" for number in range(len(batches))]
        for part, batch in zip(parts, batches, strict=True):
            with ArrowFile(staging, part, batch.schema) as file:
                file.write(batch)
        counts = list(map(len, batches))
        staging.meta.update(parts=parts, part_rows=counts, rows=sum(counts), shape="dict")
        return store.publish(staging, entry_id)


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


class Bucket:
    def __init__(self, folder, server):
        self.builder, self.folder, self.server = folder / "builder", folder / "remote", server

    def put(self, name, batches, key=None):
        return self.push(stored(self.builder, name, batches, key))

    def build(self, dataset, file_bytes=4096):
        """Build a dataset whose root is `builder`, and push it."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CACHEPIPE_FILE_BYTES", str(file_bytes))
            patch.delenv("CACHEPIPE_REMOTE")
            cachepipe.warm(dataset)
        return self.push(cached_of(dataset).entry())

    def push(self, entry, force=False):
        push_dataset(Store(self.builder), entry, Remote(self.folder), force=force)
        self.serve()
        return (
            Remote(self.folder).record(Store(self.builder), entry.id)._replace(folder=entry.folder)
        )

    def serve(self):
        for path in filter(os.path.isfile, self.folder.rglob("*")):
            self.server.routes[f"/{path.relative_to(self.folder)}"] = path.read_bytes()

    def whole(self, name):
        return Dataset.from_cache(name, root=self.builder)

    def path_of(self, entry, number):
        info = entry.files[entry.meta["parts"][number]]
        return f"/v1/datasets/{entry.id.key}/{info.stored.checksum}"

    def fetched(self):
        """Return the paths of the rows' files that were asked for since the last call."""
        requests, self.server.requests[:] = list(self.server.requests), []
        return [each.path for each in requests if not each.path.endswith(".json")]


def cap_for(entry, files):
    """Return a cap that holds so many of the largest files, and the records."""
    largest = max(info.size for info in entry.files.values())
    return files * largest + len(with_layout(entry).record()) + 1000


def rows_on_disk(root):
    """Return the bytes of streamed rows under `root`, whole or on their way."""
    found = {}
    for pattern in ("v1/tmp/*/*", "v1/streamed/*/rows/*"):
        with suppress(OSError):
            for path in root.glob(pattern):
                with suppress(OSError):
                    found[path.name] = path.stat().st_size
    return sum(found.values())


@contextmanager
def peak_of(measure):
    """Yield a list whose one item is the largest value that `measure` has given."""
    peak, ended = [0], threading.Event()

    def watch():
        while not ended.wait(0.01):
            peak[0] = max(peak[0], measure())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        ended.set()
        thread.join()
