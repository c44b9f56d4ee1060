"""Files are compressed on their way to the remote, and inflated as they arrive."""

import json
import random
import tracemalloc

import pytest
import xxhash

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.formats.compression import zstd_library
from cachepipe.pipe.adopt import Adoption
from cachepipe.pipe.dataset import cached_of
from cachepipe.remote import Remote, reading
from cachepipe.remote.compression import inflated
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo, Staging, Store
from cachepipe.store.entry import CompressedInfo
from cachepipe.store.upkeep.maintenance import verify
from tests.remote.test_remote_cache import push
from tests.support.ranges import Ranged, small_ranges
from tests.support.server import Handler

zstd = zstd_library()


def text(seed, size=20_000):
    return random.Random(seed).randbytes(size // 2).hex()


def info_of(data):
    return FileInfo(len(data), xxhash.xxh3_128_hexdigest(data))


@pytest.fixture
def remote(tmp_path, monkeypatch):
    (folder := tmp_path / "remote").mkdir()
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(folder))
    return folder


def record(remote, dataset):
    return Remote(remote).record(Store(), EntryId("datasets", dataset.info["key"]))


def are_compressed(entry):
    return [entry.files[part].stored.size < entry.files[part].size for part in entry.meta["parts"]]


def test_only_the_files_that_gain_are_compressed_and_all_arrive_as_they_were(
    remote, tmp_path, monkeypatch
):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", str(5 * 2**20))  # large enough to be sampled
    noise = [random.Random(n).randbytes(2**18) for n in range(42)]
    rows = noise[:21] + [text(n, 2**18).encode() for n in range(42)] + noise[21:]
    push(built := Pipe(rows, root=tmp_path / "builder").cache("d"), remote)
    there = record(remote, built)
    assert are_compressed(there)[0] is False and True in are_compressed(there)
    for name, info in there.files.items():
        data = (remote / "v1/datasets" / there.id.key / info.stored.checksum).read_bytes()
        assert info_of(data) == info.stored
        raw = (cached_of(built).entry().folder / name).read_bytes()
        assert raw == (data if info.stored is info else zstd.decompress(data))
    assert not push(built, remote)

    assert list(Dataset.from_cache("d").stream("1GB")) == list(Dataset.from_cache("d")) == rows
    pulled = cached_of(Dataset.from_cache("d")).entry()
    assert pulled.files == there.files and not any(are_compressed(pulled))
    assert not verify(Store()).faults
    assert all(not fault.is_damage for fault in verify(Store(remote), repair=True).faults)
    assert record(remote, built) == there


def test_a_push_replaces_a_compressed_file_that_was_cut_short(remote, tmp_path):
    push(built := Pipe([text(0)], root=tmp_path / "builder").cache("d"), remote)
    [path] = (each for each in remote.glob("v1/datasets/*/*") if not each.suffix)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(CachepipeError, match=f"damaged copy.*{path.name}"):
        list(Dataset.from_cache("d").stream("1GB"))
    assert push(built, remote)
    assert list(Dataset.from_cache("d").stream("1GB")) == [text(0)]


def test_a_stream_outlasts_a_push_with_another_compression(remote, tmp_path, monkeypatch):
    built, streams = Pipe([text(0)], root=tmp_path / "builder").cache("d"), []
    for setting, expected in (("none", False), ("zstd", True), ("none", False)):
        monkeypatch.setenv("CACHEPIPE_COMPRESSION", setting)
        push(built, remote, force=True)
        assert are_compressed(record(remote, built)) == [expected]
        streams.append(Dataset.from_cache("d").stream("1GB"))
    assert [list(each) for each in streams] == [[text(0)]] * 3
    monkeypatch.setenv("CACHEPIPE_COMPRESSION", "gzip")
    with pytest.raises(CachepipeError, match="zstd or none"):
        push(built, remote, force=True)


def parse(line):
    number, seed = json.loads(line)
    return {"number": number, "text": text(seed)}


def parse_again(line):
    return parse(line)


def test_shards_stay_compressed_as_they_are_copied_widened_kept_and_adopted(remote, tmp_path):
    def corpus(count, function=parse):
        lines = Pipe(paths[:count]).download().read_lines()
        return lines.map(function, parallel=True).cache("corpus")

    lines = ["[1, 0]", "[2, 1]", "[2.5, 2]", "[4.5, 3]"]  # the third widens the others
    paths = [tmp_path / f"{n}.txt" for n in range(4)]
    for path, line in zip(paths, lines, strict=True):
        path.write_text(line)
    for count in (2, 3, 4):
        cachepipe.warm(corpus(count), keep="nothing", jobs=1)
        pushed = Dataset.from_cache("corpus")
        assert are_compressed(record(remote, pushed)) == [True] * count
        assert list(pushed.stream("1GB")) == list(map(parse, lines[:count]))
    bound = cached_of(corpus(4, parse_again)).bound_as_cached()
    entry, is_remote = Adoption(bound, pushed.info["key"], Remote(remote)).run()
    assert is_remote and entry.id.key != pushed.info["key"]
    assert list(Dataset.from_cache("corpus", key=entry.id.key)) == list(map(parse, lines))


def fetched(server, tmp_path, raw, stored, route=None):
    info = CompressedInfo.of(info_of(raw), info_of(stored))
    url, sizes = server.add("file", route or stored), []
    try:
        reading.copy_file(url, info, Staging(tmp_path, tmp_path), "file", sizes.append)
    finally:
        assert sum(size for size in sizes if size > 0) <= 2 * len(raw)  # in its two tries
    return (tmp_path / "file").read_bytes()


def test_a_transfer_that_breaks_off_goes_on_inside_the_frame(server, tmp_path):
    stored = zstd.compress(raw := text(0, 2**20).encode())
    route = lambda handler: Handler.send_file(handler, stored, most=200_000)  # noqa: E731
    assert fetched(server, tmp_path, raw, stored, route) == raw
    assert [request.headers.get("Range") for request in server.requests][1:] == [
        "bytes=200000-",
        "bytes=400000-",
    ]


@pytest.mark.parametrize("ranges_are_right", [True, False])
def test_a_large_frame_comes_in_ranges_or_else_whole(
    server, tmp_path, monkeypatch, ranges_are_right
):
    small_ranges(monkeypatch)
    stored = zstd.compress(raw := text(0, 2**20).encode())

    def wrongly(handler, start, end):
        span = {"Content-Range": f"bytes {start}-{end - 1}/{len(stored)}"}
        handler.reply(206, bytes(end - start), span)

    route = Ranged(stored, None if ranges_are_right else wrongly)
    assert fetched(server, tmp_path, raw, stored, route) == raw and route.ranges


@pytest.mark.parametrize("damage", ["flipped", "cut", "not zstd", "longer"])
def test_damage_is_refused_and_never_inflated_past_the_record(server, tmp_path, damage):
    good = zstd.compress(raw := text(0).encode())
    stored = {
        "flipped": good[:999] + bytes([good[999] ^ 1]) + good[1000:],
        "cut": good[:-9],
        "not zstd": raw[:999],
        "longer": zstd.compress(bytes(2**26)),
    }[damage]
    with pytest.raises(DamagedEntry):
        fetched(server, tmp_path, raw, stored)


def test_inflating_takes_little_memory_wherever_the_chunks_are_cut():
    stored = zstd.compress(bytes(2**26))
    for step in (1, 7, len(stored)):
        chunks = (stored[at : at + step] for at in range(0, len(stored), step))
        tracemalloc.start()
        size, (_, peak) = sum(map(len, inflated(chunks, 2**26))), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert size == 2**26 and peak < 2**23


@pytest.mark.parametrize("stored", [FileInfo(5, "../record.json"), FileInfo("5", "0" * 32)])
def test_a_record_must_name_a_compressed_file_plainly(tmp_path, stored):
    files = {"rows.arrow": CompressedInfo.of(info_of(b"rows"), stored)}
    entry = Entry(tmp_path, EntryId("datasets", "0" * 32), "d", 0, files, (), {})
    with pytest.raises(DamagedEntry):
        reading.checked_record(entry.record(), tmp_path, entry.id)
