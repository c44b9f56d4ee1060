import csv
import io
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe.datasets import labelled
from cachepipe.errors import CachepipeError
from cachepipe.formats import chunks
from cachepipe.formats.text import csv_rows

ROWS = [(1, 'a "b" c'), (14, "d,\ne ")]
CLEAN = b'"1","a ""b""","c"\n"14","d,\ne",""\n'


def read(data, block=2**20):
    file = SimpleNamespace(name="train.csv", open=lambda: io.BytesIO(data))
    with (
        mock.patch.object(chunks, "CHUNK_BYTES", block),
        mock.patch.object(labelled, "CHUNK_BYTES", block),
    ):
        batches = list(labelled.read_labelled(file))
    for batch in batches:
        batch.validate(full=True)
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


@settings(max_examples=150)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from([0, 1, 9, 10, 14, 99, 100, -1]),
            st.lists(st.text('a1",\né\\ ', max_size=6) | st.just("\r\r\n"), min_size=1, max_size=3),
            st.sampled_from([csv.QUOTE_ALL] * 9 + [csv.QUOTE_NONNUMERIC]),
        ),
        max_size=6,
    ),
    end=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(8, 120),
)
def test_equals_the_csv_module_on_a_text_file(rows, end, block):
    out = io.StringIO()
    for label, fields, quoting in rows:
        csv.writer(out, quoting=quoting, lineterminator=end).writerow([label, *fields])
    data = out.getvalue().encode()
    expected = csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8"))
    assert read(data, block) == [(int(row[0]), " ".join(row[1:])) for row in expected]


@pytest.mark.parametrize("data", [CLEAN, CLEAN[:-1], CLEAN.replace(b"\n", b"\r\n")])
def test_regular_files_never_reach_the_csv_module(data, monkeypatch):
    monkeypatch.delattr(csv_rows.CsvReader, "_read")
    assert read(data) == read(data, 24) == ROWS


@pytest.mark.parametrize(
    "data",
    [
        CLEAN + b"\n",
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b'"\n"', b'"\n\n"'),
        CLEAN.replace(b'"14"', b"14"),
    ],
)
def test_other_spellings_give_the_same_rows(data):
    assert read(data) == read(data, 24) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'"label","text"\n' + CLEAN, "row 1.*'label'"),
        (CLEAN + b'"","x"\n', "row 3"),
        (CLEAN + b'"1x","x"\n', "row 3"),
        (CLEAN + b'"x1","x"\n', "row 3"),
        (CLEAN + b'"2","cut sho', "line 4.*never closes"),
        (CLEAN + b'"2","a" b"\n', "line 4.*closing quote"),
        (CLEAN + b'"2","caf\xe9"\n', "line 4.*not valid utf-8"),
    ],
)
def test_damage_is_an_error_that_names_its_place(data, message):
    with pytest.raises(CachepipeError, match=rf"train\.csv, {message}"):
        read(data)


def test_errors_after_regular_blocks_count_from_the_start_of_the_file():
    with pytest.raises(CachepipeError, match=r"line 31: text follows"):
        read(CLEAN * 10 + b'"2","a" b"\n', 24)
    with pytest.raises(CachepipeError, match=r"row 21:"):
        read(CLEAN * 10 + b'"x","a"\n', 24)


def test_the_line_limit_holds(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_LINE_BYTES", "100")
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_LINE_BYTES"):
        read(CLEAN + b'"1","' + b"x" * 100 + b'"\n')
