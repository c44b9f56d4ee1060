"""The methods of `Dataset` that read many rows: batches, whole columns and exports."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cachepipe.arrow.types import Array
from cachepipe.pipe.dataset_base import DatasetBase
from cachepipe.table import selection
from cachepipe.table.batch import Batch
from cachepipe.table.index import Indices, checked
from cachepipe.table.order import epoch as epochs

_IN_BATCHES = "Read it with iter_batches, or some of its rows with take(indices)."


class ReadMethods(DatasetBase):
    def __getitems__(self, indices: Indices) -> list[Any]:
        """Return several rows at once. PyTorch's `DataLoader` calls this for each batch."""
        view = self._view
        return view.rows(checked(indices, len(view)))

    def take(self, indices: Indices) -> Batch:
        """Return some rows as a `Batch`, which is a dict of columns. Treat its arrays as read-only.

        Args:
            indices: Row numbers, which may repeat or be negative, a slice, or a boolean mask.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> ds.take([2, 0])["n"].tolist()
            [30, 10]
        """
        view = self._view
        return view.take(checked(indices, len(view)))

    def iter_batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        remainder: epochs.Remainder | None = None,
        bucket_by: str | None = None,
        max_total: float | None = None,
        weights: str | Iterable[float] | None = None,
        balance: str | None = None,
    ) -> epochs.Batches[Batch]:
        """Return one rank's batches of one epoch, with `state_dict` and `load_state_dict`.

        Args:
            size: The rows in a batch. Those of the last step may have fewer.
            shuffle: Whether the order is random. It is fixed by `seed` and `epoch`.
            seed: Give all ranks the same.
            epoch: Chooses another order under the same seed.
            rank: Which of the `world_size` ranks this is.
            world_size: The number of ranks that share the epoch.
            remainder: What to do if the last rows do not divide among the ranks: "pad" repeats
                some, "drop" leaves some out, and "exact" gives the ranks unequal shares. None
                pads with `shuffle`, and else gives each row once and all ranks as many batches.
            bucket_by: A column of lists, arrays, text or bytes, or of numbers such as durations.
                Each batch then has rows of like length in it: shortest first, or with `shuffle` in
                random order.
            max_total: With `bucket_by`, a limit on a batch's rows times its longest length.
            weights: A number for each row, or the name of a column of them. Each epoch then draws
                `len(self)` rows anew, in random order.
            balance: A column whose values are made equally likely, in place of `weights`.

        Example:
            >>> ds = Dataset.from_arrays(word=["three", "a", "seven", "to"])
            >>> [batch["word"] for batch in ds.iter_batches(2, bucket_by="word")]
            [['a', 'to'], ['three', 'seven']]
        """
        order = epoch_order(
            self, size, shuffle, seed, remainder, bucket_by, max_total, weights, balance
        )
        return replace(order, rank=rank, world_size=world_size).batches(
            epoch, self._view.take_dealt
        )

    def counts(self, column: str) -> dict[Any, int]:
        """Return how many rows have each value of a column, commonest first.

        Args:
            column: A column's name. None and NaN count as values, and lists become tuples.

        Example:
            >>> Dataset.from_arrays(pet=["cat", "dog", "dog"]).counts("pet")
            {'dog': 2, 'cat': 1}
        """
        from cachepipe.table.column_reads import counts

        return counts(self._view, selection.column_name("counts", column))

    def label_names(self, column: str) -> list[Any]:
        """Return the names of a column's labels, in the order of their numbers.

        A column gets them from `encode_labels`, from a folder for each class, or from a
        `ClassLabel` of `datasets`. It keeps them through views, caches and functions that pass it
        on, and loses them if a function changes it.

        Args:
            column: The name of a column of labels.

        Example:
            >>> ds = Dataset.from_arrays(pet=["dog"]).encode_labels("pet", ["cat", "dog"])
            >>> ds.cache("pets").label_names("pet")
            ['cat', 'dog']
        """
        from cachepipe.table.labels import label_names

        return label_names(self._view, selection.column_name("column", column))

    def to_numpy(self, column: str, copy: bool | None = None) -> Array:
        """Return a whole column as a NumPy array. One that is shared with a cache is read-only.

        Args:
            column: The name of a column of numbers, or of arrays of one shape.
            copy: False shares the dataset's memory, or raises a `ValueError` that says why it
                cannot. True copies. None shares if it can.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> ds.to_numpy("n").tolist()
            [10, 20, 30]
        """
        from cachepipe.table import tensors

        self._view.refuse_if_streamed("to_numpy()", _IN_BATCHES)
        return tensors.to_numpy(self._view, column, copy)

    def to_torch(self, column: str, dtype: Any = None, copy: bool | None = None) -> Any:
        """Return a whole column as a tensor. Writing to it never changes the cache.

        Args:
            column: The name of a column of numbers, or of arrays of one shape.
            dtype: A `torch.dtype`. By default it is the stored one.
            copy: As for `to_numpy`.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> ds.to_torch("n")
            tensor([10, 20, 30])
        """
        from cachepipe.table import tensors

        self._view.refuse_if_streamed("to_torch()", _IN_BATCHES)
        return tensors.to_torch(self._view, column, dtype, copy)

    def to_arrow(self) -> pa.Table:
        """Return all rows as a table, which shares the memory of a whole or sliced dataset.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> ds.to_arrow().to_pydict()
            {'n': [10, 20, 30]}
        """
        self._view.refuse_if_streamed("to_arrow()", _IN_BATCHES)
        return self._view.to_arrow()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Give the rows batch by batch to DuckDB, Polars, pyarrow or any other reader of Arrow."""
        from cachepipe.exchange.batches import reader_of

        return reader_of(self._view).__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """Return a copy of all rows as a `pandas.DataFrame`. Nested values are as in the rows.

        Example:
            >>> Dataset.from_arrays(n=[10, 20, 30]).to_pandas()["n"].tolist()
            [10, 20, 30]
        """
        from cachepipe.exchange.frames import to_pandas

        return to_pandas(self._view)

    def to_datasets(self) -> Any:
        """Return the rows as a Hugging Face `datasets.Dataset`, with their labels and images.

        It maps a cached dataset's own files. Rows that a function makes, or that are streamed or
        in memory, are first written to the cache of `datasets`.

        Example:
            >>> Dataset.from_arrays(n=[10, 20, 30]).to_datasets()[1]
            {'n': 20}
        """
        from cachepipe.exchange.hugging_face import to_datasets

        return to_datasets(self._view)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the rows to a file or a folder, from which `load` gives them back.

        A file is whole or absent. A column that the format cannot hold exactly is an error.

        Args:
            path: A path or an fsspec URL. It ends in `.parquet`, or in `.jsonl` with or without
                `.gz`, `.zst`, `.bz2` or `.xz`. With no ending it is a folder, which gets numbered
                Parquet files in the Hub's layout, in place of those that were written there before.

        Example:
            >>> from cachepipe import Pipe, load
            >>> Pipe([{"n": 1}]).cache("example/one").write("one.jsonl.gz")
            >>> list(load("./one.jsonl.gz"))
            [{'n': 1}]
        """
        from cachepipe.exchange.files import write

        write(self._view, path)


def epoch_order(
    dataset: DatasetBase,
    size: int,
    shuffle: bool,
    seed: int,
    remainder: epochs.Remainder | None,
    bucket_by: str | None,
    max_total: float | None,
    weights: str | Iterable[float] | None,
    balance: str | None,
) -> epochs.EpochOrder:
    """Return the order of the dataset's epochs, as one rank alone would have it."""
    from cachepipe.table.order.buckets import Buckets
    from cachepipe.table.order.choice import bucketed, chosen_weights

    view = dataset._view
    drawn = chosen_weights(view, weights, balance)
    facts = (len(view), size, shuffle or drawn is not None, seed, 0, 1, remainder)
    order = epochs.EpochOrder(*facts, is_drawn=epochs.DRAWN in view.marks, weights=drawn)
    if bucket_by is None:
        if max_total is not None:
            raise ValueError("max_total needs bucket_by, to say which column has the lengths.")
        if view.streamed:
            from cachepipe.streaming.order import StreamOrder
            from cachepipe.streaming.windows import Segments

            segments = Segments(*view.by_file())
            return StreamOrder(*facts, is_drawn=order.is_drawn, segments=segments)
        return order
    view.refuse_if_streamed("bucket_by", "Leave it out, or pack the rows when they are built.")
    # The lengths are kept for later epochs, as after `map` they cost a pass over the rows.
    buckets = dataset._buckets
    if buckets is None or buckets.column != bucket_by:
        buckets = dataset._buckets = Buckets(
            dataset._view, selection.column_name("bucket_by", bucket_by)
        )
    return bucketed(order, buckets, max_total)
