"""Datasets of every kind, for the tests of each way out."""

import io
import os

import pyarrow as pa
import pytest
from click.testing import CliRunner

import cachepipe
from cachepipe import Dataset, Pipe, concat
from cachepipe.cli import main


def numbered(count=600, start=0):
    rows = [{"n": n, "text": f"row {n}", "ids": [n, 1]} for n in range(start, start + count)]
    return Pipe(rows).cache("numbered", schema={"ids": pa.list_(pa.uint16())})


def run(*words):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def streamed(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", os.environ["CACHEPIPE_ROOT"] + "-remote")
    len(numbered())
    run("push", "numbered")
    monkeypatch.setenv("CACHEPIPE_ROOT", os.environ["CACHEPIPE_ROOT"] + "-node")
    return Dataset.from_cache("numbered").stream("10MB")


VIEWS = {
    "whole": lambda _: numbered(),
    "slice": lambda _: numbered()[5:500],
    "shuffled": lambda _: numbered().shuffle(1),
    "empty": lambda _: numbered()[:0],
    "some columns": lambda _: numbered().select_columns("text", "n"),
    "labels": lambda _: numbered(9).encode_labels("text"),
    "labels of a slice": lambda _: numbered()[2:9].encode_labels("text"),
    "renamed": lambda _: numbered().shuffle().rename_columns({"n": "m"}).drop_columns("ids"),
    "side by side": lambda _: numbered().with_columns(numbered(600, 5).select_columns("n")),
    "sorted": lambda _: numbered()[:50].with_columns(rank=range(50)).sort("rank", reverse=True),
    "mapped and renamed": lambda _: numbered().map(dict).rename_columns({"n": "m"}),
    "concat": lambda _: concat([numbered(), numbered(300, 1000)]),
    "mixed": lambda _: concat([numbered(), numbered(300, 1000)]).shuffle(2),
    "unlike types": lambda _: concat([numbered(), Pipe(list(numbered(9))).cache("wide")]),
    "mapped": lambda _: numbered().map(lambda row: {"double": 2 * row["n"]}),
    "partly mapped": lambda _: concat([numbered(), numbered().map(dict)]),
    "tuples": lambda _: Pipe([(1, "a"), (2, "b")]).cache("pairs", columns=["n", "text"]),
    "values": lambda _: Pipe(["a", "b"]).cache("words"),
    "arrays": lambda _: Dataset.from_arrays(n=[1, 2, 3]),
    "streamed": streamed,
    "streamed and mapped": lambda patch: streamed(patch)[10:].map(dict),
}
every_view = pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)


def as_dicts(ds):
    def named(row):
        return dict(zip(ds.columns, row if isinstance(row, tuple) else [row], strict=True))

    return [row if isinstance(row, dict) else named(row) for row in ds]


def late_surprise():
    """A view whose last row shows that its first rows' types are too narrow."""
    return Dataset.from_arrays(n=range(1500)).map(
        lambda row: {"n": row[0], "note": None} if row[0] < 1499 else {"n": 0.5, "note": "late"}
    )


def png(shade):
    image, file = pytest.importorskip("PIL.Image"), io.BytesIO()
    image.new("L", (2, 3), shade).save(file, "PNG")
    return file.getvalue()


def pets(folder):
    for shade, name in enumerate(["cat/a.png", "cat/b.png", "dog/c.png"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(shade))
    return cachepipe.load(folder)
