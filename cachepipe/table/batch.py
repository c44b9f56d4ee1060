"""Several rows, by column."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.table import ragged


class Batch(dict[str, Any]):
    """Some rows as a dict of columns, which `Dataset.take` and `iter_batches` give.

    A column of numbers, or of arrays of one shape, is a NumPy array. Lists of numbers and arrays
    that differ in length are a `Ragged`. Anything else is a list, as is a column that holds None.

    Example:
        >>> from cachepipe import Dataset
        >>> batch = Dataset.from_arrays(text=["a", "b"], label=[0, 1]).take([0, 1])
        >>> batch["text"], batch["label"].tolist()
        (['a', 'b'], [0, 1])
    """

    __slots__ = ()

    def to_torch(self) -> dict[str, Any]:
        """Return copies that the caller may change: tensors, `Ragged`s of tensors, and lists.

        Example:
            >>> from cachepipe import Dataset
            >>> batch = Dataset.from_arrays(text=["a", "b"], label=[0, 1]).take([0, 1])
            >>> batch.to_torch()
            {'text': ['a', 'b'], 'label': tensor([0, 1])}
        """
        return as_tensors(self, copy=True)


def import_torch() -> ModuleType:
    try:
        import torch
    except ModuleNotFoundError as error:
        error.add_note("Tensors need PyTorch: pip install 'cachepipe[torch]'")
        raise
    return torch


def as_tensors(columns: Mapping[str, Any], *, copy: bool) -> dict[str, Any]:
    """Without `copy`, the tensors take over the arrays that are not views of a dataset."""
    torch = import_torch()

    def tensor(array: Array) -> Any:
        if copy or not array.flags.writeable or not array.dtype.isnative:
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(array)

    def convert(column: Any) -> Any:
        if isinstance(column, ragged.Ragged):
            return ragged.map_arrays(column, tensor)
        if isinstance(column, np.ndarray):
            return tensor(column)
        # A `collate_fn` may have added anything, such as a tensor or a count.
        if isinstance(column, torch.Tensor):
            return column.clone()
        return list(column) if isinstance(column, list) else column

    return {name: convert(column) for name, column in columns.items()}
