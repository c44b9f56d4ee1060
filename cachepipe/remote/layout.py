"""What a dataset's record says of its files, so that a row can be found without fetching any."""

import base64
from typing import NamedTuple

import pyarrow as pa

from cachepipe.store import DamagedEntry, Entry, FileInfo


class Layout(NamedTuple):
    names: list[str]  # of the files, in row order
    files: list[FileInfo]
    rows: list[int]
    schema: pa.Schema | None  # None in a record that was pushed without it


def schema_text(schema: pa.Schema) -> str:
    """Return a schema as a record holds it: its Arrow IPC message, in Base64."""
    return base64.b64encode(schema.serialize()).decode()


def with_layout(dataset: Entry) -> Entry:
    """Return a local dataset's entry, with whatever streaming needs that its record lacks."""
    meta, paths = dict(dataset.meta), [dataset.folder / name for name in dataset.meta["parts"]]
    try:
        with pa.memory_map(str(paths[0])) as first:
            meta["schema"] = schema_text(pa.ipc.open_file(first).schema)
        if "part_rows" not in meta:
            meta["part_rows"] = [_rows_in(str(path)) for path in paths]
    except (OSError, pa.ArrowException):
        return dataset  # The checksums report the damage.
    return dataset._replace(meta=meta)


def _rows_in(path: str) -> int:
    with pa.memory_map(path) as file:
        return len(pa.ipc.open_file(file).read_all())


def layout_of(dataset: Entry) -> Layout | None:
    """Return None if the record does not count each file's rows."""
    meta = dataset.meta
    try:
        names, total = meta["parts"], meta["rows"]
        rows = meta.get("part_rows", [total] if len(names) == 1 else None)
        if rows is None:
            return None
        are_counts = all(type(count) is int and count >= 0 for count in rows)
        if not (names and len(rows) == len(names) and are_counts and sum(rows) == total < 2**62):
            raise ValueError("its files' rows do not add up")
        if meta["shape"] not in ("tuple", "list", "dict", "value"):
            raise ValueError("its rows have no known shape")
        schema = None
        if "schema" in meta:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(meta["schema"])))
        return Layout(names, [dataset.files[name] for name in names], rows, schema)
    except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
        raise DamagedEntry(f"its record cannot be used: {error}") from error
