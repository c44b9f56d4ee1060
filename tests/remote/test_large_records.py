"""A record of very many files is parsed by other means, and must be held to the same checks."""

from pathlib import Path

import pytest

from cachepipe.remote import reading
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo
from cachepipe.store.entry import CompressedInfo

ID, INFO = EntryId("datasets", "a" * 32), FileInfo(5, "b" * 32)


def entry_with(files=(), name="rows", value=1):
    listed = {f"rows-{number}.arrow": INFO for number in range(16_000)} | dict(files)
    return Entry(Path(), ID, name, 1.5, listed, (), {"part_rows": [], "value": value})


def read(record):
    assert len(record) > 2**20
    return reading.checked_record(record, Path(), ID)


@pytest.mark.parametrize("value", [1, "é", "\udc80", 1e16, 1e-7, 2**70, float("inf")])
def test_it_comes_back_as_it_was_written(value):
    entry = entry_with({"small": CompressedInfo.of(INFO, FileInfo(2, "c" * 32))}, value=value)
    found = read(record := entry.record())
    assert (found, found.files["small"].stored) == (entry, (2, "c" * 32))
    assert type(found.meta["value"]) is type(value)
    assert reading.text_of(found) == record


def test_an_edited_entry_is_not_given_the_text_that_was_read():
    (found := read(entry_with().record())).meta["value"] = 2
    assert reading.text_of(found) == entry_with(value=2).record()


def test_a_changed_digit_is_noticed():
    with pytest.raises(DamagedEntry, match="checksum does not match"):
        read(entry_with().record().replace(b'"size": 5', b'"size": 6', 1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../a": INFO}, "'../a', which is outside"),
        ({"": INFO}, "'', which is outside"),
        ({"a/b": INFO}, "'a/b' wrongly"),
        ({"record.json": INFO}, "'record.json' wrongly"),
        ({"a": FileInfo(5, "b" * 31), "b": FileInfo(5, "b" * 33)}, "'a' wrongly"),
        ({"a": CompressedInfo.of(INFO, FileInfo(2, "C" * 32))}, "'a' wrongly"),
        ({"a": FileInfo(5.0, "b" * 32)}, "wrong type"),
    ],
)
def test_one_wrong_file_among_many_is_refused(files, message):
    with pytest.raises(DamagedEntry, match=message):
        read(entry_with(files).record())
