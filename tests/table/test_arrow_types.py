"""Record batches are stored with their own types, and read back as plain values."""

import datetime as dt
import decimal
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import Pipe
from cachepipe.arrow.declared import Declared
from cachepipe.arrow.encode import as_read
from cachepipe.arrow.files import read_batches
from cachepipe.store import Staging
from cachepipe.writer.row_writer import RowWriter

WORDS = pa.dictionary(pa.int8(), pa.string())
LONG = "longer than a view can hold inline "

# Each column's type, and its value in row `n`.
COLUMNS = {
    "large": (pa.large_string(), str),
    "words": (WORDS, lambda n: f"word {n}"),
    "lists of words": (pa.list_(WORDS), lambda n: [f"word {n}", None]),
    "view": (pa.string_view(), lambda n: f"{LONG}{n}"),
    "bytes view": (pa.binary_view(), lambda n: b"\xff" * n),
    "lists of views": (pa.list_(pa.string_view()), lambda n: [f"{LONG}{n}"]),
    "decimal": (pa.decimal128(9, 2), lambda n: decimal.Decimal(n) / 4),
    "zoned": (pa.timestamp("ms", "UTC"), lambda n: dt.datetime(2000 + n, 1, 1, tzinfo=dt.UTC)),
    "map": (pa.map_(pa.string(), pa.list_(pa.int8())), lambda n: {f"k{n}": [n]}),
    "uuid": (pa.uuid(), lambda n: uuid.UUID(int=n)),
    "struct": (
        pa.struct({"half": pa.float32(), "word": WORDS}),
        lambda n: {"half": n / 2, "word": "w"},
    ),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def row(n):
    return {"n": n} | {name: None if n % 3 == 1 else of(n) for name, (_, of) in COLUMNS.items()}


def parquet(name, numbers):
    fields = [pa.field("n", pa.int16(), nullable=False, metadata={"unit": "rows"})]
    schema = pa.schema(fields + [(key, kind) for key, (kind, _) in COLUMNS.items()], {"of": name})
    rows = [row(n) for n in numbers]
    for each in rows:
        each["uuid"] = each["uuid"] and each["uuid"].bytes
    columns = [
        pa.array([each[f.name] for each in rows], getattr(f.type, "storage_type", f.type))
        for f in schema
    ]
    pq.write_table(pa.table(columns, schema.names).cast(schema), name)
    return name


def stored_files():
    return list(Path("root").glob("v1/datasets/*/*.arrow"))


@pytest.mark.parametrize("count", [1, 3])
def test_a_parquet_files_schema_is_the_datasets(count):
    names = [parquet(f"{n}.parquet", range(5 * n, 5 * n + 5)) for n in range(count)]
    ds = Pipe(names).download().read_parquet().cache("rows")
    rows, scattered = [row(n) for n in range(5 * count)], [-1, 0, 2, 1, -2]
    # Arrow's own format renames the entries of a map.
    expected = pa.ipc.read_schema(pq.ParquetFile(names[0]).schema_arrow.serialize())
    for each in (ds, ds[::-1].cache("again")[::-1]):
        assert each.schema.equals(expected, check_metadata=True)
        assert each.to_arrow().schema.equals(ds.schema, check_metadata=True)
        assert list(each) == rows
        assert each.__getitems__(scattered) == [rows[n] for n in scattered]
        assert each.take(scattered)["words"] == [rows[n]["words"] for n in scattered]


def test_dictionaries_may_have_more_words_together_than_their_codes_can_number():
    names = [f"{n}.parquet" for n in range(3)]
    words = [f"word {n}" for n in range(300)]
    for n, name in enumerate(names):
        pq.write_table(pa.table({"x": pa.array(words[100 * n : 100 * n + 100], WORDS)}), name)
    ds = Pipe(names).download().read_parquet().cache("rows")
    assert ds.schema.types == [WORDS]
    assert ds.take(range(300))["x"] == words
    assert ds[::-1].take(range(300))["x"] == ds[::-1].to_arrow()["x"].to_pylist() == words[::-1]
    assert [each["x"] for each in ds[::-1].cache("again")] == words[::-1]


def test_categories_keep_their_order():
    codes = pa.array([2, 0], pa.int8())
    sizes = pa.DictionaryArray.from_arrays(codes, ["small", "medium", "large"], ordered=True)
    batches = write([as_read(pa.record_batch({"x": sizes}))] * 2)
    assert batches[0]["x"].equals(pa.concat_arrays([sizes, sizes]))


def test_shards_are_linked_although_their_metadata_differs():
    names = [f"{n}.parquet" for n in range(3)]
    for name in names:
        pq.write_table(pa.table({"x": [name * 20_000]}, metadata={"of": name}), name)

    def build(names):
        ds = Pipe(names).download().read_parquet().cache("rows", root="root")
        cachepipe.warm(ds, jobs=1)
        return ds.schema.metadata, len({file.stat().st_ino for file in stored_files()})

    assert build(names[:2]) == ({b"of": b"0.parquet"}, 2)
    assert build(names) == ({b"of": b"0.parquet"}, 3)
    assert build(names[1:]) == ({b"of": b"1.parquet"}, 3)


def write(blocks, file_bytes=2**26):
    folder = Path(f"staging-{len(list(Path().iterdir()))}")
    folder.mkdir()
    with RowWriter(Staging(folder, folder), Declared(), file_bytes) as writer:
        for block in blocks:
            writer.add(block)
        files = writer.finish().files
    assert all(file.info.size < 1.5 * file_bytes for file in files)
    return [batch for file in files for batch in read_batches(folder / file.name)]


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary("int32", "string")])
def test_a_readers_batch_is_cut_to_fit_and_no_text_is_stored_twice(kind):
    texts = [f"{LONG}{n}" for n in range(8000)]
    batches = write([as_read(pa.record_batch({"x": pa.array(texts, kind)}))], file_bytes=2**15)
    assert [text for batch in batches for text in batch["x"].to_pylist()] == texts
    assert {batch["x"].type for batch in batches} == {kind}
    assert sum(file.stat().st_size for file in Path().glob("*/*")) < 2 * sum(map(len, texts))


@pytest.mark.parametrize("in_arrow", [(0,), (1,), (0, 2), (1, 3), (0, 1, 2, 3)])
def test_arrow_and_python_blocks_may_alternate(in_arrow):
    blocks = [
        [{"a": 1, "b": None}],
        [{"b": [], "a": 2, "c": {"x": None}}],
        [{"a": 0.5, "c": {"y": "text"}}],
        [{"b": ["word"], "c": {"x": True}}],
    ]
    mixed = [
        as_read(pa.RecordBatch.from_pylist(rows)) if n in in_arrow else rows
        for n, rows in enumerate(blocks)
    ]
    expected = pa.Table.from_batches(write(blocks))
    assert pa.Table.from_batches(write(mixed)).equals(expected, check_metadata=True)


def test_plain_and_encoded_text_make_plain_text():
    arrays = [pa.array(["a"], WORDS), pa.array(["b"], pa.string_view()), pa.array(["c"])]
    table = pa.Table.from_batches(write([as_read(pa.record_batch({"x": x})) for x in arrays]))
    assert table == pa.table({"x": pa.array("abc", pa.large_string())})
