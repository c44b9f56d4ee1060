"""`with_columns`, `rename_columns`, `drop_columns` and `ds["name"]`."""

import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, concat, load
from cachepipe.pipe.dataset import cached_of
from tests.table.stored import same, store

ROWS = [{"id": n, "text": "t" * (n % 5), "meta": {f"k{n % 2}": n}} for n in range(12)]


def docs():
    return Pipe(ROWS).cache("docs")


def listed(column):
    return column if isinstance(column, list) else column.tolist()


class Model:
    """A dataset beside the dicts that it must give. `is_dict` says if its rows are dicts."""

    def __init__(self, dataset, rows, is_dict):
        self.dataset, self.rows, self.is_dict = dataset, rows, is_dict

    @classmethod
    def fresh(cls, rng, folder, length):
        names = rng.sample("abcdef", 2)
        rows = [{names[0]: rng.randrange(99), names[1]: rng.randrange(9)} for _ in range(length)]
        if rng.random() < 0.3:
            return cls(Dataset.from_arrays(**{n: [r[n] for r in rows] for n in names}), rows, False)
        return cls(store(folder, rows, batch_rows=rng.randint(1, 4)), rows, True)

    def step(self, rng, folder, depth=0):
        ds, rows, names = self.dataset, self.rows, list(self.rows[0])
        name, new = rng.choice(names), f"n{rng.randrange(10**6)}"
        match rng.choice(
            ["add", "add", "rename", "drop", "select", "map", "rows", "concat", "sort"]
        ):
            case "add" if depth < 2:
                other = Model.fresh(rng, folder, len(rows))
                for _ in range(rng.randrange(4)):
                    other.step(rng, folder, depth + 1)
                ds = ds.with_columns(other.dataset)
                rows = [ours | theirs for ours, theirs in zip(rows, other.rows, strict=True)]
            case "rename":
                ds = ds.rename_columns({name: new})
                rows = [{new if n == name else n: v for n, v in row.items()} for row in rows]
            case "drop" if len(names) > 1:
                ds = ds.drop_columns(name)
                rows = [{n: v for n, v in row.items() if n != name} for row in rows]
            case "select":
                names = rng.sample(names, rng.randint(1, len(names)))
                ds, rows = ds.select_columns(*names), [{n: r[n] for n in names} for r in rows]
            case "map":
                if rng.random() < 0.5:
                    ds = ds.map(_one_more)
                else:
                    ds = ds.map(lambda rows: list(map(_one_more, rows)), batch_size=2)
                rows = list(map(_one_more, rows))
            case "rows":
                chosen = rng.choices(range(len(rows)), k=len(rows))
                ds, rows = ds.select(chosen), [rows[n] for n in chosen]
            case "concat":
                cut = rng.randrange(len(rows))
                ds = concat([ds[cut:].map(_one_more), ds[:cut]])
                rows = [*map(_one_more, rows[cut:]), *rows[:cut]]
            case "sort":
                ds, rows = ds.sort(name), sorted(rows, key=lambda row: row[name])
        self.dataset, self.rows = ds, rows

    def check(self, dataset):
        names = tuple(self.rows[0])
        expected = self.rows if self.is_dict else [tuple(row.values()) for row in self.rows]
        assert repr(list(dataset)) == repr([dataset[n] for n in range(len(dataset))])
        assert repr(list(dataset)) == repr(expected)
        assert dataset.columns == tuple(dataset.schema.names) == names
        assert dataset.to_arrow().to_pylist() == self.rows
        for name in names:
            values = [row[name] for row in self.rows]
            assert listed(dataset[name]) == values
            assert listed(dataset.take([2, 0, 2])[name]) == [values[2], values[0], values[2]]


def _one_more(row):
    if isinstance(row, dict):
        return {name: value + 1 for name, value in row.items()}
    return tuple(value + 1 for value in row)


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_of_views_gives_what_lists_would(seed, tmp_path):
    rng = random.Random(seed)
    model = Model.fresh(rng, tmp_path, 7)
    for _ in range(rng.randint(2, 7)):
        model.step(rng, tmp_path)
    model.check(model.dataset)
    model.check(pickle.loads(pickle.dumps(model.dataset)))
    if seed % 4 == 0:
        model.check(model.dataset.cache("chain"))


def test_only_the_new_column_is_written_and_the_old_ones_are_shared():
    wide = Dataset.from_arrays(x=np.ones((500, 1000), "f4")).cache("wide")
    sums = Pipe(wide).map(lambda row: {"sum": float(row[0].sum())}).cache("sums")
    both = wide.with_columns(sums).rename_columns({"x": "y"})
    assert cached_of(sums).entry().size < cached_of(wide).entry().size / 100
    assert np.shares_memory(both[10:].to_numpy("y", copy=False), wide.to_numpy("x", copy=False))
    assert len(pickle.dumps(both)) < 2000
    with pytest.raises(ValueError, match="shuffled"):
        wide.shuffle().with_columns(sums).to_numpy("x", copy=False)


def test_each_view_has_a_key_of_its_own_and_the_same_one_again():
    def views():
        ds, ones = docs(), np.ones(12, int)
        for base in ds, ds.map(dict):
            yield from (base.with_columns(a=ones), base.with_columns(a=ones + 1))
            yield from (base.with_columns(b=ones), base[::-1].with_columns(a=ones))
            yield from (base.with_columns(a=ds.select_columns("id")[::s]) for s in (1, -1))
            yield from (base.with_columns(a=ds.map(lambda r, n=n: r["id"] + n)) for n in (1, 2))
            yield from (base.rename_columns({"id": new}) for new in "ab")
            yield base.rename_columns({"id": "text", "text": "id"})
            yield from (base.drop_columns(name) for name in ("id", "text"))

    assert [list(view.cache("same")) for view in views()] == list(map(list, views()))
    assert all(view.cache("same").is_warm() for view in views())


def test_a_function_beside_the_rows_is_in_the_key_with_the_files_that_it_reads(tmp_path):
    def build():
        added = docs().map(lambda row: (tmp_path / "word").read_text())
        return docs().with_columns(word=added).cache("worded")[0]["word"]

    for word in "one", "three":
        (tmp_path / "word").write_text(word)
        assert build() == word


def test_a_damaged_dataset_beside_the_rows_is_not_built_from():
    words = Dataset.from_arrays(word=["abcdefgh"] * 12).cache("words")
    both = docs().with_columns(words)
    entry = cached_of(words).entry()
    path = entry.folder / entry.meta["parts"][0]
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"abcdefgh"))
        file.write(b"X")
    with pytest.raises(CachepipeError, match="words is damaged"):
        len(both.cache("both"))


def test_workers_read_composed_rows():
    for ds in docs(), docs().shuffle():
        both = ds.with_columns(n=docs().select_columns("id")).rename_columns({"id": "key"})
        pairs = Pipe(both).map(lambda row: (row["key"], row["n"]), parallel=True).cache("pairs")
        assert list(pairs) == list(zip(ds["id"].tolist(), range(12), strict=True))


def test_renaming_and_dropping_open_nothing():
    cold = Pipe([(1, 2, 3)]).cache("cold", columns=("a", "b", "c"))
    view = cold.rename_columns({"a": "z"}).drop_columns("b")
    assert view.columns == ("z", "c")
    assert "rename_columns({'a': 'z'}) | drop_columns('b')" in repr(view)
    with pytest.raises(ValueError, match="no column 'a'"):
        view.drop_columns("a")
    assert not cold.is_warm()
    assert list(view) == [(1, 3)]


@pytest.mark.parametrize("is_mapped", [False, True])
def test_single_values_become_tuples_when_they_gain_a_column(is_mapped):
    ids = Pipe([[1, 2], [3]]).cache("ids")
    ids = ids.map(list) if is_mapped else ids
    named = ids.rename_columns({"value": "ids"})
    assert (named.columns, list(named)) == (("ids",), [[1, 2], [3]])
    assert list(ids.with_columns(value=["a", "b"])) == ["a", "b"]
    both = named.with_columns(n=ids.map(len))
    assert (both.columns, list(both)) == (("ids", "n"), [([1, 2], 2), ([3], 1)])
    assert both.cache("both").columns == ("ids", "n")


@pytest.mark.parametrize("is_mapped", [False, True])
def test_types_json_and_label_names_go_with_their_columns(is_mapped):
    typed = Dataset.from_arrays(small=np.arange(12, dtype="i1"), pet=["cat", "dog"] * 6)
    ds = docs().map(dict) if is_mapped else docs()
    view = ds.with_columns(typed.encode_labels("pet"))
    view = view.rename_columns({"pet": "y", "meta": "about", "small": "s"}).drop_columns("id")
    for each in view, view.cache("typed"), view.map(dict).cache("passed"):
        assert each.label_names("y") == ["cat", "dog"]
        assert each.schema.field("s").type == pa.int8()
        assert each["about"] == [row["meta"] for row in ROWS]
    with pytest.raises(ValueError, match="no label names"):
        view.with_columns(y=[0, 1] * 6).label_names("y")


def test_a_feature_of_datasets_follows_its_renamed_column(tmp_path):
    features = {"info": {"features": {"image": {"_type": "Image"}}}}
    schema = pa.schema({"image": pa.binary()}, {"huggingface": json.dumps(features)})
    pq.write_table(pa.table({"image": [b"x"]}, schema), tmp_path / "images.parquet")
    images = load(tmp_path / "images.parquet", "train")
    found = images.rename_columns({"image": "photo"}).with_columns(n=[1]).schema.metadata
    assert json.loads(found[b"huggingface"])["info"]["features"] == {"photo": {"_type": "Image"}}


def test_rows_of_a_concat_keep_their_own_types():
    numbers = concat([Dataset.from_arrays(n=[1]), Dataset.from_arrays(n=[2.5])])
    both = Dataset.from_arrays(word=["a", "b"]).with_columns(numbers)
    assert same(list(both), [("a", 1), ("b", 2.5)])
    assert same(list(Pipe(both).map(lambda row: repr(row[1]))), ["1", "2.5"])


def test_both_sides_draw_their_own_seeded_numbers():
    drawn = docs().map(lambda row, rng: {"a": rng.random()}, rng=True)
    both = drawn.with_columns(drawn.rename_columns({"a": "b"}))
    beside = docs().with_columns(drawn)

    def epoch(ds, size, name):
        return [n for batch in ds.iter_batches(size, seed=3) for n in batch[name].tolist()]

    assert epoch(both, 5, "a") == epoch(beside, 2, "a") == epoch(drawn, 3, "a")
    assert epoch(both, 5, "b") == epoch(both, 2, "b") != epoch(both, 5, "a")


def test_batches_are_bucketed_and_weighted_by_a_new_column():
    ds = docs().rename_columns({"text": "t"}).with_columns(w=[0] * 11 + [1], y=["a", "b"] * 6)
    lengths = [len(text) for batch in ds.iter_batches(4, bucket_by="t") for text in batch["t"]]
    assert lengths == sorted(len(row["text"]) for row in ROWS)
    assert next(ds.iter_batches(3, weights="w"))["id"].tolist() == [11] * 3
    assert next(ds.encode_labels("y").iter_batches(6, bucket_by="y"))["y"].tolist() == [0] * 6


def test_a_thousand_steps_leave_no_chain_behind():
    ds = docs()
    for n in range(1000):
        ds = ds.with_columns(n=np.full(12, n))[::-1]
    assert ds[0] == {**ROWS[0], "n": 999}


@pytest.mark.parametrize("is_mapped", [False, True])
def test_no_rows(is_mapped):
    empty = (docs().map(dict) if is_mapped else docs())[:0]
    view = empty.with_columns(empty, x=[]).rename_columns({"x": "y"}).drop_columns("meta")
    assert list(view) == list(view.sort("id")) == listed(view["id"]) == []
    assert view.counts("text") == {}
    assert view.columns == (() if is_mapped else ("id", "text", "y"))


def test_a_column_is_as_in_a_batch():
    ds = Pipe([{"n": 1, "ids": [1, 2], "x": None}, {"n": 2, "ids": [3], "x": 0.5}]).cache("kinds")
    for each in ds, ds.map(lambda row: {**row, "unstorable": object()}):
        assert each["n"].dtype == np.int64
        assert each["ids"].lengths.tolist() == [2, 1]
        assert each["x"] == [None, 0.5]


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: ds["txt"], ValueError, "no column 'txt'. Did you mean 'text'"),
        (lambda ds: ds[["id"]], TypeError, "select_columns"),
        (lambda ds: ds.drop_columns("txt"), ValueError, "no column 'txt'"),
        (lambda ds: ds.drop_columns(["id"]), TypeError, r"drop_columns\(\*names\)"),
        (lambda ds: ds.drop_columns("id", "text", "meta"), ValueError, "'text' would leave no"),
        (lambda ds: ds.rename_columns({"txt": "a"}), ValueError, "no column 'txt'"),
        (lambda ds: ds.rename_columns({"id": "text"}), ValueError, "two columns the name 'text'"),
        (lambda ds: ds.rename_columns({"id": "a", "text": "a"}), ValueError, "the name 'a'"),
        (lambda ds: ds.rename_columns({"id": None}), TypeError, "old names to new"),
        (lambda ds: ds.with_columns(score=[1]), ValueError, "12 rows, but got 1 for 'score'"),
        (lambda ds: ds.with_columns(docs()[1:]), ValueError, "got 11 for 'id', 'text'"),
        (lambda ds: ds.with_columns(score=3), TypeError, "'score' must be an array"),
        (lambda ds: ds.with_columns(score=ds), ValueError, "'score' must have one column"),
        (lambda ds: ds.with_columns([1] * 12), TypeError, "not a list"),
    ],
)
def test_a_mistake_is_named(is_mapped, call, error, message):
    with pytest.raises(error, match=message):
        list(call(docs().map(dict) if is_mapped else docs()))


@pytest.mark.parametrize(
    "values", [[2**60 + 1, None], ["a", None], [True, None], [[1, None], []], [{"k": 1}, None]]
)
def test_a_series_keeps_its_missing_values_and_its_integers(values):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    dtype = {int: "Int64", str: "string", bool: "boolean"}.get(type(values[0]), object)
    with_nan = pandas.Series([np.nan if v is None else v for v in values], dtype=object)
    typed, arrow = (
        pandas.Series(values, dtype=dtype),
        pa.chunked_array([values[:1], values[1:]], pa.array(values).type),
    )
    columns = [
        typed,
        typed.array,
        pandas.Index(typed),
        with_nan,
        polars.Series(values),
        arrow,
        pa.array(values),
    ]
    if dtype is not object:
        columns.append(pandas.Categorical(typed))
    for number, column in enumerate(columns):
        added = Dataset.from_arrays(n=[0, 1]).with_columns(new=column)
        made = Pipe([0]).map_batches(lambda _, column=column: {"new": column}, key=number)
        found = [new for _, new in added], [row["new"] for row in made], list(Pipe(column))
        cached = Pipe(column).map(lambda value: {"new": value}).cache("column")
        assert repr([*found, [row["new"] for row in cached]]) == repr([values] * 4), type(column)


def test_a_new_column_of_numbers_does_not_follow_later_edits():
    pandas = pytest.importorskip("pandas")
    ds, buffer, frame = Dataset.from_arrays(n=[0, 1]), np.zeros(2), pandas.DataFrame({"a": [1, 2]})
    for name in "xy":
        buffer += 1
        ds = ds.with_columns({name: buffer})
    ds = ds.with_columns(a=frame["a"])
    frame.loc[0, "a"] = 9
    assert list(ds) == [(0, 1.0, 2.0, 1), (1, 1.0, 2.0, 2)]


def test_arrays_and_tuples_in_memory_are_the_same_after_pickling():
    arrays, pairs = [np.ones((2, 2), "f4"), None], [(1, 2), (3, 4)]
    ds = Dataset.from_arrays(n=[0, 1]).with_columns(array=arrays, pair=pairs)
    rows = list(zip([0, 1], arrays, pairs, strict=True))
    for each in ds, ds.cache("not built yet"):
        assert repr(list(pickle.loads(pickle.dumps(each)))) == repr(rows)
    assert pickle.loads(pickle.dumps(ds.schema)).serialize() == ds.schema.serialize()


def test_the_advice_for_values_of_two_types_works():
    ds, values = Dataset.from_arrays(n=[0, 1]), [1, "a"]
    with pytest.raises(CachepipeError, match="column 'x'") as refusal:
        ds.with_columns(x=values)
    advice = str(refusal.value).rpartition("JSON: ")[2].rstrip(".")
    stored = eval(advice, {"Pipe": Pipe, "values": values, "name": "x"})
    assert list(ds.with_columns(stored)) == [(0, 1), (1, "a")]
