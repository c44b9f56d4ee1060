"""A table to stored rows. Arguments: the contestant, the file or folder, and a folder for the rows.

It prints the numbers of rows and of columns, and the first value of the last row.
"""

import json
import sys
from itertools import chain
from pathlib import Path


def files_at(place: Path) -> list[str]:
    return sorted(map(str, place.iterdir())) if place.is_dir() else [str(place)]


def with_load(place: Path, folder: Path) -> list[int]:
    import cachepipe

    rows = cachepipe.load(place, root=folder)
    names = rows.schema.names
    return [len(rows), len(names), rows.select_columns(names[0])[-1][names[0]]]


def with_datasets(place: Path, folder: Path) -> list[int]:
    import datasets

    datasets.disable_progress_bars()
    read = getattr(datasets.Dataset, f"from_{place.suffixes[0][1:].removesuffix('l')}")
    table = read(files_at(place), cache_dir=str(folder)).data.table
    return [*table.shape, table.column(0)[-1].as_py()]


def with_duckdb(place: Path, folder: Path) -> list[int]:
    import duckdb

    with duckdb.connect(folder / "rows.db") as database:
        database.execute("set enable_progress_bar = false")
        pattern = f"{place}/*.csv" if place.is_dir() else place
        ((count,),) = database.execute(f"create table rows as from '{pattern}'").fetchall()
        names = database.table("rows").columns
        query = f"select {names[0]} from rows where rowid = {count - 1}"
        return [count, len(names), database.execute(query).fetchall()[0][0]]


def with_lance(place: Path, folder: Path) -> list[int]:
    import lance
    import pyarrow as pa
    from pyarrow import csv, json, parquet

    def opened(file: str) -> pa.RecordBatchReader:
        if place.suffix == ".parquet":
            source = parquet.ParquetFile(file)
            return pa.RecordBatchReader.from_batches(source.schema_arrow, source.iter_batches())
        return json.open_json(file) if place.suffix == ".jsonl" else csv.open_csv(file)

    first, *others = files_at(place)
    schema = (start := opened(first)).schema
    batches = (batch for reader in chain([start], map(opened, others)) for batch in reader)
    rows = lance.write_dataset(pa.RecordBatchReader.from_batches(schema, batches), folder / "rows")
    last = rows.take([(count := rows.count_rows()) - 1], columns=schema.names[:1])
    return [count, len(schema), last.column(0)[0].as_py()]


if __name__ == "__main__":
    contestant, place, folder = sys.argv[1:]
    print(json.dumps(globals()[f"with_{contestant}"](Path(place), Path(folder))))
