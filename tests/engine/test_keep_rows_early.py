"""`keep="rows"` drops sources early also where they have no pins, or the pipe has no shards."""

import pytest

from cachepipe import CachepipeError, Manifest, Pipe, Source, warm
from cachepipe.store import Store
from tests.engine.test_keep_rows import Archives, bytes_of, inputs_in, name_of
from tests.support.files import snapshot, tar_of

COUNT = 12


@pytest.fixture
def pinned(server, root):
    return Archives(server, root, COUNT)


@pytest.fixture
def unpinned(pinned):
    pinned.sources = [Source(source.url) for source in pinned.sources]
    return pinned


def names(archives, name="names", **options):
    return archives.members(**options).map(name_of, parallel=True).cache(name)


@pytest.mark.parametrize("jobs", [1, 2])
def test_unpinned_sources_are_fetched_once_and_few_are_held(server, root, jobs):
    archives = Archives(server, root, COUNT, 2**20)
    archives.sources = [Source(source.url) for source in archives.sources]
    assert warm(names(archives), keep="rows", jobs=jobs)[0].status == "built"
    assert len(archives.held) == COUNT
    assert max(archives.held) <= jobs + 3
    assert not inputs_in(root) + Store(root).ids("shards")
    before = snapshot(root)
    assert list(names(archives)) == archives.names
    assert warm(names(archives), keep="rows")[0].status == "hit"
    assert (snapshot(root), len(archives.held)) == (before, COUNT)


def test_splits_share_each_unpinned_download(unpinned, server, root):
    def split(name, chosen):
        manifest = Manifest(server.add(f"{name}.txt", "\n".join(chosen).encode()))
        members = unpinned.members().filter_by_manifest(manifest)
        return members.map(name_of, parallel=True).cache(name)

    even, odd = unpinned.names[::2], unpinned.names[1::2]
    warm(splits := [split("even", even), split("odd", odd)], keep="rows", jobs=1)
    assert (list(map(list, splits)), len(unpinned.held)) == ([even, odd], COUNT)
    assert not inputs_in(root)


def test_a_refresh_parses_only_what_changed(unpinned, server, root, calls):
    def parse(member):
        calls(member.name)
        return member.name

    def dataset():
        return unpinned.members().map(parse, parallel=True).cache("names")

    warm(dataset(), keep="rows", jobs=1)
    calls.taken()
    server.add("3.tar", tar_of({"new": b""}, "w"))
    warm(dataset(), keep="rows", jobs=1, refresh=True)
    assert (calls.taken(), dataset()[3], len(unpinned.held)) == (["new"], "new", 2 * COUNT - 1)
    assert not inputs_in(root)


def test_shards_of_a_dataset_that_proves_to_be_a_hit_are_removed(unpinned, root):
    warm(names(unpinned), keep="rows", jobs=1)
    for index in root.glob("v1/datasets/*/shards-*.json"):  # as in a dataset from a remote
        index.unlink()
    assert warm(names(unpinned), keep="rows", jobs=1, refresh=True)[0].status == "hit"
    assert not inputs_in(root) + Store(root).ids("shards")


def test_a_failed_warm_goes_on_where_it_stopped(unpinned, server, root):
    good = unpinned.sources[9]
    unpinned.sources[9] = Source(server.add("9.zip", b"no archive"))
    with pytest.raises(CachepipeError, match=r"9\.zip"):
        warm(names(unpinned), keep="rows", jobs=1)
    unpinned.sources[9] = good
    warm(dataset := names(unpinned), keep="rows", jobs=1)
    assert (list(dataset), len(unpinned.held)) == (unpinned.names, COUNT)


def test_the_key_is_taken_before_the_functions_run(unpinned):
    def dataset():
        loaded = {}
        return unpinned.members().map(lambda m: loaded.setdefault("x", 1), parallel=True).cache("x")

    warm(dataset(), keep="rows", jobs=1)
    assert (warm(dataset())[0].status, len(unpinned.held)) == ("hit", COUNT)


@pytest.mark.parametrize("extracts", [False, True])
def test_a_serial_pipe_drops_each_source_that_it_has_passed(pinned, root, extracts):
    items = pinned.members() if extracts else Pipe(pinned.sources).download()
    warm(dataset := items.map(bytes_of).cache("x"), keep="rows")
    assert (len(dataset), len(pinned.held)) == (COUNT, COUNT)
    assert max(pinned.held) <= 4
    assert not inputs_in(root)


def test_a_source_stays_while_a_stage_holds_its_members_or_their_paths(pinned):
    members = pinned.members(layout="files")
    batched = members.concat([]).map(lambda batch: list(map(bytes_of, batch)), batch_size=COUNT)
    held = []

    def at_the_end(item):
        held.append(item)
        return [held.pop(0) for _ in range(COUNT)] if len(held) == COUNT else []

    late = members.flat_map(at_the_end, key=1).map(bytes_of)
    paths = members.map(lambda m: m.path).flat_map(at_the_end, key=1).map(lambda p: p.read_bytes())
    for number, pipe in enumerate([batched, late, paths]):
        warm(dataset := pipe.cache(f"x{number}"), keep="rows")
        assert list(map(len, dataset)) == [10] * COUNT
