"""Rows to edit, and a build in an empty cache to compare with."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

MODES = [{"parallel": 1}, {"parallel": True}, {"concurrency": 4}]


def rows_of(count, start=0):
    return [{"id": n, "text": f"row {n}"} for n in range(start, start + count)]


def write_lines(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def facts_of(dataset):
    counts = [(each["rows_in"], each["rows_out"]) for each in dataset.info["stages"]]
    schema = dataset.to_arrow().schema.to_string(show_field_metadata=True)
    return repr(list(dataset)), schema, dataset.info["key"], counts, list(dataset.errors)


def rebuilt(make, calls):
    """Build a dataset, and hold it to a build in an empty cache. Return the calls that it took."""
    calls.taken()
    ours, made = facts_of(make()), calls.taken()
    with mock.patch.dict(os.environ, CACHEPIPE_ROOT=tempfile.mkdtemp(dir=".")):
        assert ours == facts_of(make())
    calls.taken()
    return made
