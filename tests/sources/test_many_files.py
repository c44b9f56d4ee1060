"""Many small local files, as a glob or a list of paths, share one record and few shards."""

import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import CachepipeError, Pipe, Source, warm
from cachepipe.keys import key_of
from cachepipe.keys.values import TextPairs
from cachepipe.pipe.dataset import cached_of
from cachepipe.sources.local import many_files
from cachepipe.sources.source import as_source, as_sources
from tests.sources.test_lfs import POINTER
from tests.support.calls import calls  # noqa: F401
from tests.support.files import entries, snapshot
from tests.support.hashing import hashed, write  # noqa: F401
from tests.support.server import sha256

FILES = {f"{n % 3}/{n:03}.txt": b"%d\n%d\n" % (n, -n) for n in range(150)}
ROWS = [(name[2:], data) for name, data in sorted(FILES.items())]


def as_glob():
    return Source.glob("data/*/*.txt")


def as_list():
    return sorted(map(str, Path("data").glob("*/*.txt")))


def content(file):
    return file.name, file.read()


def rows(sources, parallel=False):
    return Pipe(sources).download().map(content, parallel=parallel).cache("rows")


def status(dataset):
    return warm(dataset, jobs=1)[0].status


@pytest.fixture(autouse=True)
def _data(folder, monkeypatch):
    write("data", FILES)
    monkeypatch.setattr(many_files, "_LEAST_BUNDLED", 100)
    monkeypatch.setattr(many_files, "_USUAL_BUNDLE_FILES", 16)


@pytest.mark.parametrize("sources", [as_glob, as_list])
def test_one_record_serves_and_an_edit_hashes_that_file_alone(sources, root, hashed):  # noqa: F811
    assert list(rows(sources())) == ROWS
    assert len(entries(root, "references")) == 1
    before = snapshot(root)
    hashed.clear()
    assert (status(rows(sources())), hashed, snapshot(root)) == ("hit", [], before)
    write("data", {"0/000.txt": b"9\n9\n", "2/new.txt": b"new"})
    os.remove("data/0/003.txt")
    assert list(rows(sources())) == [("000.txt", b"9\n9\n"), *ROWS[2:], ("new.txt", b"new")]
    assert hashed == ["000.txt", "new.txt"]


def test_files_that_are_only_read_share_shards_sooner(monkeypatch, caplog):
    monkeypatch.setattr(many_files, "_LEAST_BUNDLED", 10**6)
    write("lines", {f"{n:03}.txt": b"%d\n" % n for n in range(80)})
    lines = Pipe(Source.glob("lines/*")).download().read_lines()
    with caplog.at_level("INFO", "cachepipe"):
        assert list(lines.cache("read")) == [str(n) for n in range(80)]
        assert status(lines.map(int, parallel=True).cache("mapped")) == "built"
    read, mapped = map(int, re.findall(r"(\d+) to build", caplog.text))
    assert read < 20 and mapped == 80


def test_lists_a_glob_and_a_folder_share_what_was_hashed(root, hashed):  # noqa: F811
    def datasets():
        whole = Pipe(["data"]).download().extract().map(content).cache("whole")
        return [rows(as_list()[::2]), rows(as_list()[1::2]), rows(as_glob()), whole]

    assert list(map(status, datasets())) == ["built"] * 4
    before = snapshot(root)
    assert list(map(status, datasets())) == ["hit"] * 4
    assert (len(hashed), snapshot(root)) == (len(FILES), before)


def test_a_build_with_a_record_for_each_file_stays_a_hit(root, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(many_files, "MANY", 10**6)
        assert status(rows(as_list()[:40])) == "built"
    assert status(rows(as_list()[:40])) == "hit"
    shutil.rmtree(root / "v1" / "references")
    assert status(rows(as_list()[:40])) == "hit"


def test_the_key_is_that_of_the_same_files_with_pins():
    def keys(sources):
        pipe = Pipe(sources).download()
        many_times = pipe
        for _ in range(70):  # enough for a key to cut its repeats short
            many_times = many_times.concat(pipe)
        captures = Pipe([0]).map(lambda _: len(list(pipe)))
        return [cached_of(each.cache("x")).key() for each in (pipe, many_times, captures)]

    pinned = [Source(f"data/{name}", digest=sha256(FILES[name])) for name in sorted(FILES)]
    assert keys(as_glob()) == keys(pinned) == keys([*pinned[:50], *as_list()[50:]])


@settings(max_examples=25)
@given(st.text(st.characters(), max_size=4), st.sampled_from([0, 1, 31, 32, 127, 128, 600]))
def test_pairs_are_spelled_as_a_list_is(text, count):
    firsts, seconds = [f"{n}{text}" for n in range(count)], [f"\udce9{text}"] * count
    plain = list(zip(firsts, seconds, strict=True))
    assert key_of((1, TextPairs(firsts, seconds)), 2) == key_of((1, plain), 2)


@settings(max_examples=200)
@given(st.text("ab/.~:", max_size=8).filter(lambda text: not text.startswith("~")))
def test_a_path_in_a_list_is_the_source_that_the_constructor_gives(text):
    assert list(vars(as_source(text)).items()) == list(vars(Source(text)).items())


@settings(max_examples=200)
@given(st.lists(st.text("ab/.:", min_size=1, max_size=5), min_size=1, max_size=2), st.booleans())
def test_so_is_a_path_in_a_long_list(texts, as_paths):
    given = (list(map(Path, texts)) if as_paths else texts) * 128
    assert list(map(vars, as_sources(given)[:2])) == [vars(Source(each)) for each in given[:2]]


def test_a_long_list_holds_to_the_working_folder_that_it_was_given_in(monkeypatch):
    dataset = rows(as_list())
    monkeypatch.chdir("data")
    assert list(dataset) == ROWS


def test_a_few_tiny_files_share_a_record_and_a_few_large_ones_do_not(root):
    write("large", {f"{n}.txt": bytes(2**17) + b"%d" % n for n in range(10)})
    assert list(rows(as_list()[:10])) == ROWS[:10]
    assert len(entries(root, "references")) == 1
    assert len(rows(Source.glob("large/*"))) == 10
    assert len(entries(root, "references")) == 11


def test_a_list_may_mix_them_with_any_other_source(server):
    write("other", {"mirror.txt": b"mirror", "large.txt": b"x" * 2**21})
    others = [
        server.add("far.txt", b"far"),
        Source("absent.txt", mirrors=["other/mirror.txt"]),
        Source("data/0/000.txt", name="renamed.txt"),
        "other/large.txt",
    ]
    expected = [
        ("far.txt", b"far"),
        ("absent.txt", b"mirror"),
        ("renamed.txt", b"0\n0\n"),
        ("large.txt", b"x" * 2**21),
    ]
    sources, expected = (
        [*all_[:70], *some, *all_[70:]] for all_, some in [(as_list(), others), (ROWS, expected)]
    )
    assert list(map(content, Pipe(sources).download())) == expected
    warm(dataset := rows(sources, parallel=True), jobs=1)
    assert list(dataset) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [(POINTER, "Git LFS pointer"), (b"<html>Sign in", "a web page"), (None, "No such file")],
)
def test_a_bad_file_among_them_is_refused_every_time(data, message):
    sources = as_list()
    write("data", {"1/001.txt": data}) if data else os.remove("data/1/001.txt")
    for use in (rows(sources), rows(sources), Pipe(sources).download()):
        with pytest.raises(CachepipeError, match=rf"1/001\.txt: .*{message}"):
            list(use)
    write("data", FILES)
    assert list(rows(sources)) == ROWS


def test_a_pass_with_no_cache_shares_a_record_too(root, hashed):  # noqa: F811
    for _ in range(2):
        assert list(map(content, Pipe(iter(as_list())).download())) == ROWS
    assert (len(entries(root, "references")), len(hashed)) == (1, len(FILES))


def test_an_edit_or_an_insertion_parses_only_the_bundle_around_it(calls):  # noqa: F811
    def parse(file):
        calls(file.name)
        return content(file)

    def dataset():
        return Pipe(as_glob()).download().map(parse, parallel=True).cache("rows")

    assert (status(dataset()), len(calls.taken())) == ("built", len(FILES))
    write("data", {"1/076.txt": b"edited", "1/076a.txt": b"new"})
    explained = dataset().explain()
    assert status(dataset()) == "built"
    assert 2 <= len(parsed := calls.taken()) < len(FILES) / 2
    assert f"{len(FILES) + 1 - len(parsed)} of them kept" in explained
    assert list(dataset()) == [(Path(path).name, Path(path).read_bytes()) for path in as_list()]


def test_workers_build_bundles_and_no_batch_spans_two_files():
    lines = Pipe(as_glob()).download().read_lines()
    sizes = lines.map(lambda batch: [len(batch)] * len(batch), batch_size=5, parallel=True)
    warm(datasets := [sizes.cache("sizes"), rows(as_glob(), parallel=True)], jobs=2)
    assert [list(each) for each in datasets] == [[2] * 2 * len(FILES), ROWS]


@pytest.mark.parametrize("parallel", [False, True])
def test_an_edit_during_a_build_caches_nothing(parallel, root):
    def parse(file):
        data = file.read()
        if file.name == "076.txt":
            write("data", {"1/076.txt": b"other"})
        return data

    with pytest.raises(CachepipeError, match=r"076\.txt changed while it was being read"):
        status(Pipe(as_glob()).download().map(parse, parallel=parallel).cache("x"))
    assert not entries(root, "datasets")


@pytest.mark.parametrize("parallel", [False, True])
def test_rows_of_paths_follow_files_that_move(parallel):
    def paths():
        listing = Source.glob("data/*/*.txt")
        dataset = Pipe(listing).download().map(lambda f: str(f.path), parallel=parallel).cache("x")
        warm(dataset, jobs=1)
        return list(dataset)

    assert paths() == list(map(os.path.abspath, as_list()))
    os.rename("data/2", "data/3")
    assert paths() == list(map(os.path.abspath, as_list()))


def test_an_exception_names_the_file():
    with pytest.raises(ZeroDivisionError) as caught:
        status(Pipe(as_glob()).download().map(lambda f: 1 / (f.name != "076.txt")).cache("x"))
    assert "076.txt" in caught.value.__notes__[0]


@pytest.mark.parametrize("name", ["digests.json", "stamps.json", "record.json"])
def test_a_damaged_ledger_costs_only_hashing(name, root):
    assert status(rows(as_glob())) == "built"
    (path,) = root.glob(f"v1/references/*/{name}")
    path.write_bytes(path.read_bytes().replace(b"2", b"3"))
    os.utime("data/0/000.txt")
    assert status(rows(as_glob())) == "hit"
    before = snapshot(root)
    assert (status(rows(as_glob())), snapshot(root)) == ("hit", before)
