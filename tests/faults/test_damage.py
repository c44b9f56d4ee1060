"""Files in the cache that were cut, removed or changed, and disks that fail to read them."""

import errno
import os
import shutil

import pytest

from cachepipe import CachepipeError, Pipe
from cachepipe.store.upkeep.inventory import inventory
from cachepipe.store.upkeep.maintenance import verify
from tests.faults.news import ROWS, news
from tests.support.files import entries, snapshot

INPUT_KINDS = ("downloads", "extractions", "manifests", "selections")


def largest_file(root, kind):
    files = [p for p in entries(root, kind)[0].rglob("*") if p.is_file()]
    return max([p for p in files if p.name != "record.json"] or files, key=os.path.getsize)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def record(path):
    return path.with_name("record.json")


HARMS = {
    "cut": lambda path: os.truncate(path, 100),
    "grown": lambda path: os.truncate(path, 2**20),
    "deleted": os.unlink,
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "record deleted": lambda path: record(path).unlink(),
    "record emptied": lambda path: record(path).write_bytes(b""),
    "record changed": lambda path: flip(record(path)),
    "record no object": lambda path: record(path).write_text("[" * 10**5),
    "emptied by a cleaner": lambda path: [file.unlink() for file in path.parent.iterdir()],
    "entry is a file": lambda path: (shutil.rmtree(path.parent), path.parent.write_text("x")),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_dataset_is_noticed_on_opening_and_rebuilt(server, url, store, harm):
    list(news(url))
    HARMS[harm](largest_file(store.root, "datasets"))
    server.stop()
    assert list(news(url)) == ROWS
    assert verify(store).faults == []


@pytest.mark.parametrize("kind", [*INPUT_KINDS, "datasets", "references"])
def test_verify_finds_one_flipped_bit_and_repair_mends_it(url, store, kind):
    list(news(url, pinned=False))
    sound = verify(store)
    assert sound.faults == [] and sound.size > sum(len(text) for _, text in ROWS)
    flip(largest_file(store.root, kind))
    before = snapshot(store.root)
    [fault] = verify(store).faults
    assert (fault.id.kind, fault.removed, snapshot(store.root)) == (kind, False, before)
    assert verify(store, repair=True).faults == [fault._replace(removed=True)]
    assert verify(store)[::2] == (sound.entries - 1, [])
    assert list(news(url, pinned=False)) == ROWS


@pytest.mark.parametrize("kind", INPUT_KINDS)
def test_damage_is_never_passed_on_to_a_new_entry(url, root, kind):
    list(news(url))
    flip(largest_file(root, kind))
    for later in INPUT_KINDS[INPUT_KINDS.index(kind) + 1 :]:
        shutil.rmtree(root / "v1" / later)
    assert list(news(url, name="news/again")) == ROWS


def test_a_dataset_is_not_derived_from_a_damaged_one(url, root):
    list(news(url))
    flip(largest_file(root, "datasets"))
    assert list(news(url).map(list).cache("derived")) == list(map(list, ROWS))


def test_an_entry_copied_under_another_key_is_not_taken_for_it(root):
    def numbers(count):
        return list(Pipe(range(count)).cache("numbers"))

    numbers(1), numbers(2)
    first, second = entries(root, "datasets")
    shutil.rmtree(second)
    shutil.copytree(first, second)
    assert (numbers(1), numbers(2)) == ([0], [0, 1])


def failing_once(monkeypatch, code):
    real, pending = os.stat, [code]

    def stat(path, **options):
        if "/datasets/" in str(path) and str(path).endswith(".arrow") and pending:
            raise OSError(pending.pop(), os.strerror(code), path)
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)
    return pending


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
def test_a_stale_handle_or_a_failed_read_is_looked_at_again(url, root, monkeypatch, code):
    list(news(url))
    before = snapshot(root / "v1" / "datasets")
    pending = failing_once(monkeypatch, code)
    assert list(news(url)) == ROWS
    assert not pending and snapshot(root / "v1" / "datasets") == before


def test_the_readers_own_trouble_is_not_damage(url, store, monkeypatch):
    list(news(url))
    failing_once(monkeypatch, errno.EMFILE)
    with pytest.raises(CachepipeError, match="Too many open files"):
        list(news(url))
    failing_once(monkeypatch, errno.EACCES)
    assert [fault.removed for fault in verify(store, repair=True).faults] == [False]
    assert len(inventory(store).datasets) == 1
