import gc
import os
import random
import signal
import subprocess
import sys
import threading

import pytest

import cachepipe
from cachepipe import Dataset, Pipe
from cachepipe.store import Store
from cachepipe.store.locks import claims
from cachepipe.store.sizes import bytes_in
from cachepipe.store.upkeep.eviction import prune_to_size
from cachepipe.store.upkeep.inventory import dataset_records, inventory
from tests.support.files import snapshot, tar_of

SIZE = 100_000
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="readers are found under /proc")


def read(member):
    return member.read()


@pytest.fixture
def members(server):
    def made(*seeds, **options):
        tars = {seed: tar_of({"a": random.Random(seed).randbytes(SIZE)}, "w") for seed in seeds}
        sources = [server.pinned(f"{seed}.tar", data) for seed, data in tars.items()]
        return Pipe(sources).download().extract(**options)

    return made


@pytest.fixture
def build(members):
    def built(name, *seeds):
        cachepipe.warm(members(*seeds).map(read, parallel=True).cache(name), jobs=1)
        gc.collect()  # or this process would still count as a reader of its inputs

    return built


def held():
    records = sorted(dataset_records(Store()), key=lambda entry: entry.created)
    return [(entry.name, entry.meta["rows"]) for entry in records]


def size():
    return inventory(Store()).size


@pytest.mark.parametrize(
    ("text", "count"),
    [("0", 0), ("12B", 12), ("500GB", 5 * 10**11), ("1.5 tb", 15 * 10**11), ("2Mi", 2**21)],
)
def test_sizes(text, count):
    assert bytes_in(text) == count


@pytest.mark.parametrize(
    "words",
    [[""], ["-1"], ["1,5GB"], ["5XB"], ["nan"], ["1GB", "CoLA"], ["1GB", "--superseded"]],
)
def test_a_wrong_cap_is_refused(cli, words):
    assert "--max-size" in cli("prune", "--max-size", *words, status=2).err


def test_spent_inputs_go_first_then_superseded_builds_then_the_oldest(cli, build, root):
    build("old", 1), build("twice", 2), build("twice", 3, 4), build("new", 5)
    all_four = held()
    assert not cli("prune", "--max-size", size(), "--json").json["removed"]

    # A plain tar and its extraction are one file, which goes as a whole and counts once.
    removed = cli("prune", "--max-size", size() - 1, "--json").json["removed"]
    assert {each["name"] for each in removed} == {"1.tar"}
    assert SIZE < sum(each["freed"] for each in removed) < 1.2 * SIZE

    for cap, left in [(5.5, [0, 1, 2, 3]), (4.5, [0, 2, 3]), (3.5, [2, 3]), (1.5, [3]), (0, [])]:
        before, cap = snapshot(root), int(cap * SIZE)
        foreseen = cli("prune", "--max-size", cap, "--dry-run", "--json").json
        assert snapshot(root) == before
        result = cli("prune", "--max-size", cap, "--json").json
        assert result == foreseen | {"dry_run": False}
        assert held() == [all_four[index] for index in left]
        assert result["fits"] and result["size"] == size() <= cap


def test_ls_counts_a_linked_tar_once(cli, build):
    build("one", 1)
    lines = {line.split()[0]: line for line in cli("ls").out.splitlines()}
    assert "102.4 kB" in lines["download"] and lines["extraction"].endswith(" B")


def test_files_whose_paths_are_in_rows_go_only_with_those_rows(cli, members):
    pipe = members(1, layout="files").map(lambda member: str(member.path))
    (path,) = pipe.cache("paths")
    gc.collect()
    cli("prune", "--max-size", int(1.5 * SIZE))
    assert os.path.exists(path) and held()
    cli("prune", "--max-size", SIZE // 2)
    assert not os.path.exists(path) and not held()


@needs_proc
def test_a_reader_in_another_process_keeps_its_dataset_until_it_ends(cli, build):
    build("read", 1), build("read", 2, 3), build("idle", 4)
    oldest = min(dataset_records(Store()), key=lambda entry: entry.created).id.key
    program = f"""
import pickle, cachepipe
rows = cachepipe.Dataset.from_cache("read", key={oldest!r})
print(len(rows), flush=True), input()
print(len(pickle.loads(pickle.dumps(rows))[0]))  # as a worker that starts later would
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as reader:
        assert reader.stdout.readline() == "1\n"
        assert "in use: dataset read" in cli("prune", "--superseded").out
        result = cli("prune", "--max-size", 0, "--json")
        assert not result.json["fits"] and "still over" in result.err
        assert held() == [("read", 1)]
        assert reader.communicate("\n")[0] == f"{SIZE}\n"
    assert cli("prune", "--max-size", 0, "--json").json["fits"]


@pytest.mark.parametrize("parallel", [False, True])
def test_a_build_keeps_its_inputs_even_where_it_cannot_be_seen_as_a_reader(
    members, server, monkeypatch, parallel
):
    def read_after_pruning(member):
        from cachepipe.store import Store
        from cachepipe.store.upkeep import eviction

        eviction.prune_to_size(Store(), 0)
        return member.read()

    monkeypatch.setattr(claims, "being_read", lambda store: set())  # as from another machine
    pipe = members(1, 2, 3, layout="files").map(read_after_pruning, parallel=parallel, key=1)
    cachepipe.warm(dataset := pipe.cache("three"), jobs=1)
    assert list(dataset) == [random.Random(seed).randbytes(SIZE) for seed in (1, 2, 3)]
    assert len(server.requests) == 3
    assert not claims.claimed(Store())


@needs_proc
def test_a_pass_keeps_the_files_that_it_has_yet_to_open(server):
    files = iter(Pipe([server.pinned(name, name.encode()) for name in "abc"]).download())
    first = next(files)
    prune_to_size(Store(), 0)
    assert [file.read() for file in (first, *files)] == [b"a", b"b", b"c"]


def test_an_input_that_goes_as_it_is_taken_up_is_fetched_again(server, monkeypatch):
    pipe = Pipe([server.pinned("a.txt", b"a\n")]).download().read_lines()
    list(pipe)
    (download,), has_claimed, add = Store().ids("downloads"), threading.Event(), claims.Claims.add

    def add_and_tell(self, store, entry_ids):
        add(self, store, entry_ids)
        if download in entry_ids:
            has_claimed.set()

    def remove_after_missing_the_claim():
        assert has_claimed.wait(60)
        Store().discard(Store().folder(download))
        lock.__exit__(None, None, None)

    lock, wait = claims.removing(Store()), claims.wait_for_removal

    def lock_then_wait(store):
        if has_claimed.is_set() and not remover.ident:
            lock.__enter__()
            remover.start()
        wait(store)

    remover = threading.Thread(target=remove_after_missing_the_claim)
    monkeypatch.setattr(claims.Claims, "add", add_and_tell)
    monkeypatch.setattr("cachepipe.engine.run.session.wait_for_removal", lock_then_wait)
    assert list(pipe.cache("a")) == ["a"]
    assert len(server.requests) == 2


def test_a_killed_builds_claims_hold_nothing(cli, build):
    build("one", 1)
    program = """
import os, signal
from cachepipe.store import Store
from cachepipe.store.locks import claims
claims.Claims().add(Store(), Store().ids("datasets"))
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert cli("prune", "--max-size", 0, "--json").json["fits"]
    cli("prune")
    assert not list(Store().locks.iterdir())


def test_superseded_keeps_each_names_last_build_and_what_that_came_from(cli, build):
    build("news/a", 1, 2, 3), build("news/a", 2), build("other", 4, 5), build("other", 4)
    before = held()
    cli("prune", "--superseded", "--dry-run")
    cli("prune", "--superseded", "--before", "1h")
    cli("prune", "--superseded", "nothing", status=2)
    assert held() == before
    removed = cli("prune", "--superseded", "news", "--json").json["removed"]
    assert {each["name"] for each in removed} == {"news/a", "1.tar", "3.tar"}
    cli("prune", "--superseded")
    assert held() == [("news/a", 1), ("other", 1)]
    assert len(Dataset.from_cache("other")) == 1


def test_superseded_keeps_what_the_code_gives_now_even_if_it_is_older(cli, write):
    def rows(text):
        write("a.txt", text)

    entry = 'name = "a"\nformat = "lines"\nsources = { "a.txt" = "a.txt" }'
    config = write("a.toml", f"[[datasets]]\n{entry}")
    for text in ("1\n", "1\n2\n", "1\n2\n3\n", "1\n"):
        rows(text)
        cli("warm", "-c", config)
    rows("never built\n")
    assert "is cold" in cli("prune", "--superseded", "-c", config, "--dry-run").err
    rows("1\n")
    cli("prune", "--superseded", "-c", config)
    assert [count for _, count in held()] == [1]
    cli("warm", "--check", "-c", config)
    rows("never built\n")
    cli("prune", "--superseded", "-c", config)
    assert len(held()) == 1


def test_a_split_or_a_place_narrows_what_is_pruned_and_pushed(cli, build, write):
    build("news/train", 1), build("news/test", 2)
    write("corpus/train.txt", "a\n"), write("corpus/test.txt", "b\n")
    cli("warm", "./corpus")
    pushed = cli("push", "news", "./corpus", "--split", "test", "--remote", "team", "--json")
    assert set(pushed.by_name("status")) == {"news/test", "corpus/test"}
    cli("prune", "news", "./corpus", "--split", "test")
    assert {name for name, _ in held()} == {"news/train", "corpus/train"}
