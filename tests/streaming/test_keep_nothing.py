"""Building straight into the remote cache."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import cachepipe
from cachepipe import CachepipeError, Dataset, Manifest, Pipe
from cachepipe.cli import main
from tests.support.files import entries, tar_of

SOURCES, ROWS = 5, 40


def noting(line):
    row = json.loads(line)
    if row["n"] % ROWS == 0:
        with open(os.environ["PARSED"], "a") as notes:
            print(row["n"] // ROWS, file=notes)
        if os.path.exists(f"{os.environ['PARSED']}.kill-{row['n'] // ROWS}"):
            os.kill(os.getpid(), 9)
    return row


def corpus(sources, root=None):
    return Pipe(sources, root=root).download().read_lines().map(noting, parallel=True).cache("d")


def rows_of(number, **more):
    numbers = range(number * ROWS, (number + 1) * ROWS)
    return [{"n": n, "text": f"{n:0200}", **more} for n in numbers]


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


ALL_ROWS = [row for number in range(SOURCES) for row in rows_of(number)]


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "4096")
    return tmp_path / "team"


@pytest.fixture(autouse=True)
def parsed(tmp_path, monkeypatch):
    """Return a function that gives the sources which were parsed since its last call."""
    monkeypatch.setenv("PARSED", str(notes := tmp_path / "parsed"))
    notes.touch()

    def taken():
        numbers = sorted(map(int, notes.read_text().split()))
        notes.write_text("")
        return numbers

    return taken


@pytest.fixture
def urls(server):
    return [server.add(f"{n}.jsonl", jsonl(rows_of(n))) for n in range(SOURCES)]


def into_remote(dataset, **options):
    [warmed] = cachepipe.warm(dataset, keep="nothing", **options)
    return warmed


def streamed(tmp_path, name="d"):
    root = tmp_path / f"trainer-{os.urandom(4).hex()}"
    return list(Dataset.from_cache(name, root=root).stream("1MB", window=2))


def data_in(root):
    kinds = ("downloads", "extractions", "shards", "datasets")
    return [entry for kind in kinds for entry in entries(root, kind)] + entries(root, "tmp")


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("kind", ["unpinned", "pinned", "local"])
def test_the_rows_end_in_the_remote_alone(server, urls, root, team, tmp_path, parsed, kind, jobs):
    sources = urls
    if kind == "pinned":
        sources = [server.pinned(path, data) for path, data in list(server.routes.items())]
    elif kind == "local":
        sources = [tmp_path / path[1:] for path in server.routes]
        for file, data in zip(sources, server.routes.values(), strict=True):
            file.write_bytes(data)
    warmed = into_remote(corpus(sources), jobs=jobs)
    assert (warmed.status, warmed.rows) == ("built", SOURCES * ROWS)
    assert not data_in(root) + entries(team, "shards")
    assert streamed(tmp_path) == ALL_ROWS
    assert into_remote(corpus(sources)).status == "hit"
    assert into_remote(corpus(sources, tmp_path / "colleague")).status == "hit"
    assert list(corpus(sources, tmp_path / "by code").stream("1MB")) == ALL_ROWS
    assert cachepipe.warm(corpus(sources))[0].status == "fetched"
    assert list(corpus(sources)) == ALL_ROWS
    assert parsed() == list(range(SOURCES))
    assert len(server.downloads) == (0 if kind == "local" else SOURCES)


def test_a_killed_build_resumes_from_the_pushed_shards(server, urls, tmp_path, team, parsed):
    code = (
        "import sys; from tests.streaming.test_keep_nothing import corpus, into_remote\n"
        "into_remote(corpus(sys.argv[2:], sys.argv[1]), jobs=1)"
    )

    def build(root):
        return subprocess.run([sys.executable, "-c", code, tmp_path / root, *urls]).returncode

    (kill := tmp_path / "parsed.kill-4").touch()
    assert build("first machine") == -9
    with pytest.raises(CachepipeError):
        streamed(tmp_path)
    done = len([each for each in entries(team, "shards") if (each / "record.json").exists()])
    assert done >= 2 and parsed()
    kill.unlink()
    server.requests.clear()
    assert build("second machine") == 0
    assert len(parsed()) == len(server.downloads) == SOURCES - done
    assert streamed(tmp_path) == ALL_ROWS


def test_only_a_new_or_changed_source_is_parsed(server, urls, tmp_path, parsed):
    into_remote(corpus(urls[1:]))
    parsed()
    into_remote(corpus(urls))
    assert (parsed(), streamed(tmp_path)) == ([0], ALL_ROWS)

    server.add("2.jsonl", jsonl(rows_of(2)[:1]))
    assert into_remote(corpus(urls)).status == "hit"
    assert into_remote(corpus(urls), refresh=True).status == "built"
    assert parsed() == [2]
    assert streamed(tmp_path) == ALL_ROWS[: 2 * ROWS + 1] + ALL_ROWS[3 * ROWS :]
    assert into_remote(corpus(urls, tmp_path / "colleague")).rows == 4 * ROWS + 1


def test_types_are_widened_as_in_a_local_build(server, tmp_path, monkeypatch):
    kinds = [rows_of(0, x=None), [], rows_of(1, x=1), rows_of(2, x=0.5), rows_of(3, x=2)]
    urls = [server.pinned(f"{n}.jsonl", jsonl(rows)) for n, rows in enumerate(kinds)]
    into_remote(corpus(urls))
    rows = streamed(tmp_path)
    monkeypatch.delenv("CACHEPIPE_REMOTE")
    assert repr(rows) == repr(list(corpus(urls, tmp_path / "local")))
    assert repr(rows[-1]["x"]) == "2.0"


def test_a_conflict_names_its_source_and_publishes_nothing(server, team):
    kinds = [rows_of(0, x=1), [*rows_of(1, x=None)[:3], {"n": 1, "text": "", "x": "one"}]]
    urls = [server.add(f"{n}.jsonl", jsonl(rows)) for n, rows in enumerate(kinds)]
    with pytest.raises(CachepipeError, match=r"1\.jsonl") as caught:
        into_remote(corpus(urls))
    assert "43" in str(caught.value)
    assert not entries(team, "datasets")


def test_a_manifest_is_checked_against_all_archives(server, tmp_path, root):
    urls = [server.add(f"{n}.tgz", tar_of({f"{n}a": b"kept", f"{n}b": b"left"})) for n in range(3)]

    def listed(*names, root=None):
        manifest = Manifest(server.pinned(f"{len(names)}.txt", "\n".join(names).encode()))
        members = Pipe(urls, root=root).download().extract()
        return members.filter_by_manifest(manifest).read_lines().cache("d")

    with pytest.raises(CachepipeError, match="absent"):
        into_remote(listed("0a", "2a", "absent", root=tmp_path / "failed"))
    into_remote(listed("0a", "2a"))
    assert streamed(tmp_path) == ["kept", "kept"]
    assert not data_in(root)


def test_a_file_that_a_function_reads_is_watched(urls, tmp_path):
    path = str(tmp_path / "prefix.txt")

    def prefixed(root=None):
        lines = Pipe(urls, root=root).download().read_lines()
        return lines.map(lambda line: Path(path).read_text(), parallel=True).cache("d")

    for prefix in ("old", "newer"):
        Path(path).write_text(prefix)
        assert into_remote(prefixed()).status == "built"
        assert into_remote(prefixed(tmp_path / "colleague")).status == "hit"
        assert set(streamed(tmp_path)) == set(prefixed().stream("1MB")) == {prefix}


def test_sources_with_no_rows_make_an_empty_dataset(server, tmp_path):
    assert into_remote(corpus([server.pinned(f"{n}.jsonl", b"") for n in range(2)])).rows == 0
    assert streamed(tmp_path) == []


def test_a_build_that_is_here_already_is_pushed_and_left(urls, tmp_path, parsed):
    cachepipe.warm(dataset := corpus(urls))
    parsed()
    into_remote(dataset)
    assert (parsed(), streamed(tmp_path), dataset.is_warm()) == ([], ALL_ROWS, True)


def test_the_advice_on_a_damaged_file_works(urls, team, tmp_path, parsed):
    into_remote(corpus(urls))
    parsed()
    file = max(entries(team, "datasets")[0].glob("?" * 32))
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(CachepipeError, match="--keep nothing") as caught:
        streamed(tmp_path)
    os.unlink(re.search(r"Or delete (?:file://)?(.*), and run", str(caught.value))[1])
    into_remote(corpus(urls))
    assert (len(parsed()), streamed(tmp_path)) == (1, ALL_ROWS)


def test_what_cannot_be_built_this_way_is_refused(server, urls, team, monkeypatch):
    with pytest.raises(CachepipeError, match=r"has no shards, as .*unique"):
        into_remote(Pipe(urls).download().read_lines().unique().cache("d"))
    assert not server.requests
    paths = Pipe(urls).download().map(lambda file: str(file.path), parallel=True)
    with pytest.raises(CachepipeError, match="hold paths"):
        into_remote(paths.cache("d"))
    assert not entries(team, "datasets")
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    with pytest.raises(CachepipeError, match=re.escape(server.url)):
        into_remote(corpus(urls))
    monkeypatch.delenv("CACHEPIPE_REMOTE")
    with pytest.raises(CachepipeError, match="CACHEPIPE_REMOTE is not set"):
        into_remote(corpus(urls))


def test_the_command_prints_the_key_that_a_trainer_needs(tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(jsonl(rows_of(0)))
    words = ["warm", str(tmp_path / "rows.jsonl"), "--keep", "nothing", "--json"]
    [built] = json.loads(CliRunner().invoke(main, words).stdout)["datasets"]
    dataset = Dataset.from_cache(built["name"], key=built["key"][:8], root=tmp_path / "trainer")
    assert list(dataset.stream("1MB")) == rows_of(0)
