"""One column of pandas or Polars."""

from typing import Any

import numpy as np
import pyarrow as pa


def unwrapped(values: Any) -> Any:
    """Return a list or an Arrow column if NumPy or a loop would change the values.

    NumPy makes NaN of a missing value and floats of the integers beside it. A loop gives pandas'
    own marks for missing values, and a Series for each of Polars' lists.
    """
    if getattr(values, "ndim", 1) != 1 or not hasattr(values, "dtype"):
        return values
    if hasattr(
        values, "isna"
    ):  # a Series, Index or array of pandas. A plain float's NaN is a value
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind != "O"
        if not is_plain and (missing := np.asarray(values.isna())).any():
            pairs = zip(values.astype(object), missing.tolist(), strict=True)
            return [None if is_missing else value for value, is_missing in pairs]
    elif hasattr(values, "__arrow_c_stream__") and str(values.dtype) != "Object":  # Polars
        return pa.chunked_array(values)
    return values
