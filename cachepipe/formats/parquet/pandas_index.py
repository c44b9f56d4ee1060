"""A pandas index of evenly spaced numbers, which a Parquet file holds only in its metadata."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow.types import arrow_numbers

_KEY = b"pandas"


class NamedRange(NamedTuple):
    name: str
    values: range
    metadata: dict[bytes, bytes]  # the file's, as pandas would write it for a stored index

    def added_to(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        """Return the batch, whose first row is the file's row `start`, with the column last."""
        steps = np.arange(start, start + len(batch), dtype=np.int64)
        column = arrow_numbers(self.values.start + steps * self.values.step)
        return batch.append_column(self.name, column).replace_schema_metadata(self.metadata)


def named_range(schema: pa.Schema, row_count: int) -> NamedRange | None:
    """Return the index if it has a name. One of another length is left over from a larger table."""
    try:
        frame = json.loads((schema.metadata or {})[_KEY])
        [index] = frame["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
        if not isinstance(name, str) or name in schema.names or len(values) != row_count:
            return None
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        frame["columns"].append({"name": name, "field_name": name, **types})
    except (KeyError, TypeError, ValueError):
        return None
    frame["index_columns"] = [name]
    return NamedRange(name, values, {**schema.metadata, _KEY: json.dumps(frame).encode()})
