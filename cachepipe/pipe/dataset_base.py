"""What all methods of `Dataset` share: rows that are opened on first use."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.table.parts import Step
from cachepipe.table.view import View

if TYPE_CHECKING:
    from cachepipe.table.order.buckets import Buckets


class DatasetBase:
    def __init__(
        self, source: CachedDataset | View, steps: tuple[Step, ...] = (), root: Path | None = None
    ) -> None:
        if not isinstance(source, View) and not isinstance(source, CachedDataset):
            raise TypeError(
                "Make a Dataset with Pipe(...).cache(name) or Dataset.from_arrays(...)."
            )
        self._source, self._steps = source, steps
        self._opened = source if isinstance(source, View) and not steps else None
        self._cached = None if isinstance(source, View) else source
        self._root = root if self._cached is None else self._cached.root
        self._buckets: Buckets | None = None

    @property
    def _view(self) -> View:
        # Not a cached_property, which in Python 3.11 has one lock for all datasets' builds.
        if self._opened is None:
            for step in self._steps:
                step.function.note_first_use()
            source = self._source
            view = source if isinstance(source, View) else source.open().marked(*marks_of(source))
            self._opened = view.map(self._steps) if self._steps else view
        return self._opened

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._view)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns' names.

        Example:
            >>> Dataset.from_arrays(text=["a"], label=[1]).columns
            ('text', 'label')
        """
        return stated_columns(self) or self._view.names

    @property
    def schema(self) -> pa.Schema:
        """The columns' names and types. After `map`, they are inferred from the first rows.

        Example:
            >>> Dataset.from_arrays(text=["a"], label=[1]).schema
            text: string
            label: int64
        """
        return self._view.schema


def stated_columns(dataset: DatasetBase) -> tuple[str, ...] | None:
    """Return the columns' names, if they are known without opening the dataset."""
    names = None if dataset._cached is None else dataset._cached.columns
    for step in dataset._steps:
        names = step.names_after(names)
    return names


def marks_of(cached: CachedDataset) -> Iterator[str]:
    """Yield the marks of the views that a cached dataset is made from, at any remove."""
    pending, seen = [cached], {cached}
    for dataset in pending:
        for chain in dataset.chain.chains() if dataset.chain else ():
            parent = getattr(chain.origin, "parent", None)
            if isinstance(parent, View):
                yield from parent.marks
            elif isinstance(parent, CachedDataset) and parent not in seen:
                seen.add(parent)
                pending.append(parent)
