"""What a dataset's record says of its files, so that a row can be found without fetching any."""

import base64
from typing import NamedTuple

import pyarrow as pa

from cachepipe.store import DamagedEntry, Entry, FileInfo, older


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
    try:
        with pa.memory_map(str(dataset.folder / dataset.meta["parts"][0])) as first:
            schema = schema_text(pa.ipc.open_file(first).schema)
        return older.with_rows_counted(dataset._replace(meta=dataset.meta | {"schema": schema}))
    except (OSError, pa.ArrowException):
        return dataset  # The checksums report the damage.


def layout_of(dataset: Entry) -> Layout | None:
    """Return None if the record does not count each file's rows."""
    meta = dataset.meta
    try:
        names, total = meta["parts"], meta["rows"]
        if (rows := older.rows_in_files(dataset)) is None:
            return None
        are_counts = {*map(type, rows)} == {int} and min(rows) >= 0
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
