"""What release 0.2.0 stored still opens, with the rows that it had."""

import pickle
import pickletools

import pytest

from cachepipe import Batch, Dataset, Pipe, ReservoirBuffer
from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import verify
from tests.released import release_0_2 as release
from tests.released.release_0_2 import ONLY_AT_REMOTE, RECORDED, REDRAWN, VIEWS, stored
from tests.released.workplace import contents, read_json, spelled

DATASETS = read_json(RECORDED / "datasets.json")
ROWS = read_json(RECORDED / "pickled-rows.json")
STATES = read_json(RECORDED / "states.json")

# What was built from Parquet opens with a warning.
may_warn = pytest.mark.filterwarnings("ignore::cachepipe.CachepipeWarning")


@pytest.fixture
def released(tmp_path):
    with release.workplace(tmp_path):
        yield


def unpickled(name):
    return pickle.loads((RECORDED / "pickles" / f"{name}.pickle").read_bytes())


def check_rows(dataset, expected):
    assert contents(dataset) == {"rows": expected["rows"], "columns": expected["columns"]}
    assert spelled([dataset[n] for n in range(len(dataset))]) == expected["rows"]
    assert list(dataset.take([0])) == expected["columns"]


def resumed(kind, dataset, name):
    if kind != "iter_batches":
        pytest.importorskip("torchdata")
    reader = release.reader(kind, dataset, release.STATES[name][1])
    load = reader.reset if kind == "as_node" else reader.load_state_dict
    load(STATES[f"{kind}/{name}"]["state"])
    return spelled(list(reader))


@may_warn
@pytest.mark.parametrize("name", sorted(DATASETS.keys() - {ONLY_AT_REMOTE}))
def test_a_dataset_opens_from_the_cache(tmp_path, name):
    with release.workplace(tmp_path, remote=False):
        check_rows(stored(name), DATASETS[name])


@may_warn
@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_opens_from_the_remote(tmp_path, name):
    with release.workplace(tmp_path, cache=False):
        check_rows(stored(name).stream("1MB"), DATASETS[name])
        check_rows(stored(name), DATASETS[name])
        check_rows(Dataset.from_cache(name, root="other"), DATASETS[name])  # by its pointer


def test_the_cache_is_sound(released):
    store = Store()
    assert verify(store)[::2] == (len(list(store.base.glob("*/*"))), [])


def test_the_programs_need_no_download(tmp_path, monkeypatch):
    """Their datasets may have other keys now, but the downloads are hits."""
    with release.workplace(tmp_path, remote=False):
        monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
        for name, dataset in release.datasets().items():
            if name != ONLY_AT_REMOTE:
                assert len(dataset) > 1


@pytest.mark.parametrize("name", VIEWS | REDRAWN)
def test_a_pickled_view_has_its_rows(released, name):
    view = unpickled(name)
    assert type(view) is Dataset
    check_rows(view, ROWS[name])
    check_rows(pickle.loads(pickle.dumps(view)), ROWS[name])
    assert spelled(list(view[1:])) == spelled(list(view)[1:])


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_that_is_made_again_has_its_rows(released, name):
    check_rows(VIEWS[name](), ROWS[name])


def test_the_pickles_name_every_module_that_users_pickles_do():
    named = set()
    for path in (RECORDED / "pickles").iterdir():
        arguments = [argument for _, argument, _ in pickletools.genops(path.read_bytes())]
        for inner in [argument for argument in arguments if isinstance(argument, bytes)]:
            if inner.startswith(pickle.PROTO):  # a function, pickled apart
                arguments += [argument for _, argument, _ in pickletools.genops(inner)]
        named |= {argument for argument in arguments if isinstance(argument, str)}
    modules = "pipe.dataset pipe.recipe pipe.streaming pipe.manifest pipe.warm sources.source"
    modules += " store.entry table.view table.parts table.tables table.columns table.selection"
    modules += " table.batch table.ragged"
    assert named >= {f"cachepipe.{module}" for module in modules.split()}


def test_a_pickled_batch():
    batch = unpickled("batch")
    assert type(batch) is Batch
    assert (batch["text"], batch["n"].tolist()) == (["t5", "t1xx", "t3x"], [5, 1, 3])
    assert batch["ids"].tolist() == [[0], [0, 1, 2], [0, 1]]


def test_a_pickled_reservoir_goes_on_as_it_would_have(released):
    buffer = ReservoirBuffer(4)
    buffer.load_state_dict(unpickled("reservoir"))
    buffer.update(stored("more"))
    assert contents(buffer.dataset) == ROWS["reservoir"]


def test_a_pickled_glob_lists_its_files(released):
    assert [source.name for source in unpickled("glob")] == [f"part-{n}.txt" for n in range(5)]
    lines = Pipe(unpickled("glob")).download().read_lines()
    assert spelled(list(lines)) == DATASETS["globbed"]["rows"]


@pytest.mark.parametrize("name", ["source", "manifest", "warmed"])
def test_a_pickled_value_equals_a_new_one(released, name):
    old, new = unpickled(name), release.OTHERS[name]()
    assert (type(old), old, hash(old), repr(old)) == (type(new), new, hash(new), repr(new))


@pytest.mark.parametrize("kind", release.READERS)
@pytest.mark.parametrize("name", release.STATES)
def test_a_state_resumes_on_the_same_rows(released, kind, name):
    view, rest = release.STATES[name][0], STATES[f"{kind}/{name}"]["rest"]
    assert resumed(kind, unpickled(view), name) == rest
    if view in VIEWS:
        assert resumed(kind, VIEWS[view](), name) == rest
    else:
        with pytest.raises(ValueError, match=r"cachepipe 0\.2\.0 or earlier"):
            resumed(kind, REDRAWN[view](), name)


def former_shuffle(ds, seed=0):
    """The changelog's recipe."""
    numbers = Dataset.from_arrays(n=range(len(ds)))
    return ds.select(next(numbers.iter_batches(len(ds), shuffle=True, seed=seed))["n"])


def test_a_former_shuffle_can_be_had_back(released):
    table = stored("table")
    check_rows(former_shuffle(table, 3), ROWS["shuffle"])
    check_rows(former_shuffle(table)[:10], ROWS["head-of-a-shuffle"])
    train = former_shuffle(table).split([0.75, 0.25])[0]
    check_rows(train, ROWS["split-of-a-shuffle"])
    rest = STATES["iter_batches/split-of-a-shuffle"]["rest"]
    assert resumed("iter_batches", train, "split-of-a-shuffle") == rest
