"""Table files of several shapes. The first column of each holds whole numbers."""

import csv
import gzip
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from scripts.benchmarks.csv_build import invented_rows

_REPEATS_IN_ROW_GROUP = 16


def reviews(file: Path, megabytes: float) -> None:
    """Write the same reviews in any of the formats. `megabytes` is their size as plain CSV."""
    text = invented_rows().decode()
    repeats = max(1, round(megabytes * 1e6 / len(text)))
    rows = [
        {"label": int(label), "title": title, "text": body}
        for label, title, body in csv.reader(io.StringIO(text))
    ]
    if file.suffix == ".parquet":
        table = pa.Table.from_pylist(rows)
        # A dictionary would hold each repeated text once, which real texts do not allow.
        with pq.ParquetWriter(file, table.schema, use_dictionary=["label"]) as writer:
            for done in range(0, repeats, _REPEATS_IN_ROW_GROUP):
                count = min(_REPEATS_IN_ROW_GROUP, repeats - done)
                writer.write_table(pa.concat_tables([table] * count))
        return
    if ".csv" in file.suffixes:
        csv.writer(out := io.StringIO(), lineterminator="\n").writerows(map(dict.values, rows))
        header, body = "label,title,text\n", out.getvalue()
    else:
        header, body = "", "".join(json.dumps(row) + "\n" for row in rows)
    pack = gzip.compress if file.suffix == ".gz" else bytes
    with open(file, "wb") as stream:
        stream.writelines([pack(header.encode()), *[pack(body.encode())] * repeats])


def _numbers(rows: int, columns: int, digits: int | None) -> pa.Table:
    """Whole numbers and floats in turn. With `digits`, the floats are rounded."""
    rng = np.random.default_rng(0)
    floats = rng.normal(size=(columns, rows))
    floats = floats if digits is None else floats.round(digits)
    wholes = rng.integers(-1000, 10**5, (columns, rows))
    return pa.table({f"c{n}": (floats if n % 2 else wholes)[n] for n in range(columns)})


def _numeric_csv(rows: int, columns: int, digits: int | None) -> Callable[[Path, float], None]:
    def write(file: Path, megabytes: float) -> None:
        pyarrow.csv.write_csv(_numbers(rows, columns, digits), out := io.BytesIO())
        header, body = out.getvalue().split(b"\n", 1)
        file.write_bytes(header + b"\n" + body * max(1, round(megabytes * 1e6 / len(body))))

    return write


def _wide_parquet(file: Path, megabytes: float) -> None:
    pq.write_table(_numbers(max(1, round(megabytes * 10)), 10_000, None), file)


def _short_rows(file: Path, megabytes: float) -> None:
    rows = ({"id": n, "word": f"w{n}", "score": n / 8} for n in range(25_000))
    body = "".join(json.dumps(row) + "\n" for row in rows)
    file.write_text(body * max(1, round(megabytes * 1e6 / len(body))))


def _many_files(folder: Path, megabytes: float) -> None:
    folder.mkdir()
    for number in range(max(2, round(megabytes * 100))):
        lines = (f"{number},{n / 4},word{n}\n" for n in range(600))
        (folder / f"{number:05}.csv").write_text("file,score,word\n" + "".join(lines))


class Input(NamedTuple):
    label: str
    write: Callable[[Path, float], None]
    megabytes: float


INPUTS = {
    "reviews.csv": Input("CSV", reviews, 250),
    "reviews.jsonl": Input("JSON Lines", reviews, 250),
    "reviews.parquet": Input("Parquet", reviews, 250),
    "reviews.csv.gz": Input("CSV in gzip", reviews, 100),
    "numbers.csv": Input("CSV of short numbers", _numeric_csv(20_000, 10, 4), 100),
    "floats.csv": Input("CSV with floats of 17 digits", _numeric_csv(10_000, 10, None), 50),
    "wide.csv": Input("CSV of 1,000 columns", _numeric_csv(200, 1000, 4), 25),
    "short.jsonl": Input("JSON Lines of short rows", _short_rows, 100),
    "wide.parquet": Input("Parquet of 10,000 columns", _wide_parquet, 20),
    "folder.csv": Input("CSV in files of 10 kB", _many_files, 4),
}
