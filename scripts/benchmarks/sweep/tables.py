"""The verbs of `Dataset`, `Pipe`, `load` and the loaders, along rows and columns."""

import hashlib
import json
import pickle
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import cachepipe
from cachepipe import Dataset, Pipe
from scripts.benchmarks.stand_in import invented_lines
from scripts.benchmarks.sweep.races import Race, Scratch, count, hashed

BATCH = 32


def _table(rows: int, more: Callable[[int, Any], dict[str, Any]], _: Scratch) -> pa.Table:
    rng, lines = np.random.default_rng(0), invented_lines(random.Random(0))
    offsets = np.concatenate([[0], rng.integers(1, 32, rows).cumsum()])
    columns = {
        "id": np.arange(rows),
        "score": rng.random(rows),
        "label": [f"class {n}" for n in rng.integers(10, size=rows)],
        "text": [f"{lines[n % len(lines)]} {n}" for n in rng.integers(rows, size=rows)],
        "ids": pa.ListArray.from_arrays(offsets, rng.integers(50_000, size=offsets[-1])),
    }
    return pa.table(columns | more(rows, rng))


def _wide(columns: int, rows: int, rng: Any) -> dict[str, Any]:
    return {f"c{n}": rng.random(rows).round(4) for n in range(columns)}


def _mixed(columns: int, rows: int, rng: Any) -> dict[str, Any]:
    """Columns of five types. In every other one, a tenth of the values are None."""
    makers = [
        lambda: rng.integers(100, size=rows, dtype=np.int32),
        lambda: rng.random(rows).round(3),
        lambda: rng.random(rows) < 0.5,
        lambda: np.array([f"w{n}é" for n in rng.integers(50, size=rows)]),
        lambda: rng.integers(2**40, size=rows),
    ]
    return {
        f"m{n}": pa.array(makers[n % 5](), mask=rng.random(rows) < 0.1 if n % 2 else None)
        for n in range(columns)
    }


def _nested(rows: int, rng: Any) -> dict[str, Any]:
    turn = {"role": "user", "content": "Will it rain? " * 10}
    return {
        "turns": [[turn] * n for n in rng.integers(1, 6, rows)],
        "facts": [{"year": n, "tags": ["a", "b"][: n % 3]} for n in range(rows)],
        "note": [None if n % 3 else "checked" for n in range(rows)],
    }


def sizes(scale: float) -> dict[str, Callable[[Scratch], pa.Table]]:
    long, wide = max(int(200_000 * scale), 2000), max(int(2000 * scale), 20)
    mixed = 3 * wide // 4
    return {
        "1,000 rows": partial(_table, 1000, partial(_wide, 0)),
        f"{long:,} rows": partial(_table, long, partial(_wide, 0)),
        f"{long // 4:,} nested rows": partial(_table, long // 4, _nested),
        f"{wide:,} columns of 256 rows": partial(_table, 256, partial(_wide, wide)),
        f"{mixed:,} mixed columns of 64 rows": partial(_table, 64, partial(_mixed, mixed)),
    }


def races(table: pa.Table, scratch: Scratch) -> Iterator[Race]:
    pq.write_table(table, scratch.folder / "rows.parquet")
    ds = cachepipe.load(scratch.folder / "rows.parquet", root=scratch.root)
    assert len(ds) == len(table)
    for some in _loads, _reads, _views, _stages, _loaders:
        yield from some(ds, table, scratch)


def _rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for batch in table.to_batches(1024) for row in batch.to_pylist())


def _columns(table: pa.Table) -> dict[str, Any]:
    """Return a batch: arrays of numbers, the flat values of `ids`, and lists of the rest."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns["ids"] = pc.list_flatten(columns["ids"])
    is_number = pa.types.is_primitive
    return {n: c.to_numpy() if is_number(c.type) else c.to_pylist() for n, c in columns.items()}


def _batches(table: pa.Table, order: Any) -> int:
    starts = range(0, len(order), BATCH)
    return sum(len(_columns(table.take(order[at : at + BATCH]))["id"]) for at in starts)


def _ids_in(batches: Any) -> int:
    return sum(len(batch["id"]) for batch in batches)


def _shuffled(table: pa.Table) -> Any:
    return np.random.default_rng(0).permutation(len(table))


def _loads(ds: Dataset, table: pa.Table, scratch: Scratch) -> Iterator[Race]:
    def read(name: str, reader: Any) -> int:
        return scratch.stored(reader(pa.BufferReader(hashed(scratch.folder / name))))

    def load(name: str) -> int:
        return len(cachepipe.load(scratch.folder / name, root=scratch.new()))

    def files(name: str) -> Pipe:
        return Pipe([scratch.folder / name], root=scratch.new()).download()

    def lines() -> int:
        text = hashed(scratch.folder / "rows.csv").decode()
        return scratch.stored(pa.table({"line": text.split("\n")[:-1]}))

    flat = table.select([field.name for field in table.schema if not field.type.num_fields])
    pyarrow.csv.write_csv(flat, scratch.folder / "rows.csv")
    with open(scratch.folder / "rows.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in _rows(table))
    (scratch.folder / "rows.json").write_text(json.dumps(table.to_pylist()))
    for name, label, reader in (
        ("rows.csv", "CSV", pyarrow.csv.read_csv),
        ("rows.jsonl", "JSON Lines", pyarrow.json.read_json),
        ("rows.json", "a JSON array", lambda file: json.loads(file.read())),
        ("rows.parquet", "Parquet", pq.read_table),
    ):
        yield f"`load` of {label}", partial(load, name), partial(read, name, reader)
    yield "`read_lines`", lambda: len(files("rows.csv").read_lines().cache("lines")), lines


def _reads(ds: Dataset, table: pa.Table, scratch: Scratch) -> Iterator[Race]:
    order = _shuffled(table)
    picks, by_length = order[:2000].tolist(), pc.list_value_length(table["ids"]).to_numpy()
    plain_epoch = partial(_batches, table, order)

    def epoch(**options: Any) -> int:
        return _ids_in(ds.iter_batches(BATCH, shuffle=True, **options))

    def write(suffix: str) -> int:
        ds.write(scratch.new(suffix))
        return len(ds)

    def plain_frame() -> int:
        nested = {f.name: table[f.name].to_pylist() for f in table.schema if f.type.num_fields}
        return len(table.drop_columns(list(nested)).to_pandas().assign(**nested))

    def plain_parquet() -> int:
        pq.write_table(table, scratch.new())
        return len(table)

    def plain_lines() -> int:
        with open(scratch.new(), "w") as file:
            return count(file.write(json.dumps(row) + "\n") for row in _rows(table))

    yield "Iterating", lambda: count(ds), lambda: count(_rows(table))
    yield (
        "Iterating, shuffled",
        lambda: count(ds.shuffle()),
        lambda: count(_rows(table.take(order))),
    )
    yield (
        "`ds[i]`",
        lambda: count(ds[n] for n in picks),
        lambda: count(table.slice(n, 1).to_pylist() for n in picks),
    )
    yield '`ds["text"]`', lambda: len(ds["text"]), lambda: len(table["text"].to_pylist())
    yield (
        "`take`",
        lambda: len(ds.take(order)["id"]),
        lambda: len(_columns(table.take(order))["id"]),
    )
    yield "`iter_batches`, shuffled", epoch, plain_epoch
    yield (
        "With `bucket_by`",
        partial(epoch, bucket_by="ids"),
        lambda: _batches(table, np.argsort(by_length, kind="stable")),
    )
    yield "With `balance`", partial(epoch, balance="label"), plain_epoch
    yield (
        "`to_arrow`, shuffled",
        lambda: len(ds.shuffle().to_arrow()),
        lambda: len(table.take(_shuffled(table))),
    )
    yield "`to_pandas`", lambda: len(ds.to_pandas()), plain_frame
    yield "`write` to Parquet", partial(write, ".parquet"), plain_parquet
    yield "`write` to JSON Lines", partial(write, ".jsonl"), plain_lines


def _is_high(row: dict[str, Any]) -> bool:
    return row["score"] > 0.5


def _with_length(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"length": len(row["text"])}


def _words(row: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"word": word} for word in row["text"].split()[:3]]


def _views(ds: Dataset, table: pa.Table, scratch: Scratch) -> Iterator[Race]:
    """A view may put its work off, so each is read to the end."""

    def read(*views: Dataset) -> int:
        return sum(len(view.to_arrow()) for view in views)

    def permuted() -> int:
        return len(table.take(_shuffled(table)))

    def stratified() -> int:
        return len(table.take(_shuffled(table)).sort_by("label"))

    eighths = range(0, len(table), len(table) // 8)
    yield (
        "`filter`",
        lambda: len(ds.filter(_is_high)),
        lambda: count(filter(_is_high, _rows(table))),
    )
    yield (
        "`map`",
        lambda: count(ds.map(_with_length)),
        lambda: count(map(_with_length, _rows(table))),
    )
    yield "`sort`", lambda: read(ds.sort("text")), lambda: len(table.sort_by("text"))
    yield (
        "`counts`",
        lambda: len(ds.counts("text")),
        lambda: len(table["text"].value_counts().tolist()),
    )
    yield "`split`", lambda: read(*ds.split([0.8, 0.2])), permuted
    yield "With `by`", lambda: read(*ds.split([0.8, 0.2], by="text")), stratified
    yield "With `stratify`", lambda: read(*ds.split([0.8, 0.2], stratify="label")), stratified
    yield (
        "`encode_labels`",
        lambda: len(ds.encode_labels("label")["label"]),
        lambda: len(table["label"].combine_chunks().dictionary_encode().indices.to_numpy()),
    )
    yield (
        "`with_columns`, `rename_columns`",
        lambda: count(ds.with_columns(n=np.arange(len(ds))).rename_columns({"text": "body"})),
        lambda: count(_rows(table.append_column("n", [np.arange(len(table))]))),
    )
    yield (
        "`concat` of eight, shuffled",
        lambda: read(cachepipe.concat([ds[at : at + eighths.step] for at in eighths]).shuffle()),
        permuted,
    )
    yield "`mix`", lambda: read(cachepipe.mix([ds[::2], ds[1::2]], [3, 1])), permuted
    yield (
        "`cache` of a shuffled view",
        lambda: scratch.built(ds.shuffle()),
        lambda: scratch.stored(table.take(_shuffled(table))),
    )


def _stages(ds: Dataset, table: pa.Table, scratch: Scratch) -> Iterator[Race]:
    built, stored = scratch.built, scratch.stored

    def lengths(batch: Any) -> dict[str, Any]:
        return {"length": [len(text) for text in batch["text"]]}

    def keyed(given: Any) -> int:
        hashlib.sha256(pickle.dumps(given)).digest()
        return stored(given)

    def plain_numbers() -> int:
        hashlib.sha256(pickle.dumps(numbers)).digest()
        return stored(pa.table({"value": numbers}))

    def plain_unique() -> int:
        firsts = table.select(["text", "id"]).group_by("text").aggregate([("id", "min")])
        return stored(table.take(np.sort(firsts["id_min"].to_numpy())))

    def plain_join() -> int:
        other = {row["id"]: row for row in _rows(table.take(_shuffled(table)))}
        return count((row, other[row["id"]]) for row in _rows(table))

    def plain_pack() -> int:
        ids = pc.list_flatten(table["ids"]).combine_chunks()
        return stored(
            pa.table({"ids": pa.FixedSizeListArray.from_arrays(ids[: len(ids) // 64 * 64], 64)})
        )

    rows = table.to_pylist()
    numbers = np.random.default_rng(0).random(table.num_rows * table.num_columns).tolist()
    yield "`Pipe` of a list", lambda: built(Pipe(rows)), partial(keyed, rows)
    yield "`Pipe` of a number for each cell", lambda: built(Pipe(numbers)), plain_numbers
    yield "`Pipe` of an Arrow table", lambda: built(Pipe(table)), partial(keyed, table)
    yield (
        "`Pipe.map`",
        lambda: built(Pipe(ds).map(_with_length)),
        lambda: stored([*map(_with_length, _rows(table))]),
    )
    yield (
        "`Pipe.filter`",
        lambda: built(Pipe(ds).filter(_is_high)),
        lambda: stored(table.filter([*map(_is_high, _rows(table))])),
    )
    yield (
        "`flat_map`",
        lambda: built(Pipe(ds).flat_map(_words)),
        lambda: stored([word for row in _rows(table) for word in _words(row)]),
    )
    yield (
        "`map_batches`",
        lambda: built(Pipe(ds).map_batches(lengths)),
        lambda: stored(pa.table(lengths(_columns(table)))),
    )
    yield "`unique`", lambda: built(Pipe(ds).unique("text")), plain_unique
    yield "`join` to a shuffled view", lambda: count(Pipe(ds).join(ds.shuffle(), "id")), plain_join
    yield (
        "`zip`",
        lambda: count(Pipe(ds).zip(ds)),
        lambda: count(zip(_rows(table), _rows(table), strict=True)),
    )
    yield (
        "`Pipe.concat`",
        lambda: built(Pipe(ds).concat(Pipe(ds))),
        lambda: stored(pa.concat_tables([table, table])),
    )
    yield "`pack`", lambda: built(Pipe(ds).pack("ids", 64)), plain_pack


def _loaders(ds: Dataset, table: pa.Table, scratch: Scratch) -> Iterator[Race]:
    from torch.utils.data import DataLoader

    from cachepipe.compat.datapipes import IterableWrapper
    from cachepipe.torch import loader

    rows = table.to_pylist()

    def through(rows: Any) -> int:
        return sum(map(len, DataLoader(rows, BATCH, shuffle=True, collate_fn=list)))

    def plain_loader() -> int:
        take = lambda picks: table.take(picks).to_pylist()  # noqa: E731
        return sum(map(len, DataLoader(range(len(table)), BATCH, shuffle=True, collate_fn=take)))

    def datapipe() -> int:
        pipe = IterableWrapper(rows, deepcopy=False).enumerate().flatmap(lambda pair: [pair[1]])
        return sum(map(len, pipe.batch(BATCH).in_batch_shuffle()))

    def torch_datapipe() -> int:
        pipe = IterableWrapper(rows, deepcopy=False).map(lambda row: (0, row))
        return sum(map(len, pipe.map(lambda pair: pair[1]).shuffle(buffer_size=BATCH).batch(BATCH)))

    yield (
        "`loader`",
        lambda: _ids_in(loader(ds, BATCH, shuffle=True)),
        lambda: _batches(table, _shuffled(table)),
    )
    yield "A plain `DataLoader`", partial(through, ds), plain_loader
    yield "Datapipes, beside torch's own", datapipe, torch_datapipe
