"""`encode_labels` and `label_names`."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, concat, load

PETS = ["dog", "cat", "owl", "dog"] * 50
NUMBERS = [1, 0, 2, 1] * 50
NAMES = ["cat", "dog", "owl"]


def stored():
    return Pipe([{"n": n, "pet": pet} for n, pet in enumerate(PETS)]).cache("pets")


def test_many_labels_are_numbered_at_once_as_they_are_one_by_one():
    pets = Pipe([{"pet": pet} for pet in [*PETS, None] * 10]).cache("pets")
    coded = pets.encode_labels("pet").shuffle()
    assert coded.label_names("pet") == NAMES
    assert list(coded["pet"]) == coded.to_arrow()["pet"].to_pylist() == [r["pet"] for r in coded]
    assert list(pets.encode_labels("pet")["pet"]) == [*NUMBERS, None] * 10


def in_many_files(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "1")
    monkeypatch.setattr("cachepipe.store.entry.MANY_FILES", 64)
    rows = Pipe([{"n": n, "pet": pet} for n, pet in enumerate(PETS)])
    return rows.map_batches(dict, batch_size=2).cache("pets")


def numbers(dataset):
    return [row["pet"] if isinstance(row, dict) else row[1] for row in dataset]


KINDS = {
    "arrays": lambda _: Dataset.from_arrays(n=range(len(PETS)), pet=PETS),
    "stored": lambda _: stored(),
    "many files": in_many_files,
    "joined": lambda _: concat([stored()[:7], stored().cache("again")[7:]]),
    "mapped": lambda _: stored().map(lambda row: {**row, "n": -row["n"]}),
    "mapped tuples": lambda _: Dataset.from_arrays(n=range(200), pet=PETS).map(lambda r: (0, r[1])),
}


@pytest.fixture(params=KINDS)
def coded(request, monkeypatch):
    return KINDS[request.param](monkeypatch).encode_labels("pet")


def test_every_way_of_reading_gives_the_numbers_and_the_names(coded):
    assert numbers(coded) == numbers([coded[n] for n in range(200)]) == NUMBERS
    assert coded.take([2, 0])["pet"].tolist() == [2, 1]
    assert coded.to_numpy("pet").tolist() == coded.to_arrow()["pet"].to_pylist() == NUMBERS
    assert b"ClassLabel" in coded.schema.metadata[b"huggingface"]
    views = [coded[3:], coded.shuffle(), coded.select_columns("pet"), concat([coded, coded[:2]])]
    for each in [coded, *views, coded.cache("coded"), pickle.loads(pickle.dumps(coded))]:
        assert each.label_names("pet") == NAMES
    assert numbers(coded.cache("coded")) == numbers(pickle.loads(pickle.dumps(coded))) == NUMBERS


def test_other_names_are_other_rows_under_one_cache_name(coded):
    assert numbers(coded.cache("coded")) == NUMBERS
    turned = coded.encode_labels("pet", ["owl", "dog", "cat", "elk"]).cache("coded")
    assert numbers(turned) == [2 - number for number in NUMBERS]
    assert turned.label_names("pet") == ["owl", "dog", "cat", "elk"]
    with pytest.raises(ValueError, match="'owl', which is not among"):
        coded.encode_labels("pet", ["cat", "dog"])


def test_a_view_numbers_only_its_own_values_and_keeps_none():
    pets = Dataset.from_arrays(size=[30, None, 4, 7])[:3].encode_labels("size")
    assert (list(pets), pets.label_names("size")) == ([(1,), (None,), (0,)], [4, 30])
    assert list(pets.cache("sizes")) == list(pets)


def merge_owls(row):
    return {**row, "pet": min(row["pet"], 1)}


KEEPING = [
    lambda ds: ds.map(lambda row: {**row, "n": object()}),
    lambda ds: ds.map(lambda row: {**row, "n": 0}).cache("out"),
    lambda ds: Pipe(ds).filter(lambda row: row["n"] % 2).cache("out"),
    lambda ds: Pipe(ds).map(lambda row: {"pet": row["pet"]}, parallel=True).cache("out"),
    lambda ds: Pipe(ds).map_batches(lambda b: {**b, "n": b["n"] + 1}).cache("out"),
    lambda ds: (
        Pipe(ds).map(dict).map_batches(lambda b: {**b, "o": [{"a": 1}] * len(b["n"])}).cache("out")
    ),
    lambda ds: Pipe(ds).map_batches(lambda b: b.slice(1), arrow=True).cache("out"),
]
CHANGING = [
    lambda ds: ds.map(merge_owls),
    lambda ds: ds.map(merge_owls).cache("out"),
    lambda ds: Pipe(ds).map(merge_owls).cache("out"),
    lambda ds: Pipe(ds).map_batches(lambda b: {**b, "pet": b["pet"] + 1}).cache("out"),
    lambda ds: (
        Pipe(ds).map_batches(lambda b: b.set_column(1, "pet", b[0]), arrow=True).cache("out")
    ),
]


@pytest.mark.parametrize("stage", KEEPING + CHANGING)
def test_names_go_with_a_column_that_is_passed_on_and_not_with_one_that_is_changed(stage):
    # The owl comes late, so a function that changes only owls leaves the first blocks alone.
    rows = [{"n": n, "pet": pet} for n, pet in enumerate(["cat", "dog"] * 3000 + ["owl", "cat"])]
    result = stage(Pipe(rows).cache("pets").encode_labels("pet"))
    if stage in KEEPING:
        assert result.label_names("pet") == NAMES
    else:
        with pytest.raises(ValueError, match="no label names"):
            result.label_names("pet")
        assert b"ClassLabel" not in (result.to_arrow().schema.metadata or {}).get(
            b"huggingface", b""
        )


def test_labels_that_are_numbered_differently_are_not_joined():
    first, second = (Dataset.from_arrays(pet=pets) for pets in (["cat", "dog"], ["dog", "owl"]))
    with pytest.raises(ValueError, match="number the labels in 'pet' differently"):
        concat([first.encode_labels("pet"), second.encode_labels("pet")])
    both = concat(
        [each.encode_labels("pet").encode_labels("pet", NAMES) for each in (first, second)]
    )
    assert list(both) == [(0,), (1,), (1,), (2,)]


def test_a_stream_takes_names(monkeypatch, tmp_path):
    from cachepipe.cli import main

    len(in_many_files(monkeypatch))
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    with pytest.raises(SystemExit, match="0"):
        main(["push", "pets"])
    stream = Dataset.from_cache("pets", root=tmp_path / "other").stream("1GB")
    with pytest.raises(CachepipeError, match="Give it the names"):
        stream.encode_labels("pet")
    coded = pickle.loads(pickle.dumps(stream.encode_labels("pet", NAMES)))
    assert (numbers(coded), coded.label_names("pet")) == (NUMBERS, NAMES)
    batches = list(coded.iter_batches(16, shuffle=True))
    assert all(b["pet"].tolist() == [NUMBERS[n] for n in b["n"]] for b in batches)


def test_a_loader_gives_tensors_of_numbers():
    pytest.importorskip("torch")
    from cachepipe.torch import loader

    batches = loader(stored().encode_labels("pet"), 64, num_workers=1)
    assert [number for batch in batches for number in batch["pet"].tolist()] == NUMBERS


def test_names_pass_to_datasets_and_back(tmp_path):
    datasets = pytest.importorskip("datasets")
    theirs = datasets.Dataset(stored().encode_labels("pet", ["owl", "dog", "cat"]).to_arrow())
    assert theirs.features["pet"] == datasets.ClassLabel(names=["owl", "dog", "cat"])
    theirs.rename_column("pet", "kind").to_parquet(tmp_path / "a.parquet")
    for columns in (None, ["kind"]):
        assert load(tmp_path / "a.parquet", columns=columns).label_names("kind") == NAMES[::-1]


def test_names_survive_a_parquet_file(tmp_path):
    table = Dataset.from_arrays(stars=[5, 1]).encode_labels("stars").to_arrow()
    pq.write_table(table, tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet").label_names("stars") == [1, 5]


@pytest.mark.parametrize(
    ("values", "arguments", "said"),
    [
        (["a"], ("pat",), "Did you mean 'pet'"),
        (["cot"], ("pet", ["cat"]), "'cot'.*Did you mean 'cat'"),
        (["a"], ("pet", ["a", "a"]), "twice"),
        (["a"], ("pet", {"a"}), "in the order of the numbers"),
        ([["a"]], ("pet",), "holds a list"),
        (pa.array([float("nan")]), ("pet",), "NaN"),
    ],
)
def test_mistakes_are_named(values, arguments, said):
    with pytest.raises((TypeError, ValueError), match=said):
        Dataset.from_arrays(pet=values).encode_labels(*arguments)


def as_tuples():
    return Dataset.from_arrays(n=range(200), pet=PETS).encode_labels("pet")


MOVES = {
    "renamed": lambda ds: Pipe(ds).map(lambda row: {"n": row["n"], "y": row["pet"]}),
    "renamed in a view": lambda ds: ds.map(lambda row: {"n": row["n"], "y": row["pet"]}),
    "from a tuple": lambda _: Pipe(as_tuples()).map(lambda row: {"n": row[0], "y": row[1]}),
    "selected from a tuple": lambda _: (
        as_tuples().map(tuple).select_columns("pet", "n").rename_columns({"pet": "y"})
    ),
    "left of a join": lambda ds: (
        Pipe(ds).join(stored(), "n").map(lambda pair: {"n": pair[1]["n"], "y": pair[0]["pet"]})
    ),
    "right of a join": lambda ds: (
        Pipe(stored())
        .join(ds[9:].rename_columns({"pet": "y"}), "n", missing="keep")
        .map(lambda pair: {**pair[0], **(pair[1] or {"y": None})})
    ),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_names_follow_labels_to_another_column(move):
    moved = move(stored().encode_labels("pet")).cache("moved")
    assert moved.label_names("y") == NAMES
    with pytest.raises(ValueError, match="no label names"):
        moved.label_names("n")


def test_names_outlive_a_narrower_type():
    coded = stored().encode_labels("pet")
    for rows in coded, Pipe(coded).map(dict):
        assert rows.cache("narrow", schema={"pet": pa.int8()}).label_names("pet") == NAMES


def test_mapped_labels_that_are_numbered_differently_never_share_names():
    first, second = stored().encode_labels("pet"), stored().encode_labels("pet", NAMES[::-1])
    with pytest.raises(ValueError, match="number the labels in 'pet' differently"):
        concat([first.map(dict), second.map(dict)])
    turned = second.map(lambda row: {**row, "pet": 2 - row["pet"]})
    assert numbers(concat([first, turned])) == NUMBERS * 2
    both = Pipe(first).concat(second)
    for rows in both.map(dict), both.map(list, batch_size=400):
        with pytest.raises(ValueError, match="no label names"):
            rows.cache("both").label_names("pet")


def test_a_function_that_changes_one_label_drops_names_that_were_given_after_a_map():
    coded = stored().map(dict).encode_labels("pet")
    assert coded.map(dict).label_names("pet") == NAMES
    with pytest.raises(ValueError, match="no label names"):
        coded.map(lambda row: {**row, "pet": min(row["pet"], 1)}).label_names("pet")
