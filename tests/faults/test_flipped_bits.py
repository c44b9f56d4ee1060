"""However stored rows reach a new entry, a bit that flipped in them does not."""

import concurrent.futures
import contextlib
import os
import shutil
from pathlib import Path

import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Manifest, Pipe
from cachepipe.store import Store, entry
from cachepipe.store.upkeep.inventory import dataset_records
from cachepipe.table import checked
from tests.support.files import entries, tar_of
from tests.support.workers import eager_workers  # noqa: F401

WORDS = ["rain", "snow", "hail"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flip(folder):
    """Change "rain" in place, so that a mapping of the file sees it too."""
    [path] = [p for p in Path(folder).rglob("*") if p.is_file() and b"rain" in p.read_bytes()]
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().rindex(b"rain"))
        file.write(b"s")


def words_in(root=None):
    return Pipe(WORDS, root=root).cache("words")


def in_a_thread(words):
    def look_up(n):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(words.__getitem__, n).result()

    return Pipe(range(3)).map(look_up)


def with_a_fallback(words):
    def look_up(n):
        with contextlib.suppress(Exception):
            return words[n]
        return "unknown"

    return Pipe(range(3)).map(look_up)


def by_manifest(words):
    Path("a.tar").write_bytes(tar_of(dict.fromkeys([*WORDS, "sain"], b""), "w"))
    members = Pipe(["a.tar"]).download().extract()
    return members.filter_by_manifest(Manifest(Pipe(words[:]))).map(lambda member: member.name)


ROUTES = {
    "a pipe": Pipe,
    "a view": lambda words: words[:],
    "a concat": lambda words: cachepipe.concat([words[:1], words[1:]]),
    "a join": lambda words: Pipe(range(3)).join(Pipe(words[:]), on=by_place).map(second),
    "a manifest": by_manifest,
    "captured": lambda words: Pipe(range(3)).map(lambda n: words[n]),
    "under key=": lambda words: Pipe(range(3)).map(lambda n: words[n], key=1),
    "as Arrow": lambda words: Pipe(range(3)).map(lambda n: words.to_arrow()[0][n].as_py()),
    "a captured pipe": lambda words: Pipe(range(3)).map(lambda n: list(Pipe(words))[n]),
    "in a thread": in_a_thread,
    "with a fallback": with_a_fallback,
}


def by_place(item):
    return item if isinstance(item, int) else ["ain", "now", "ail"].index(item[1:])


def is_a_dataset(entry):
    return entry.id.kind == "datasets"


def second(pair):
    return pair[1]


def assert_right_or_refused(dataset):
    try:
        rows = list(dataset)
    except CachepipeError as error:
        assert "is damaged" in str(error)
        assert "new" not in [each.name for each in dataset_records(Store())]
    else:
        assert rows == WORDS


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["opened", "from_cache", "another root", "pruned", "many files"])
def test_a_damaged_dataset_reaches_no_entry(root, monkeypatch, route, kind):
    home = Path("other") if kind == "another root" else root
    if kind == "many files":
        monkeypatch.setattr(entry.Entry, "has_many_files", property(is_a_dataset))
        monkeypatch.setattr(entry.Entry, "check_sizes", lambda *_: None)
    words = words_in(home)
    assert list(words) == WORDS
    flip(home)
    if kind == "from_cache":
        words = Dataset.from_cache("words")
    if kind == "pruned":
        shutil.rmtree(home)
    assert_right_or_refused(ROUTES[route](words).cache("new", root=root))


@pytest.fixture
def streamed(root, monkeypatch):
    """A streamed dataset whose file was damaged here after it had been read."""
    monkeypatch.setenv("CACHEPIPE_REMOTE", "bucket")
    Path("words.txt").write_text("\n".join(WORDS))
    lines = Pipe(["words.txt"], root="builder").download().read_lines().cache("words")
    cachepipe.warm(lines, keep="nothing", jobs=1)
    words = Dataset.from_cache("words").stream("1GB")
    assert list(words) == WORDS
    flip(root)
    return words


@pytest.mark.parametrize("route", sorted(ROUTES.keys() - {"as Arrow"}))
def test_a_damaged_file_of_a_stream_is_fetched_again(streamed, route):
    assert list(ROUTES[route](streamed).cache("new")) == WORDS


@pytest.mark.usefixtures("eager_workers")
def test_a_worker_checks_what_its_function_captures(root):
    words = words_in()
    assert list(words) == WORDS
    flip(root)
    driver = os.getpid()

    def look_up(n):
        return words[0] if os.getpid() != driver else "rain"

    for n in range(4):
        Path(f"{n}.txt").write_text(f"{n}")
    lines = Pipe([f"{n}.txt" for n in range(4)]).download().read_lines()
    with pytest.raises(CachepipeError, match="words is damaged"):
        cachepipe.warm(lines.map(look_up, parallel=True).cache("new"), jobs=2)


def test_each_build_checks_once_and_a_hit_never(root, monkeypatch):
    len(words_in())
    reads = []
    monkeypatch.setattr(checked, "checksum_of", lambda p: reads.append(p) or entry.checksum_of(p))
    words = words_in()
    assert list(words) == WORDS and not reads
    opening_it_each_time = Pipe(range(3)).map(lambda n: Dataset.from_cache("words")[n])
    assert list(opening_it_each_time.cache("first")) == WORDS and len(reads) == 1
    assert list(ROUTES["captured"](words).cache("second")) == WORDS and len(reads) == 2
    flip(next(e for e in dataset_records(Store()) if e.name == "words").folder)
    assert_right_or_refused(ROUTES["captured"](words).cache("new"))


def test_a_parent_that_is_read_twice_is_checked_once_for_each_build(root, monkeypatch):
    len(words := words_in())
    reads, checksum_of = [], entry.checksum_of
    monkeypatch.setattr(entry, "checksum_of", lambda p: reads.append(p) or checksum_of(p))
    twice = Pipe(words).concat(Pipe(words))
    assert list(twice.cache("first")) == WORDS * 2
    assert [path.suffix for path in reads].count(".arrow") == 1
    flip(next(e for e in dataset_records(Store()) if e.name == "words").folder)
    assert list(twice.cache("second")) == WORDS * 2


def test_a_pass_without_cache_stores_no_damaged_manifest(root):
    words = words_in()
    assert list(words) == WORDS
    flip(root)
    with pytest.raises(CachepipeError, match="words is damaged"):
        list(by_manifest(words))
    assert entries(root, "manifests") == []


@pytest.mark.parametrize("between", [lambda files: files, lambda files: files.filter(bool)])
def test_a_pass_without_cache_extracts_no_damaged_download(root, server, between):
    files = Pipe([server.add("a.tar", tar_of({"a": b"rain"}, "w"))]).download()
    list(files)
    flip(root)
    with pytest.raises(CachepipeError, match="tar is damaged"):
        list(between(files).extract())
    assert entries(root, "extractions") == []


def test_a_functions_own_pass_checks_its_download(root, server):
    lines = Pipe([server.add("a.txt", "\n".join(WORDS).encode())]).download().read_lines()
    list(lines)
    flip(root)
    assert list(Pipe(range(3)).map(lambda n: list(lines)[n]).cache("new")) == WORDS
