"""A streamed dataset is a `Dataset`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe, Ragged
from tests.streaming.buckets import cap_for, even_files, numbered, numbers, rows_on_disk, stored


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.tolist()
    if isinstance(value, Ragged):
        return "ragged", plain(value.values), value.offsets.tolist()
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def varied(n):
    return {
        "n": n,
        "text": "x" * (n % 50),
        "ids": list(range(n % 7)),
        "image": np.full((2, 3), n, np.uint8),
        "sound": np.zeros((2, n % 4 + 1), np.float32),
        "rare": None if n == 150 else n / 2,
        "meta": {"a": n} if n % 2 else [n],
    }


@pytest.mark.slow
def test_every_way_of_reading_gives_the_rows_of_the_whole_dataset(bucket):
    whole = Pipe(range(200), root=bucket.builder).map(varied).cache("d", json=["meta"])
    entry = bucket.build(whole)
    assert len(entry.meta["parts"]) > 8
    ds = Dataset.from_cache("d").stream(cap_for(entry, 4), window=2)
    scattered = [199, 3, 150, 77, 3, -1]
    for read in (
        list,
        lambda d: [d[0], d[150], d[-1]],
        lambda d: list(d[17:180:7]),
        lambda d: list(d[::-9]),
        lambda d: d.__getitems__(scattered),
        lambda d: [dict(d.take(rows)) for rows in (scattered, range(5, 190), range(2), [])],
        lambda d: list(d.select_columns("ids", "n")[90:]),
        lambda d: list(d.map(lambda row: (row["n"], row["meta"]))[5:150]),
        lambda d: list(d.filter(lambda row: row["n"] % 60 == 0)),
        lambda d: list(d.split([0.9, 0.1], by="text")[1]),
        lambda d: list(d.split([0.8, 0.2], stratify="text")[1]),
        lambda d: (d["n"], d["rare"], d.counts("text")),
        lambda d: list(d.rename_columns({"n": "m"}).drop_columns("image")[60:140]),
        lambda d: list(d[5:].with_columns(whole.select_columns("n")[:-5], x=range(195))),
        lambda d: list(whole[::-1].with_columns(m=d.map(lambda row: row["n"]))),
        lambda d: list(map(dict, d.iter_batches(16))),
        lambda d: list(pickle.loads(pickle.dumps(d.select_columns("n")[40:50]))),
        lambda d: (d.schema, d.columns, len(d), list(d[:0]), list(d[:0].iter_batches(2))),
    ):
        assert plain(read(ds)) == plain(read(whole))


def test_an_epoch_over_new_columns_goes_file_by_file(bucket):
    entry = bucket.put("d", even_files(12, 10))
    bucket.put("scores", [numbered(start, start + 40, 1) for start in (0, 40, 80)])
    docs = Dataset.from_cache("d").stream(cap_for(entry, 4), window=2)
    scores = Dataset.from_cache("scores").stream("1MB").rename_columns({"n": "m"})
    both = scores.drop_columns("text")[5:].with_columns(docs[5:], local=np.arange(5, 120))
    both = pickle.loads(pickle.dumps(cachepipe.concat([both[50:], both[:50].map(dict)])))
    bucket.fetched()
    batches = list(both.iter_batches(8, shuffle=True))
    assert sorted(numbers(batches)) == list(range(5, 120)) != numbers(batches)
    assert all(b["n"].tolist() == b["m"].tolist() == b["local"].tolist() for b in batches)
    assert len(bucket.fetched()) <= 12 + 3 + 1  # The concat cuts one file in two.
    with pytest.raises(CachepipeError, match=r"sort.* is streamed"):
        both.sort("local")


def test_dictionaries_and_views_are_streamed(bucket):
    def file(word):
        words = pa.array([word * 20, "both"] * 3)
        return pa.record_batch({"d": words.dictionary_encode(), "v": words.cast(pa.string_view())})

    bucket.put("d", list(map(file, "abcd")))
    ds, whole = Dataset.from_cache("d").stream("1MB"), bucket.whole("d")
    assert ds.take([22, 0, 7]) == whole.take([22, 0, 7])
    assert ds[3:].cache("copy").to_arrow().to_pylist() == list(whole[3:])


def test_len_columns_schema_and_repr_fetch_no_rows(bucket):
    bucket.put("d", even_files(5, 10))
    ds = Dataset.from_cache("d").stream("1MB", window=3)
    assert (len(ds), ds.columns, ds.schema.types) == (50, ("n", "text"), [pa.int64(), pa.string()])
    assert repr(ds) == "<Dataset: 50 rows; n: int64, text: string; stream('d', window=3)>"
    assert "streamed from the build" in ds.explain()
    assert bucket.fetched() == []


def test_batches_that_are_kept_do_not_keep_their_files(bucket, root):
    entry = bucket.put("d", even_files(12, 10))
    ds = Dataset.from_cache("d").stream(cap := cap_for(entry, 2), window=1)
    assert numbers(list(ds.iter_batches(5))) == list(range(120))
    assert rows_on_disk(root) <= cap


def test_a_pipe_reads_a_streamed_dataset_in_workers_too(bucket, root):
    entry = bucket.put("d", even_files(10, 10))
    ds = Dataset.from_cache("d").stream(cap := cap_for(entry, 4), window=2)
    assert list(Pipe(ds).map(lambda row: row["n"])) == list(range(100))
    doubled = Pipe(ds).map(lambda row: 2 * row["n"], parallel=True).cache("doubled")
    cachepipe.warm(doubled, jobs=2)
    assert list(doubled) == list(range(0, 200, 2))
    assert ds.select_columns("n").cache("n").to_numpy("n").tolist() == list(range(100))
    assert rows_on_disk(root) <= cap


def test_a_pipe_is_streamed_by_its_key_and_keeps_its_maps(bucket, tmp_path):
    (tmp_path / "offset").write_text("7")

    def words(root=None):
        path = str(tmp_path / "offset")
        return Pipe(range(50), root=root).map(lambda n: n + int(open(path).read())).cache("d")

    with pytest.raises(CachepipeError, match=r"does not show its build .* stream builds nothing"):
        words().stream("1MB")
    bucket.build(words(bucket.builder))
    assert list(words().map(str).stream("1MB")) == list(map(str, range(7, 57)))
    assert not words().is_warm()


def test_a_whole_local_copy_is_read_in_place_of_the_remote(bucket, monkeypatch):
    bucket.put("d", even_files(6, 10))
    there = Dataset.from_cache("d").stream("1MB", window=2)
    expected = numbers(there.iter_batches(7, shuffle=True))
    bucket.fetched()
    assert numbers(bucket.whole("d").stream(1, window=2).iter_batches(7, shuffle=True)) == expected
    monkeypatch.delenv("CACHEPIPE_REMOTE")
    assert numbers(bucket.whole("d").stream(1, window=2).iter_batches(7, shuffle=True)) == expected
    assert bucket.fetched() == [] and not (bucket.builder / "v1/streamed").exists()


def test_the_remotes_files_count_where_a_local_build_is_cut_otherwise(bucket, root):
    entry = bucket.put("d", even_files(6, 10))
    before = numbers(Dataset.from_cache("d").stream("1MB", window=2).iter_batches(7, shuffle=True))
    stored(root, "d", even_files(4, 15), entry.id.key)
    after = Dataset.from_cache("d").stream("1MB", window=2)
    assert numbers(after.iter_batches(7, shuffle=True)) == before


def test_a_job_keeps_its_build_when_the_pointer_moves(bucket):
    entry = bucket.put("d", even_files(6, 10))
    ds = Dataset.from_cache("d").stream(cap_for(entry, 2), window=1)
    sent = pickle.dumps(ds)
    bucket.put("d", [numbered(1000, 1060)])
    assert Dataset.from_cache("d").stream("1MB")[0]["n"] == 1000
    for each in (ds, pickle.loads(sent)):
        assert numbers(each.iter_batches(9)) == list(range(60))
    assert bucket.server.url.encode() not in sent


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda ds: ds.to_arrow(), "iter_batches"),
        (lambda ds: ds.to_numpy("n"), "iter_batches"),
        (lambda ds: ds.map(dict).to_torch("n"), "iter_batches"),
        (lambda ds: ds.shuffle(), "shuffle=True"),
        (lambda ds: ds.iter_batches(4, bucket_by="text"), "Leave it out"),
        (lambda ds: cachepipe.mix([ds, ds], [1, 2]), "as_node"),
        (lambda ds: ds.iter_batches(4, weights="n"), "as_node"),
        (lambda ds: ds.select(np.arange(200) * 53 % 200).iter_batches(4), "dataset's order"),
    ],
)
def test_what_needs_all_files_at_once_says_so(bucket, call, advice):
    bucket.put("d", even_files(4, 50))
    with pytest.raises(CachepipeError, match=f"need all .* at once, but .* streamed.*{advice}"):
        call(Dataset.from_cache("d").stream("1MB"))
    assert bucket.fetched() == []


def test_wrong_calls_are_explained(bucket):
    bucket.put("d", even_files(2, 5))
    ds = Dataset.from_cache("d")
    for size, kind in [("lots", ValueError), (0, ValueError), (None, TypeError), (0.5, TypeError)]:
        with pytest.raises(kind, match=r"max_size|not a size"):
            ds.stream(size)
    with pytest.raises(ValueError, match="window must be at least 1"):
        ds.stream("1GB", window=0)
    with pytest.raises(TypeError, match="streamed already"):
        ds.stream(2e9).stream("1GB")
    with pytest.raises(TypeError, match="Stream first"):
        Dataset.from_arrays(n=[1]).stream("1GB")
