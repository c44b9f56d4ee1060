"""Reading a `streamed` entry: a copy of the remote's record, and some of the dataset's files.

The files come and go, so the entry's own record does not list them. Each is named by its checksum.
"""

from contextlib import suppress

from cachepipe.store.entry import DamagedEntry, Entry, EntryId, FileInfo, checksum_of
from cachepipe.store.store import Store

DATASET_RECORD = "dataset.json"
ROWS = "rows"


def streamed_dataset(store: Store, entry_id: EntryId) -> Entry | None:
    """Return the remote's record of the dataset that a `streamed` entry holds files of."""
    with suppress(OSError, KeyError, DamagedEntry):
        entry = Entry.read(store.folder(entry_id), entry_id)
        dataset = EntryId("datasets", str(entry.meta["dataset"]))
        return Entry.from_record(entry.read_checked(DATASET_RECORD), store.folder(dataset), dataset)
    return None


def with_files_held(entry: Entry) -> Entry:
    """Return a `streamed` entry that also lists the rows' files that it has now."""
    files = dict(entry.files)
    for path in (entry.folder / ROWS).glob("*"):
        with suppress(OSError):
            files[f"{ROWS}/{path.name}"] = FileInfo(path.stat().st_size, path.name)
    return entry._replace(files=files)


def check_files_held(entry: Entry) -> None:
    for path in (entry.folder / ROWS).glob("*"):
        try:
            if (found := checksum_of(path)) != path.name:
                raise DamagedEntry(f"{ROWS}/{path.name} has the checksum {found}")
        except FileNotFoundError:
            pass  # a reader dropped it
        except OSError as error:
            raise DamagedEntry(f"{ROWS}/{path.name} cannot be read: {error.strerror}") from error
