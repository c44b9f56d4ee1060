"""`Dataset.info`, and the counts of each stage's rows."""

import json
import pickle
import time

import pytest

import cachepipe
from cachepipe import Dataset, Pipe
from tests.released import release_0_2
from tests.remote.test_remote_cache import push
from tests.support.files import tar_of

FIELDS = ["name", "key", "rows", "size", "created", "sources", "parents", "errors", "stages"]


def counts(dataset):
    return [(stage["rows_in"], stage["rows_out"]) for stage in dataset.info["stages"]]


def is_odd(value):
    return int(value) % 2


def twice(value):
    return [value, value]


def slowly(value):
    time.sleep(0.01)
    return value


def numbers(folder, files, parallel=True):
    """Files of ten lines each. Half of the lines are kept, and come twice."""
    paths = [folder / f"{number}.txt" for number in range(files)]
    for number, path in enumerate(paths):
        if not path.exists():
            path.write_text("".join(f"{10 * number + n}\n" for n in range(10)))
    lines = Pipe(paths).download().read_lines()
    return lines.filter(is_odd, parallel=parallel).flat_map(twice, parallel=parallel).cache("n")


def expected(files):
    return [(files, files), (files, 10 * files), (10 * files, 5 * files), (5 * files, 10 * files)]


def test_it_is_the_same_on_a_hit_after_a_pull_and_when_streamed(tmp_path, monkeypatch):
    dataset = numbers(tmp_path, 2)
    info = dataset.info
    assert list(info) == FIELDS and json.loads(json.dumps(info)) == info
    assert (info["name"], info["rows"], info["errors"], info["parents"]) == ("n", 20, 0, [])
    assert [source["name"] for source in info["sources"]] == ["0.txt", "1.txt"]
    dataset.info["stages"][0].clear()
    assert dataset.info == numbers(tmp_path, 2).info == info
    assert pickle.loads(pickle.dumps(dataset)).info == info

    push(dataset, tmp_path / "remote")
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    elsewhere = Dataset.from_cache("n", root=tmp_path / "other")
    assert elsewhere.info == elsewhere.stream("1GB").info == info
    assert not elsewhere.is_warm()  # the record was enough
    assert len(elsewhere) == 20 and elsewhere.info == info


@pytest.mark.parametrize(("parallel", "jobs"), [(False, 1), (True, 1), (True, 2)])
def test_counts_do_not_depend_on_where_stages_ran_or_on_what_was_kept(tmp_path, parallel, jobs):
    for files in (1, 4, 5, 3):
        cachepipe.warm(dataset := numbers(tmp_path, files, parallel), jobs=jobs)
        assert counts(dataset) == expected(files)


def test_a_build_into_the_remote_is_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    for files in (2, 3):
        cachepipe.warm(numbers(tmp_path, files), keep="nothing", jobs=1)
        assert counts(Dataset.from_cache("n")) == expected(files)


def test_workers_count_the_stages_that_share_a_task():
    odd = Pipe(range(3000)).filter(is_odd, parallel=True).flat_map(twice, parallel=True)
    cachepipe.warm(dataset := odd.unique().cache("odd"), jobs=2)
    assert counts(dataset) == [(3000, 3000), (3000, 1500), (1500, 3000), (3000, 1500)]


def test_an_archive_is_one_row_in_and_its_members_out(server):
    url = server.add("a.tar", tar_of({"a": b"1", "b": b"2", "c": b"3"}))
    names = Pipe([url, url]).download().extract().map(lambda m: m.name, parallel=True)
    assert counts(names.cache("members")) == [(2, 6), (6, 6)]


def test_combined_pipes_count_each_input_even_if_it_is_the_same_pipe():
    odd = Pipe(range(10)).filter(is_odd).unique()
    own = [(10, 10), (10, 5), (5, 5)]
    assert counts(odd.concat(odd).unique().cache("concat")) == [*own, *own, (10, 10), (10, 5)]
    assert counts(odd.zip(odd).cache("zip")) == [*own, *own, (5, 5)]
    joined = odd.join(Pipe([1, 3]), on=lambda n: n, missing="skip")
    assert counts(joined.cache("join")) == [*own, (2, 2), (5, 2)]


def test_seconds_go_to_the_stage_that_took_them(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("cachepipe.engine.run.tally.perf_counter", lambda: now[0])

    def taking(seconds):
        def step(value):
            now[0] += seconds
            return value

        return step

    parent = Pipe(range(10)).map(taking(100), key="parent").cache("parent")
    left = Pipe(parent).map(taking(1), key="left")
    right = Pipe(range(10)).map(taking(2), key="right")
    dataset = left.zip(right).map(taking(3), key="last").cache("timed")
    assert [stage["seconds"] for stage in dataset.info["stages"]] == [0, 10, 0, 20, 0, 30]


def test_the_seconds_of_workers_are_added_up():
    cachepipe.warm(dataset := Pipe(range(20)).map(slowly, parallel=True).cache("slow"), jobs=2)
    assert dataset.info["stages"][-1]["seconds"] >= 0.2


def test_a_view_has_no_key_and_names_the_builds_that_it_reads():
    first, second = (Pipe([{"n": 1, "m": 2}, {"n": 3, "m": 4}]).cache(name) for name in "ab")
    a, b = ({"name": each.info["name"], "key": each.info["key"]} for each in (first, second))
    for view in (first[:1], first[::-1], first.map(dict), first.select_columns("n")):
        assert list(view.info) == FIELDS
        assert (view.info["key"], view.info["rows"], view.info["parents"]) == (None, len(view), [a])
    both = cachepipe.concat([first, second, first])
    assert both.info["parents"] == both.cache("both").info["parents"] == [a, b]
    assert Pipe(first).map(str).cache("child").info["parents"] == [a]
    assert Dataset.from_arrays(n=[1]).info["parents"] == []


def test_it_holds_no_credential_and_no_path(server, tmp_path, root):
    url = server.add("a.txt", b"1\n").replace("://", "://user:hunter2@") + "?token=hunter2"
    (local := tmp_path / "b.txt").write_text("2\n")
    dataset = Pipe([url, local]).download().read_lines().map(int).cache("secret")
    text = json.dumps([dataset.info, Pipe(dataset).cache("child").info])
    assert not [each for each in ("hunter2", "127.0.0.1", str(tmp_path), str(root)) if each in text]


@pytest.mark.filterwarnings("ignore:.* may be wrong")
def test_a_build_of_release_0_2_has_names_and_no_counts(tmp_path):
    with release_0_2.workplace(tmp_path):
        info, parent = (release_0_2.stored(name).info for name in ("from-parquet", "parquet"))
    assert info["parents"] == [{"name": "parquet", "key": parent["key"]}]
    assert info["stages"] and {stage["rows_out"] for stage in info["stages"]} == {None}


@pytest.mark.parametrize(("files", "said"), [(1, "1 source"), (2, "2 sources")])
def test_the_first_stage_counts_its_sources(tmp_path, files, said):
    assert numbers(tmp_path, files).info["stages"][0]["name"] == f"{said} | download()"
