"""A new source costs one source, and no row is stored twice."""

import json
import math
import os
import random
import shutil
import tempfile
import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cachepipe
from cachepipe import CachepipeError, Manifest, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.store import Store
from cachepipe.store.upkeep.inventory import size_of
from cachepipe.store.upkeep.maintenance import prune, verify
from tests.support.files import entries, tar_of


def write_lines(name, count=3, width=5):
    rng = random.Random(name)
    lines = [f"{name}:{rng.randbytes(width).hex()}" for _ in range(count)]
    Path(name).write_text("\n".join(lines))
    return name


def corpus(names, calls, **options):
    def parse(line):
        calls(line.partition(":")[0])
        return line.upper()

    lines = Pipe(list(names)).download().read_lines()
    return lines.map(parse, parallel=True).cache("corpus", **options)


def rows_of(names):
    return [line.upper() for name in names for line in Path(name).read_text().split()]


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("width", [5, 100_000])
@pytest.mark.parametrize(
    ("before", "after", "parsed"),
    [
        ("a", "ab", "b"),
        ("abcdefghij", "abcdeXfghij", "X"),
        ("abcdefghij", "Xbcdefghij", "X"),
        ("abcdefghij", "abcdfghij", ""),
        ("abc", "cbaa", ""),
        ("abc", "b", ""),
    ],
)
def test_only_a_new_source_is_parsed(calls, jobs, width, before, after, parsed):
    for name in {*before, *after}:
        write_lines(name, width=width)
    cachepipe.warm(corpus(before, calls), jobs=jobs)
    assert calls.taken() == sorted(before * 3)
    prune(Store())
    cachepipe.warm(dataset := corpus(after, calls), jobs=jobs)
    assert calls.taken() == sorted(parsed * 3)
    assert list(dataset) == rows_of(after)
    assert verify(Store()).faults == []


def test_an_edited_source_is_parsed_again_and_its_old_rows_can_come_back(calls):
    names = [write_lines(name) for name in "abc"]
    len(corpus(names, calls))
    calls.taken()
    write_lines("b", count=1)
    assert list(corpus(names, calls)) == rows_of(names)
    assert calls.taken() == ["b"]
    write_lines("b")
    assert list(corpus("bc", calls)) == rows_of("bc")
    assert calls.taken() == []


def test_shards_outlive_the_build_that_first_made_them(calls):
    names = [write_lines(name) for name in "abc"]
    len(corpus("a", calls))
    between = time.time()
    len(corpus("ab", calls))
    prune(Store(), ["corpus"], before=between)
    calls.taken()
    assert list(corpus(names, calls)) == rows_of(names)
    assert calls.taken() == ["c"] * 3


@pytest.mark.parametrize("change", [{"columns": ["text"]}, "name", "function"])
def test_shards_serve_only_the_same_name_stages_and_columns(calls, change):
    lines = Pipe([write_lines("a")]).download().read_lines()
    len(lines.map(lambda line: calls("first") or line, parallel=True).cache("corpus"))
    calls.taken()
    same = lines.map(lambda line: calls("first") or line, parallel=True)
    if change == "function":
        len(lines.map(lambda line: calls("other") or line, parallel=True).cache("corpus"))
    else:
        len(same.cache("other") if change == "name" else same.cache("corpus", **change))
    assert len(calls.taken()) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("sources", "lines"), [(20, 20), (20, 3), (3, 600), (300, 8)])
def test_growing_costs_no_second_copy(calls, root, sources, lines):
    names = [write_lines(f"s{n}", lines, 5000) for n in range(sources + 1)]
    len(corpus(names[1:], calls))
    dataset = corpus(names, calls)
    rows = dataset.to_arrow().nbytes
    prune(Store())
    assert len(entries(root, "datasets")) == 2
    assert size_of([root]) < 1.1 * rows


def test_small_sources_share_entries_while_they_build_and_files_afterwards(calls, caplog):
    names = [write_lines(f"s{n}") for n in range(300)]
    with caplog.at_level("DEBUG", "cachepipe"):
        cachepipe.warm(dataset := corpus(names, calls), jobs=1)
    assert 0 < sum("published shard" in line for line in caplog.messages) < 150
    assert len(cached_of(dataset).entry().meta["parts"]) == 1
    assert list(dataset) == rows_of(names)


def test_a_small_dataset_of_several_sources_is_one_block():
    for name in "ab":
        Path(name).write_text("1\n" * 10_000)
    numbers = Pipe(["a", "b"]).download().read_jsonl().cache("numbers")
    assert numbers.to_numpy("value", copy=False).sum() == 20_000


@pytest.mark.parametrize("damage", ["flip", "cut", "index"])
def test_a_damaged_shard_is_parsed_again(calls, damage):
    names = [write_lines(name, width=100_000) for name in "abc"]
    cachepipe.warm(first := corpus("ab", calls))
    entry = cached_of(first).entry()
    path = entry.folder / entry.meta["parts"][1]
    if damage == "index":
        (path,) = entry.folder.glob("shards-*.json")
        path.write_bytes(path.read_bytes().replace(b'"start":3', b'"start":0'))
    else:
        data = path.read_bytes()
        path.write_bytes(data[:-9] if damage == "cut" else data.replace(b"B:", b"Z:"))
    calls.taken()
    assert list(corpus(names, calls)) == rows_of(names)
    assert set(calls.taken()) == set("abc" if damage == "index" else "bc")


def test_the_old_dataset_may_be_pruned_while_its_shards_are_in_use(root):
    def lines(names):
        def parse(line):
            if line.startswith("new"):
                prune(Store(), ["corpus"])
            return line.upper()

        return Pipe(names).download().read_lines().map(parse, parallel=True).cache("corpus")

    names = [write_lines("old", width=100_000), write_lines("new", 1)]
    len(lines(names[:1]))
    assert list(lines(names)) == rows_of(names)
    assert len(entries(root, "datasets")) == 1


def test_shards_are_copied_where_there_are_no_hard_links(calls, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    names = [write_lines(name, width=100_000) for name in "ab"]
    len(corpus("a", calls))
    assert list(corpus(names, calls)) == rows_of(names)
    assert calls.taken() == sorted("ab" * 3)


def test_a_dataset_in_another_root_than_its_downloads_keeps_its_shards(calls, tmp_path):
    def lines(names):
        files = Pipe(names, root=tmp_path / "inputs").download()
        return files.map(lambda f: calls(f.name) or f.size, parallel=True).cache("n", root="rows")

    names = [write_lines(name) for name in "ab"]
    len(lines(names[:1]))
    assert len(lines(names)) == 2
    assert calls.taken() == names


ARCHIVES = {name: {f"{name}{n}": f"{name}{n}".encode() for n in range(4)} for name in "abc"}


def listed(server, archives, names, calls, layout="packed", **options):
    sources = [server.pinned(f"{name}.tar", tar_of(ARCHIVES[name], "w")) for name in archives]
    manifest = Manifest(server.pinned("list.txt", "\n".join(names.split()).encode()), **options)
    members = Pipe(sources).download().extract(layout=layout).filter_by_manifest(manifest)
    return members.map(lambda m: calls(m.name[0]) or m.read().decode(), parallel=True).cache("x")


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
@pytest.mark.parametrize(
    ("archives", "names", "parsed"),
    [
        ("abc", "c0 b1 c2 a2 a0", "cc"),
        ("ab", "b1 a2 a0 a0", ""),
        ("ab", "a0 a2 b1 b3", "bb"),
        ("ab", "a0 b1", "a"),
        ("ab", "a0 a1 b1", "aa"),
        ("b", "b1", ""),
    ],
)
def test_a_changed_manifest_costs_the_archives_whose_choice_changed(
    server, calls, layout, archives, names, parsed
):
    len(listed(server, "ab", "a0 a2 b1", calls, layout))
    prune(Store())
    calls.taken(), server.requests.clear()
    assert list(listed(server, archives, names, calls, layout)) == sorted(set(names.split()))
    assert calls.taken() == list(parsed)
    assert {request.path for request in server.requests} == {
        "/list.txt",
        *(f"/{name}.tar" for name in parsed),
    }


def test_kept_shards_still_tell_which_names_no_archive_holds(server, calls):
    len(listed(server, "ab", "a0 b1", calls))
    prune(Store())
    with pytest.raises(CachepipeError, match=r"1 of 2 files that no archive holds: 'b1'"):
        len(listed(server, "a", "a0 b1", calls))
    assert list(listed(server, "a", "a0 b1", calls, missing="ignore")) == ["a0"]
    assert calls.taken() == ["a", "b"]


def test_the_second_of_two_manifests_may_change(server, calls):
    def chosen(second):
        members = Pipe([server.pinned("a.tar", tar_of(ARCHIVES["a"], "w"))]).download().extract()
        for name, text in (("first", b"a0\na1\na2"), ("second", second)):
            manifest = Manifest(server.pinned(name, text), missing="ignore")
            members = members.filter_by_manifest(manifest)
        return list(members.map(lambda m: calls(m.name) or m.name, parallel=True).cache("x"))

    assert chosen(b"a1") == chosen(b"a3\na1") == calls.taken() == ["a1"]
    assert chosen(b"a1\na2") == calls.taken() == ["a1", "a2"]


def values(names, calls, root=None):
    records = Pipe(list(names), root=root).download().read_jsonl(with_name=True)
    return records.map(lambda pair: calls(pair[0]) or pair[1], parallel=True).cache("values")


EAST = timezone(timedelta(hours=2))
WIDENINGS = {
    "integer to float": (1, 0.5),
    "None to text": (None, "text"),
    "more keys": ({"x": math.nan}, {"x": 1.5, "y": 2}),
    "empty list": ([], [[1]]),
    "list of None": ([None], [{"x": 1}]),
    "tuple": ((1, "a"), (0.5, "a")),
    "signed to unsigned": (1, 2**63),
    "array's length": (np.zeros(2, "i1"), np.zeros(3, "i4")),
    "array's axes": (np.ones((2, 2), "f2"), np.ones((1, 3), "f4")),
    "small float": (np.float32(0.1), 0.1),
    "decimal": (Decimal("1.5"), Decimal("1234.125")),
    "zone": (datetime(2000, 1, 1, tzinfo=UTC), datetime(2000, 1, 1, tzinfo=EAST)),
    "Arrow's types": (pa.array([b"ab"], pa.binary(2)), pa.array([b"abc"], pa.large_binary())),
    "unit": (pa.array([1], pa.timestamp("s")), pa.array([1], pa.timestamp("us"))),
}


@pytest.mark.parametrize("kind", WIDENINGS)
@pytest.mark.parametrize("left", [0, 1])
def test_types_narrow_again_when_the_source_that_widened_them_goes(calls, kind, left):
    def rows(file):
        calls(file.name)
        value = WIDENINGS[kind][int(file.name)]
        if isinstance(value, pa.Array):
            return pa.record_batch({"n": value})
        return [{"n": value, file.name: True}]

    def dataset(names, root=None):
        return Pipe(names, root=root).download().flat_map(rows, key=1, parallel=True).cache("x")

    names = [write_lines(name) for name in "01"]
    len(dataset(names))
    kept = dataset([names[left]]).to_arrow()
    assert calls.taken() == names
    fresh = dataset([names[left]], "fresh").to_arrow()
    assert kept.schema.equals(fresh.schema, check_metadata=True)
    assert repr(kept.to_pylist()) == repr(fresh.to_pylist())


def test_a_conflict_with_a_kept_shard_names_its_row(calls):
    Path("late").write_text("null\nnull\n3")
    Path("text").write_text('"a"\n"b"')
    len(values(["late"], calls))
    with pytest.raises(CachepipeError, match="row 4, column 'value'"):
        len(values(["text", "late"], calls))


ROWS = st.lists(
    st.fixed_dictionaries(
        {"pad": st.sampled_from(["", "x" * 200_000])},
        optional={
            "n": st.none() | st.integers(-(2**53), 2**53) | st.floats(),
            "ids": st.none() | st.lists(st.none() | st.integers(0, 9) | st.just(0.5), max_size=2),
            "at": st.fixed_dictionaries({}, optional={"x": st.integers(0, 9)}).map(
                lambda at: at | {"y": None}
            ),
        },
    ),
    max_size=3,
)


@pytest.mark.slow
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(ROWS, min_size=4, max_size=4),
    st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=5), min_size=2, max_size=4),
)
def test_any_history_gives_the_rows_of_a_fresh_build(tmp_path, files, history):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    for name, rows in zip("abcd", files, strict=True):
        (folder / name).write_text("\n" + "\n".join(map(json.dumps, rows)))
    for step, names in enumerate(history):
        records = Pipe([folder / name for name in names]).download().read_jsonl()
        grown = records.cache("x", root=folder / "grown")
        # A function that may keep state leaves a pipe no shards.
        whole = records.map(lambda row: row).cache("x", root=folder / str(step))
        assert repr(list(grown)) == repr(list(whole))
        assert grown.to_arrow().schema == whole.to_arrow().schema
    shutil.rmtree(folder)


def test_files_that_differ_only_in_their_folder_have_shards_of_their_own():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "x.txt").write_text("same")
    files = Pipe(["a/x.txt", "b/x.txt", "a/x.txt"]).download()
    folders = files.map(lambda file: file.path.parent.name, parallel=True).cache("folders")
    assert list(folders) == ["a", "b", "a"]
