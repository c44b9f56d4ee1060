import datetime
import decimal
import gzip
import io
import random
import struct
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.formats.parquet import reader, sizes
from cachepipe.formats.streams import SharedFile

TABLE = pa.table(
    {
        "id": pa.array([1, 2, None], pa.int16()),
        "text": pa.array(["a", "é", ""], pa.large_string()),
        "tag": pa.array(["x", "y", "x"]).dictionary_encode(),
        "ids": pa.array([[1], [], None], pa.list_(pa.uint16())),
        "meta": [
            {"day": datetime.date(2020, 1, n), "price": decimal.Decimal(n)} for n in (1, 2, 3)
        ],
    },
    metadata={"huggingface": '{"info": {}}'},
)
ROWS = TABLE.to_pylist()


def saved(table=TABLE, **options):
    pq.write_table(table, out := io.BytesIO(), **options)
    return out.getvalue()


@pytest.fixture
def files(tmp_path):
    def write(data, name="a.parquet"):
        (tmp_path / name).write_bytes(data)
        return Pipe([tmp_path / name]).download()

    return write


def test_rows_types_and_metadata_are_the_files(files, root):
    pipe = files(saved(row_group_size=2)).read_parquet()
    assert list(pipe) == list(pipe.cache("a")) == ROWS
    (stored,) = root.glob("*/datasets/*/*.arrow")
    expected = pq.read_schema(io.BytesIO(saved()))
    assert pa.ipc.open_file(stored).schema.equals(expected, check_metadata=True)


def test_columns_come_in_the_order_asked_for(files):
    pipe = files(saved()).read_parquet(columns=["text", "id"], with_name=True)
    expected = [("a.parquet", {"text": row["text"], "id": row["id"]}) for row in ROWS]
    assert repr(list(pipe)) == repr(list(pipe.cache("a"))) == repr(expected)


def test_a_name_with_a_dot_is_one_column(files):
    table = pa.table({"a": [{"b": 1}], "a.b": [2]})
    assert list(files(saved(table)).read_parquet(columns=["a.b"])) == [{"a.b": 2}]


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
def test_members_of_an_archive(files, layout, name):
    data, out = saved(), io.BytesIO()
    if name == "a.zip":
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
            for member in "ab":
                archive.writestr(member, data)
    else:
        with tarfile.open(fileobj=out, mode="w:gz") as tar:
            for info in map(tarfile.TarInfo, "ab"):
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    assert list(files(out.getvalue(), name).extract(layout=layout).read_parquet()) == ROWS * 2


@pytest.mark.parametrize("threads", [1, 3])
def test_groups_come_in_order_and_in_bounded_batches(threads, monkeypatch):
    monkeypatch.setattr(reader, "_AHEAD_BYTES", 2**16)
    monkeypatch.setattr(sizes, "_BATCH_BYTES", 2**15)
    table = pa.table({"n": range(100_000)})
    stream = io.BytesIO(saved(table, row_group_size=30_000, use_dictionary=False))
    found = list(reader.read_parquet(stream, "a", threads=threads))
    assert pa.Table.from_batches(each.rows for each in found).equals(table)
    assert all(each.rows["n"].to_pylist() == list(each.lines) for each in found)
    assert max(each.rows.nbytes for each in found) < 2**16


def test_an_error_in_a_function_names_the_row(files):
    with pytest.raises(TypeError) as caught:
        list(files(saved()).read_parquet().map(lambda row: row["id"] + 1))
    assert caught.value.__notes__[0].endswith("row 3 of a.parquet")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a Parquet file: it is empty"),
        (b"a,b\n1,2\n", "not a Parquet file.*read_csv"),
        (gzip.compress(saved()), r"not a Parquet file.*extract\(\)"),
        (saved()[:-9], "damaged or cut short"),
        (b"PAR1", "damaged or cut short"),
        (saved(pa.table({"t": ["abc"]}), compression="none").replace(b"abc", b"a\xffc"), "UTF8"),
        (saved(pa.table([[1], [2]], names=["a", "a"])), "several columns named 'a'"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_is_named(files, data, message):
    with pytest.raises(CachepipeError, match=rf"a\.parquet.*{message}"):
        len(files(data).read_parquet().cache("a"))


def test_damage_to_a_page_with_a_checksum_never_gives_other_rows():
    table = pa.table({"text": [f"row {n}" for n in range(500)]})
    data, rng, refused = saved(table, write_page_checksum=True), random.Random(0), 0
    pages_end = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for at in rng.sample(range(pages_end), 100):
        stream = io.BytesIO(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        try:
            batches = [found.rows for found in reader.read_parquet(stream, "a")]
        except CachepipeError:
            refused += 1
        else:
            assert pa.Table.from_batches(batches).equals(table)
    assert refused > 90


def test_damage_to_the_footer_is_reported_and_never_aborts():
    table = pa.table({"l": [[{"s": "text", "t": datetime.datetime(2020, 1, 1)}], None]})
    data, refused = saved(table, use_deprecated_int96_timestamps=True, store_schema=False), 0
    for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 8):
        for bit in 0x02, 0x10:
            try:
                batches_in(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
            except CachepipeError:
                refused += 1
    assert refused > 100


def test_wrong_columns(files):
    with pytest.raises(CachepipeError, match=r"a\.parquet has no column 'txt'.*'text'"):
        list(files(saved()).read_parquet(columns=["txt"]))
    with pytest.raises(TypeError, match="schema="):
        files(saved()).read_parquet(columns={"id": "int"})


def test_a_toml_entry(tmp_path):
    (tmp_path / "a.parquet").write_bytes(saved())

    def load(columns):
        entry = f'[[datasets]]\nname = "d"\nformat = "parquet"\n{columns}\n'
        (tmp_path / "d.toml").write_text(f'{entry}sources = {{ "a.parquet" = "a.parquet" }}')
        return list(cachepipe.load("d", "train", config=tmp_path / "d.toml"))

    assert load("") == ROWS
    assert load('columns = ["id"]') == [{"id": 1}, {"id": 2}, {"id": None}]
    assert repr(load('columns = { id = "float?" }')[0]) == "{'id': 1.0}"
    with pytest.raises(CachepipeError, match=r"'id'.*None"):
        load('columns = { id = "int" }')


def batches_in(data, **options):
    return [found.rows for found in reader.read_parquet(io.BytesIO(data), "a", **options)]


def as_int96(table):
    return saved(table, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=2)


FAR = [datetime.datetime(2020, 1, 1, 0, 0, 0, 7), None, datetime.datetime(9999, 12, 31)]
FAR += [datetime.datetime(1, 1, 1)]
NANOSECONDS = pa.array([0, None, 1000, -1], pa.timestamp("ns"))


def test_int96_times_do_not_wrap_at_any_depth(files):
    maps = pa.array([[("k", time)] for time in FAR], pa.map_(pa.string(), pa.timestamp("us")))
    table = pa.table({"t": FAR, "deep": [{"n": 1, "ts": [t, t]} for t in FAR], "map": maps})
    expected = [{"t": t, "deep": {"n": 1, "ts": [t, t]}, "map": {"k": t}} for t in FAR]
    assert list(files(as_int96(table)).read_parquet().cache("a")) == expected


def test_int96_columns_with_nanoseconds_keep_them_beside_distant_times():
    nested = pa.StructArray.from_arrays([pa.array(range(4)), NANOSECONDS], ["n", "t"])
    table = pa.table({"fine": NANOSECONDS, "far": FAR, "nested": nested})
    assert pa.Table.from_batches(batches_in(as_int96(table))).equals(table)
    chosen = batches_in(as_int96(table), columns=["nested", "far"])
    assert pa.Table.from_batches(chosen).equals(table.select(["nested", "far"]))


def test_int96_with_negative_nanoseconds():
    """Older releases of Arrow wrote a time before 1970 as the next midnight, less some hours."""
    noons = [datetime.datetime(year, 1, 1, 12) for year in (1950, 1436, 9999)]
    options = {"compression": "none", "use_dictionary": False, "store_schema": False}
    data = saved(pa.table({"t": noons}), use_deprecated_int96_timestamps=True, **options)
    for noon in noons[:2]:
        day, half = noon.toordinal() + 1_721_425, 43_200 * 10**9
        negative = struct.pack("<qi", -half, day + 1)
        data = data.replace(struct.pack("<qi", half, day), negative)
        assert negative in data
    assert batches_in(data)[0]["t"].to_pylist() == noons


def test_int96_keeps_the_rest_of_a_stored_schema():
    zoned = pa.timestamp("us", "UTC")
    lists = pa.array([[time] for time in FAR], pa.list_(pa.field("element", zoned), 1))
    table = pa.table({"t": pa.array(FAR, zoned), "l": lists}, metadata={"by": "a writer"})
    data = saved(table, use_deprecated_int96_timestamps=True, write_page_index=True)
    expected = pq.ParquetFile(io.BytesIO(data), coerce_int96_timestamp_unit="us").read()
    assert pa.Table.from_batches(batches_in(data)).equals(expected, check_metadata=True)


def test_int96_that_no_type_holds_is_refused_and_the_advice_works(files, tmp_path):
    both = pa.StructArray.from_arrays([pa.array(FAR), NANOSECONDS], ["far", "fine"])
    pipe = files(as_int96(pa.table({"n": range(4), "both": both})))
    with pytest.raises(CachepipeError, match=r"'both' of a\.parquet has times with nanoseconds"):
        list(pipe.read_parquet())
    assert len(list(pipe.read_parquet(columns=["n"]))) == 4
    table = pq.read_table(tmp_path / "a.parquet", coerce_int96_timestamp_unit="us")
    assert [row["both"]["far"] for row in files(saved(table), "b").read_parquet()] == FAR


def repeated(count, value, short=0):
    """Return `short` short values, and then `count` times a long one, without holding them."""
    positions = np.repeat(np.array([0, 1], np.int32), [short, count])
    return pa.DictionaryArray.from_arrays(positions, [value[:1], value])


def in_lists(values, length, empty=0):
    offsets = np.append(np.zeros(empty, int), np.arange(0, len(values) + 1, length))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
LONG = "x" * 2000
SHARED = {
    "text": (lambda: repeated(4000, LONG), {}),
    "after short ones": (lambda: repeated(400, LONG * 10, short=9000), {}),
    "in a struct": (lambda: pa.StructArray.from_arrays([repeated(4000, LONG)], ["t"]), {}),
    "in lists": (lambda: in_lists(repeated(4000, LONG.encode()), 20, empty=3), {}),
    "of fixed size": (lambda: pa.array([LONG.encode()] * 4000, pa.binary(2000)), {}),
    "zeros in lists": (lambda: in_lists(pa.array(np.zeros(10**6, int)), 1000), {}),
    "prefixes": (lambda: pa.array([f"{LONG}{n}" for n in range(4000)]), DELTA),
    "as JSON": (lambda: pa.array([f'"{LONG}"'] * 4000, pa.json_()), {}),
}


@pytest.mark.parametrize(("make", "options"), SHARED.values(), ids=SHARED)
def test_values_that_are_stored_once_come_in_bounded_batches(make, options, monkeypatch):
    """Each column is 8 MB once it is decoded."""
    monkeypatch.setattr(sizes, "_BATCH_BYTES", 2**15)
    data = saved(pa.table({"c": make()}), store_schema=False, **options)
    batches = batches_in(data)
    assert max(batch.nbytes for batch in batches) < 2**19
    assert pa.Table.from_batches(batches).equals(pq.ParquetFile(io.BytesIO(data)).read())


@pytest.mark.parametrize("options", [{}, DELTA], ids=["dictionary", "prefixes"])
def test_short_values_still_come_in_large_batches(options):
    table = pa.table({"t": [f"word {n}" for n in range(100_000)]})
    batches = batches_in(saved(table, **options))
    assert pa.Table.from_batches(batches).equals(table) and len(batches) < 30


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_the_longest_entry_of_a_dictionary_is_measured(codec):
    for rng in map(random.Random, range(20)):
        letters, lengths = rng.choice([b"ab", b"\0\1a"]), [0, 1, 5, 255, 256, 300, 70_000]
        lengths = rng.choices(lengths, [4, 9, 9, 2, 2, 2, 0.3], k=rng.randint(1, 9))
        values = [bytes(rng.choices(letters, k=length)) for length in lengths]
        stream = io.BytesIO(saved(pa.table({"v": values * 2}), compression=codec))
        chunk = pq.read_metadata(stream).row_group(0).column(0)
        assert sizes.longest_repeated(SharedFile(stream), chunk, 0) == max(lengths)


def test_a_large_dictionary_does_not_make_batches_small(monkeypatch):
    monkeypatch.setattr(sizes, "_BATCH_BYTES", 2**16)
    words = pa.array([f"word {n % 10_000}" for n in range(100_000)]).dictionary_encode()
    assert len(batches_in(saved(pa.table({"t": words})))) < 30


def test_more_columns_do_not_make_more_batches(monkeypatch):
    """Each batch costs time for each column, so that would be quadratic."""
    monkeypatch.setattr(sizes, "_BATCH_BYTES", 2**14)
    tables = (pa.table({f"c{n}": np.arange(2000) for n in range(width)}) for width in (10, 100))
    narrow, wide = (len(batches_in(saved(table))) for table in tables)
    assert narrow == wide
