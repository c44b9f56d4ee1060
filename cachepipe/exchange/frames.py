"""A view as a pandas data frame."""

from typing import Any

import pyarrow as pa

from cachepipe.arrow.decode import python_values
from cachepipe.exchange.batches import with_all_types
from cachepipe.exchange.libraries import imported
from cachepipe.table.view import View


def to_pandas(view: View) -> Any:
    pandas = imported("pandas", "to_pandas()")
    table = with_all_types(view, lambda batches: pa.Table.from_batches(batches, batches.schema))
    pairs = zip(table.column_names, table.columns, strict=True)
    own = {
        name: series for name, column in pairs if (series := _series(pandas, column)) is not None
    }
    # `drop_columns` makes a table for each column that it drops.
    others = table.select([at for at, name in enumerate(table.column_names) if name not in own])
    frame = others.replace_schema_metadata(None).to_pandas()
    if not own:
        return frame
    return pandas.concat([frame, pandas.DataFrame(own)], axis=1)[table.column_names]


def _series(pandas: Any, column: pa.ChunkedArray) -> Any:
    """Arrow's own conversion would make floats of integers beside a None, at any depth.

    Return None for a column that Arrow can convert together with the others.
    """
    kind = column.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        values = [value for chunk in column.chunks for value in python_values(chunk)]
        return pandas.Series(values, dtype=object)
    if pa.types.is_integer(kind) and column.null_count:
        dtype = pandas.api.types.pandas_dtype(str(kind).replace("u", "U").replace("i", "I"))
        return dtype.__from_arrow__(column)
    return None
