"""The index of the shards in an entry: which rows each source gave, and what types they had."""

import base64
import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from cachepipe.arrow.schema import RowType
from cachepipe.engine.run.bad_items import BadItem
from cachepipe.engine.run.tally import Counts
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo, Staging

_EVIDENCE = "shards.bin"


@dataclass(frozen=True)
class Shard:
    source: str  # from `keys.source_key`
    start: int  # its first row in the entry
    rows: int
    size: int  # about how many bytes the rows take
    type: RowType  # of these rows alone. A dataset may store them under wider types.
    inputs: tuple[EntryId, ...]
    evidence: tuple[bytes, ...]  # from each op that gives any
    reads: dict[str, Any]  # as `Reads.as_sealed_json` gives them
    counts: Counts | None = None  # of its origin and stages. A stored index may lack them
    bad: tuple[BadItem, ...] = ()
    stands_alone: bool = True  # False if rows were left out as they did not fit other shards'
    results: bytes = b""  # the tables of what its functions made of each item
    if_empty: RowType | None = None  # with no rows, the columns that its file states

    @property
    def stop(self) -> int:
        return self.start + self.rows


def type_of_all(widest: RowType, shards: Iterable[Shard]) -> RowType:
    """An empty shard's columns count only if no shard has a row."""
    stated = (shard.if_empty for shard in shards if shard.if_empty and widest.schema is None)
    return next(stated, widest)


def index_name(family: str) -> str:
    """The name holds the family, so one `stat` tells whether an entry is worth reading."""
    return f"shards-{family}.json"


def write_index(staging: Staging, dataset: str, family: str, shards: list[Shard]) -> None:
    schemas: dict[str, int] = {}  # each distinct one, with its number
    reads: dict[str, int] = {}
    listed = [
        {
            "source": shard.source,
            "start": shard.start,
            "rows": shard.rows,
            "size": shard.size,
            "schema": schemas.setdefault(_schema_text(shard.type.schema), len(schemas)),
            "shape": shard.type.shape,
            "unfilled": sorted(shard.type.unfilled),
            "inputs": shard.inputs,
            "evidence": list(map(len, shard.evidence)),
            "reads": reads.setdefault(json.dumps(shard.reads), len(reads)),
            "counts": shard.counts,
            **({"if_empty": [_schema_text(e.schema), e.shape]} if (e := shard.if_empty) else {}),
            **({"bad": shard.bad, "stands_alone": shard.stands_alone} if shard.bad else {}),
        }
        for shard in shards
    ]
    index = {"schemas": list(schemas), "reads": list(map(json.loads, reads)), "shards": listed}
    staging.write(index_name(family), json.dumps(index, separators=(",", ":")).encode())
    if any(shard.evidence for shard in shards):
        with staging.create(_EVIDENCE) as file:
            for shard in shards:
                file.write(b"".join(shard.evidence))
    if any(shard.results for shard in shards):
        from cachepipe.engine.reuse.shelf import write_tables

        write_tables(staging, dataset, ((shard.start, shard.results) for shard in shards))


def write_kept_index(staging: Staging, family: str, shards: list[Shard]) -> None:
    """Write a dataset's index. It is listed in `meta`, since it is no part of the rows.

    So it is never pushed, and its loss does not damage the dataset.
    """
    rows = set(staging.files)
    write_index(staging, staging.name, family, shards)
    staging.meta["index"] = {name: staging.files.pop(name) for name in staging.files.keys() - rows}


def read_index(entry: Entry, family: str) -> list[Shard]:
    """Return an entry's shards, or raise `DamagedEntry`."""
    if listed := entry.meta.get("index"):
        entry = entry._replace(files={name: FileInfo(*info) for name, info in listed.items()})
    if index_name(family) not in entry.files:
        raise DamagedEntry("it has no index of shards")
    index = json.loads(entry.read_checked(index_name(family)))
    evidence = entry.read_checked(_EVIDENCE) if _EVIDENCE in entry.files else b""
    schemas = list(map(_schema_of, index["schemas"]))
    shards, end = [], 0
    for each, results in zip(index["shards"], _results_in(entry), strict=False):
        its_evidence = tuple(evidence[end : (end := end + size)] for size in each["evidence"])
        kind = RowType(schemas[each["schema"]], each["shape"], frozenset(each.get("unfilled", ())))
        inputs = tuple(EntryId(*pair) for pair in each["inputs"])
        source, start, rows, size = (each[name] for name in ("source", "start", "rows", "size"))
        reads = index["reads"][each["reads"]]
        bad = tuple(BadItem(*item) for item in each.get("bad", ()))
        text, shape = each.get("if_empty", ("", None))
        if_empty = RowType(_schema_of(text), shape) if text else None
        rest = each.get("counts"), bad, each.get("stands_alone", True), results, if_empty
        shards.append(Shard(source, start, rows, size, kind, inputs, its_evidence, reads, *rest))
    return shards


def _results_in(entry: Entry) -> Iterator[bytes]:
    """Yield each shard's tables. Without them, the shards still serve whole."""
    for name in (name for name in entry.files if name.startswith("results-")):
        from cachepipe.engine.reuse.shelf import passes_in

        with suppress(DamagedEntry):
            yield from (bytes(tables) for _, tables in passes_in(entry.read_checked(name)))
    yield from itertools.repeat(b"")


def _schema_text(schema: pa.Schema | None) -> str:
    return "" if schema is None else base64.b64encode(schema.serialize()).decode()


def _schema_of(text: str) -> pa.Schema | None:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) if text else None
