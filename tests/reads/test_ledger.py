"""The ledger of what functions read gives the same digests as hashing, and hashes only changes."""

import os

from cachepipe.reads import digests
from cachepipe.reads.record import Reads, ReadsLedger
from cachepipe.store import EntryId, Store
from tests.support.hashing import write


def test_files_listings_and_absent_files_in_one_ledger(tmp_path, monkeypatch):
    write(tmp_path / "d", {"a": b"a", "b": b"b"})
    os.mkfifo(tmp_path / "d" / "pipe")
    monkeypatch.chdir(tmp_path)
    reads = Reads(dict.fromkeys(["d/a", f"{tmp_path}/d/b", "d/", "d/pipe", "d/absent", "d"], ""))
    hashed, real = [], digests.checksum_of
    monkeypatch.setattr(digests, "checksum_of", lambda path: hashed.append(path.name) or real(path))

    def hashed_in_a_new_process():
        digests.known.clear()
        hashed.clear()
        ledger = ReadsLedger(Store(), EntryId("references", "0" * 32), "stamps")
        now, names = ledger.current(reads, may_write=True), sorted(hashed)
        digests.known.clear()
        assert now == {path: digests.digest_of(path) for path in reads.files}
        return names

    assert hashed_in_a_new_process() == ["a", "b"]
    assert hashed_in_a_new_process() == []
    write("d", {"a": b"A", "absent": b"here"})
    assert hashed_in_a_new_process() == ["a", "absent"]
    os.remove("d/b")
    assert hashed_in_a_new_process() == []
