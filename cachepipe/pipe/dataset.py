"""The public dataset: rows that are opened on first use, and views of them."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cachepipe.arrow.cast import describe
from cachepipe.arrow.declared import declare
from cachepipe.arrow.types import Array
from cachepipe.errors import whole_number
from cachepipe.keys import Function, generators
from cachepipe.keys.functions import Names
from cachepipe.pipe.cached_dataset import CachedDataset, checked_target
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import DatasetRows, describe_step
from cachepipe.plan.policy import NotCached, Policy
from cachepipe.table import tensors
from cachepipe.table.batch import Batch
from cachepipe.table.concat import concat_views
from cachepipe.table.index import Indices, checked
from cachepipe.table.order.buckets import Buckets
from cachepipe.table.order.epoch import DRAWN, Batches, EpochOrder, Remainder, own_permutation
from cachepipe.table.parts import Step
from cachepipe.table.selection import checked_renaming, column_name, column_names
from cachepipe.table.tables import table_of_arrays
from cachepipe.table.view import View
from cachepipe.tracebacks import note_call, refuse_awaitable

_IN_BATCHES = "Read it with iter_batches, or some of its rows with take(indices)."


class Dataset:
    """Immutable rows, with `len`, indexing, slicing and iteration.

    Get one from `Pipe.cache`, `load`, `from_arrays`, `from_cache` or `cachepipe.datasets`, and not
    by calling this class. A cached dataset is built or memory-mapped on first use, and pickles
    without its rows. A slice, and the result of `select`, `map` and their like, is a view: a
    dataset that copies no rows.

    Example:
        >>> ds = Dataset.from_arrays(n=[10, 20, 30])
        >>> len(ds), ds[-1], list(ds[:2])
        (3, (30,), [(10,), (20,)])
    """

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

    @classmethod
    def from_arrays(cls, /, **columns: Any) -> "Dataset":
        """Return a dataset of columns that are in memory. Its rows are tuples.

        Args:
            columns: Lists, NumPy arrays, CPU tensors or Arrow arrays of one length, by name. Arrays
                and tensors are not copied, so leave them unchanged.

        Example:
            >>> Dataset.from_arrays(text=["rain", "sun"], label=[0, 1])[1]
            ('sun', 1)
        """
        return cls(View.of(table_of_arrays(columns)))

    @classmethod
    def from_cache(
        cls, name: str, *, key: str | None = None, root: str | os.PathLike[str] | None = None
    ) -> "Dataset":
        """Return a build that `cachepipe ls` shows under `name`, or that the remote has.

        It needs none of the code that built it, and builds nothing. The build is chosen once, and
        workers inherit the choice.

        Args:
            name: The name that was given to `.cache`, or "NAME@KEY", which stands for `key=`.
            key: A build's key, or its first digits. Without it, the remote's pointer for the name
                chooses, which `cachepipe push` writes. With no pointer, there must be just one
                local build.
            root: The cache's folder, if it is not the default one.

        Example:
            >>> len(Dataset.from_arrays(n=[1, 2]).cache("example/numbers"))
            2
            >>> list(Dataset.from_cache("example/numbers"))
            [(1,), (2,)]
        """
        from cachepipe.pipe.stored import chosen_build

        return cls(chosen_build(name, key, root))

    def stream(self, max_size: int | str, *, window: int = 8) -> "Dataset":
        """Return the same rows, read from the copy at `CACHEPIPE_REMOTE` file by file.

        Files are fetched ahead, checked, and dropped when they are spent and their room is needed.
        This call reads only the dataset's record, and builds nothing.

        Args:
            max_size: Bytes, or text such as "200GB". It caps what all processes on this root hold
                of the dataset, and must have room for two windows for each rank.
            window: With `shuffle=True` the files are permuted, and rows are shuffled within each
                run of this many files.

        Example:
            >>> _ = len(Dataset.from_arrays(n=[1, 2]).cache("example/streamed"))
            >>> list(Dataset.from_cache("example/streamed").stream("1GB"))
            [(1,), (2,)]
        """
        if self._cached is None:
            raise TypeError(
                "This dataset is streamed already."
                if self._view.streamed
                else "stream reads a cached dataset's files, and this is a view or arrays. Stream "
                "first, as in Dataset.from_cache(name).stream(max_size), and then slice or concat."
            )
        from cachepipe.pipe.streaming import open_stream

        view = open_stream(self._cached, max_size, window)
        return Dataset(view.marked(*_marks_of(self._cached)), self._steps, self._root)

    @property
    def _view(self) -> View:
        # Not a cached_property, which in Python 3.11 has one lock for all datasets' builds.
        if self._opened is None:
            for step in self._steps:
                step.function.note_first_use()
            source = self._source
            view = source if isinstance(source, View) else source.open().marked(*_marks_of(source))
            self._opened = view.map(self._steps) if self._steps else view
        return self._opened

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._source, self._steps, self._root)

    def __cachepipe_key__(self) -> object:
        """What identifies this dataset, such as a vocabulary, to a function that captures it."""
        source = self._source
        rows = source.identity() if isinstance(source, View) else source.captured_key()
        return (rows, [step.identity() for step in self._steps])

    def __repr__(self) -> str:
        """Show the size, the columns and the stages, as far as they are known without any work."""
        cached, view = self._cached, self._opened
        if view is None and isinstance(self._source, View):
            view = self._source.map(self._steps)
        names: Sequence[str] | None = None
        schema = None
        if view is not None:
            names, schema = view.known_names, view.known_schema
        elif cached and not self._steps:
            names, schema = cached.columns, cached.target.declared.schema
        if schema is not None:
            names = [f"{field.name}: {describe(field.type)}" for field in schema]
        size = "not opened yet" if view is None else f"{len(view):,} row{'s' * (len(view) != 1)}"
        stages = [cached.chain.describe(), "cache"] if cached and cached.chain else []
        if view is not None and (table := view.streamed):
            stages.append(f"stream({table.name!r}, window={table.window})")
        stages += map(describe_step, self._steps)
        facts = filter(None, [size, ", ".join(names or ()), " | ".join(stages)])
        return f"<Dataset{f' {cached.name!r}' if cached else ''}: {'; '.join(facts)}>"

    def _repr_html_(self) -> str:
        """Show the first rows in a notebook. This builds nothing, and chooses no build."""
        from cachepipe.table import notebook

        source = self._source
        try:
            view = source if isinstance(source, View) else source.rows(Policy("look"))
        except NotCached:
            return notebook.not_built(repr(self))
        return notebook.first_rows(view.map(self._steps), getattr(source, "name", None))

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

    @property
    def info(self) -> dict[str, Any]:
        """What the build's record says, as a dict that JSON can hold. A cold dataset is built.

        It has `name`, `key`, `rows`, `size` in bytes, `created` in UTC, `sources` (each with `name`
        and `digest`), `parents` (each with `name` and `key`), the number of `errors`, and `stages`,
        each with `name`, `rows_in`, `rows_out` and `seconds`. It is the same on every hit and on
        every machine that fetches the build. A view has no name or key, and its `parents` are the
        builds that it reads.

        Example:
            >>> from cachepipe import Pipe
            >>> odd = Pipe(range(10)).filter(lambda n: n % 2).cache("example/odd")
            >>> [(each["rows_in"], each["rows_out"]) for each in odd.info["stages"]]
            [(10, 10), (10, 5)]
        """
        from cachepipe.pipe import info

        if self._cached and not self._steps and (build := info.unfetched_build(self._cached)):
            return info.info_of_build(build)
        return info.info_of_view(self._view)

    @property
    def errors(self) -> "Dataset":
        """The items that `max_errors` left out of the build. A cold dataset is built.

        Its rows are dicts of `stage`, `where`, `error` (the name of the exception's type) and
        `message`. A view has the errors of the builds that it reads.

        Example:
            >>> from cachepipe import Pipe
            >>> ds = Pipe(["1", "x", "3"]).map(int).cache("example/ints", max_errors=1)
            >>> list(ds), ds.errors[0]["where"], ds.errors[0]["error"]
            ([1, 3], 'item 1', 'ValueError')
        """
        from cachepipe.pipe.errors_table import errors_of

        return Dataset(errors_of(self._source), root=self._root)

    def is_warm(self) -> bool:
        """Return whether the rows can be read with no build. This builds and fetches nothing.

        Example:
            >>> ds = Dataset.from_arrays(n=[1]).cache("one")
            >>> ds.is_warm(), len(ds), ds.is_warm()
            (False, 1, True)
        """
        return self._cached is None or self._cached.is_warm()

    def explain(self) -> str:
        """Return text that says whether the dataset is warm and, if it is cold, why.

        For a cold dataset it names what differs from the nearest build of that name: a source, a
        stage, a function's code, a captured variable, a file that a function read, or a library.
        It then says how the dataset would be built. This builds, fetches and writes nothing.

        Example:
            >>> from cachepipe import Pipe
            >>> print(Pipe([1, 2]).map(str).cache("never/built").explain())  # doctest: +ELLIPSIS
            never/built is cold. ...
        """
        if self._cached is None:
            if table := self._view.streamed:
                return f"These rows are streamed from the build {table.key} of {table.name}."
            return f"This is a view of {len(self):,} rows that are at hand. It needs no build."
        from cachepipe.pipe.explain import explain

        return explain(self._cached)

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._view)

    def __getitem__(self, index: int | slice | str) -> Any:
        """Return a row, a view of a slice of the rows, or a whole column as a `Batch` holds it."""
        if type(index) is not int:
            if isinstance(index, slice):
                return self.select(index)
            if isinstance(index, str):
                from cachepipe.table.column_reads import whole_column

                return whole_column(self._view, str(index))
            try:
                index = operator.index(index)
            except TypeError:
                raise TypeError(
                    "A dataset is indexed by an integer, a slice or a column's name, not by "
                    f"{type(index).__name__}. Use select(indices) for several rows, and "
                    "select_columns(*names) for several columns."
                ) from None
        return (self._view if self._opened is None else self._opened).row(index)

    def __getitems__(self, indices: Indices) -> list[Any]:
        """Return several rows at once. PyTorch's `DataLoader` calls this for each batch."""
        view = self._view
        return view.rows(checked(indices, len(view)))

    def select(self, indices: Indices) -> "Dataset":
        """Return a view of some rows, in the order given.

        Args:
            indices: Row numbers, which may repeat or be negative, a slice, or a boolean mask.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> list(ds.select([2, 0]))
            [(30,), (10,)]
        """
        view = self._view
        return Dataset(view.select(checked(indices, len(view))), root=self._root)

    def select_columns(self, *names: str) -> "Dataset":
        """Return a view of some columns, which reads no others. Like `map`, it opens nothing.

        Rows keep their form: dicts stay dicts, and tuples stay tuples.

        Args:
            names: The columns, in the order that they are to have.

        Example:
            >>> ds = Dataset.from_arrays(text=["a"], label=[1], year=[2020])
            >>> list(ds.select_columns("label", "text"))
            [(1, 'a')]
        """
        return self._edited(Step.selecting(column_names("select_columns", names)))

    def drop_columns(self, *names: str) -> "Dataset":
        """Return a view without some columns, which are not read. Like `map`, it opens nothing.

        Args:
            names: The columns to leave out.

        Example:
            >>> ds = Dataset.from_arrays(text=["a"], label=[1], year=[2020])
            >>> list(ds.drop_columns("label"))
            [('a', 2020)]
        """
        dropped = tuple((name, None) for name in sorted(column_names("drop_columns", names, 0)))
        return self._edited(Step.renaming(dropped)) if dropped else self

    def rename_columns(self, mapping: Mapping[str, str]) -> "Dataset":
        """Return a view in which some columns have other names. Like `map`, it opens nothing.

        Args:
            mapping: From old names to new ones. Each column keeps its place.

        Example:
            >>> Dataset.from_arrays(body=["a"], label=[1]).rename_columns({"body": "text"}).columns
            ('text', 'label')
        """
        renaming = checked_renaming(mapping)
        return self._edited(Step.renaming(renaming)) if renaming else self

    def _edited(self, step: Step) -> "Dataset":
        if isinstance(self._source, View) and not self._steps:
            return Dataset(self._source.map((step,)), root=self._root)
        opened = None if self._opened is None else self._opened.known_names
        step.names_after(stated_columns(self) or opened)  # A wrong name fails now, if it can.
        return Dataset(self._source, (*self._steps, step), self._root)

    def with_columns(
        self, /, other: "Dataset | Mapping[str, Any] | None" = None, **arrays: Any
    ) -> "Dataset":
        """Return a view with more columns. One that has a column's name takes its place.

        Row `i` gets the values at `i`. Dicts stay dicts, and other rows become tuples.

        Args:
            other: A dataset of the same length, all of whose columns are added, or a dict that
                is taken as `arrays` are.
            arrays: Columns by name: what `from_arrays` takes, or datasets of one column.

        Example:
            >>> ds = Dataset.from_arrays(text=["rain", "sun"])
            >>> list(ds.with_columns(size=[4, 3]))
            [('rain', 4), ('sun', 3)]
        """
        from cachepipe.table.added_columns import as_column, with_columns

        view, root = self._view, self._root
        if isinstance(other, Dataset):
            view, root = with_columns(view, other._view), root or other._root
        elif other is not None and not isinstance(other, Mapping):
            raise TypeError(
                f"with_columns takes a dataset or columns by name, not a {type(other).__name__}. "
                'Write with_columns(score=values), or with_columns({"other": values}). For a Pipe, '
                "call .cache(name) first."
            )
        for name, values in {**(other if isinstance(other, Mapping) else {}), **arrays}.items():
            if isinstance(values, Dataset):
                root, values = root or values._root, values._view
            view = with_columns(view, as_column(column_name("with_columns", name), values))
        return Dataset(view, root=root)

    def sort(self, by: str | Sequence[str], *, reverse: bool = False) -> "Dataset":
        """Return a view of the rows in the order of a column. It reads that column now.

        Equal rows keep their order. NaN and then None come last, also in reverse.

        Args:
            by: The name of a column of numbers, text, bytes or times. With several names, each
                later column decides among rows that are equal so far.
            reverse: Whether the largest come first.

        Example:
            >>> list(Dataset.from_arrays(n=[20, None, 30]).sort("n", reverse=True))
            [(30,), (20,), (None,)]
        """
        from cachepipe.table.order.sorting import sorted_positions

        self._view.refuse_if_streamed("sort()", "Sort it before it is cached and pushed.")
        return self.select(sorted_positions(self._view, by, reverse))

    def counts(self, column: str) -> dict[Any, int]:
        """Return how many rows have each value of a column, commonest first.

        Args:
            column: A column's name. None and NaN count as values, and lists become tuples.

        Example:
            >>> Dataset.from_arrays(pet=["cat", "dog", "dog"]).counts("pet")
            {'dog': 2, 'cat': 1}
        """
        from cachepipe.table.column_reads import counts

        return counts(self._view, column_name("counts", column))

    def encode_labels(self, column: str, names: Iterable[Any] | None = None) -> "Dataset":
        """Return a view that has numbers in place of a column's values. None stays None.

        It reads the column once now. The names stay with the column: see `label_names`.

        Args:
            column: The name of a column of text, numbers or booleans.
            names: The values, in the order of their numbers. By default they are this dataset's
                own, sorted. So to number a test split, give it the training split's.

        Example:
            >>> ds = Dataset.from_arrays(pet=["dog", "cat", "dog"]).encode_labels("pet")
            >>> list(ds), ds.label_names("pet")
            ([(1,), (0,), (1,)], ['cat', 'dog'])
        """
        from cachepipe.table.labels import encoded

        return Dataset(encoded(self._view, column_name("column", column), names), root=self._root)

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

        return label_names(self._view, column_name("column", column))

    def split(
        self,
        fractions: Iterable[float],
        *,
        seed: int = 0,
        by: str | None = None,
        stratify: str | None = None,
    ) -> tuple["Dataset", ...]:
        """Return views that share no row and together have all, each in the dataset's order.

        Args:
            fractions: Each view's share of the rows. They add up to 1. A view that would be
                empty is an error, unless its share is 0.
            seed: Chooses the rows. The choice is the same on every machine.
            by: A column's name. A row's side then depends only on its value there and the seed,
                so equal values stay together, and rows keep their side when data is added. The
                shares are then those of the distinct values, and hold only on average.
            stratify: A column's name. The rows of each value there are shared in `fractions`, to
                within a row. With `by`, groups stay whole and are placed so that the shares are
                near, which may move them when data is added.

        Example:
            >>> train, test = Dataset.from_arrays(n=range(10)).split([0.8, 0.2])
            >>> len(train), len(test)
            (8, 2)
        """
        from cachepipe.table.order.splitting import split_rows

        return tuple(map(self.select, split_rows(self._view, fractions, seed, by, stratify)))

    def shuffle(self, seed: int = 0) -> "Dataset":
        """Return a view of the rows in a random order.

        The order depends only on `seed` and the number of rows. For a new order in each epoch, give
        `shuffle=True` to `iter_batches` or `loader` instead.

        Args:
            seed: Chooses the order.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> sorted(ds.shuffle(seed=7)) == list(ds)
            True
        """
        self._view.refuse_if_streamed("shuffle()", "Give shuffle=True to iter_batches or loader.")
        order = own_permutation("shuffle", len(self), whole_number("seed", seed))
        return Dataset(self._view.select(order).marked(DRAWN), root=self._root)

    def filter(self, fn: Callable[[Any], object]) -> "Dataset":
        """Return a view of the rows for which `fn` is true.

        It calls `fn` on every row now, and stores nothing. To filter only once, write
        `Pipe(dataset).filter(fn).cache(name)`.

        Args:
            fn: Takes a row, and says whether to keep it.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> list(ds.filter(lambda row: row[0] > 15))
            [(20,), (30,)]
        """
        mask = []
        for position, row in enumerate(self._view.seeded()):
            try:
                if type(verdict := fn(row)) is not bool:
                    refuse_awaitable(verdict, fn)
                mask.append(bool(verdict))
            except Exception as error:
                note_call(error, fn, self._view.where(position))
                raise
        return self.select(np.array(mask, bool))

    def map(
        self,
        fn: Callable[..., Any],
        *,
        batch_size: int | None = None,
        key: object = None,
        ignore: Names = (),
        rng: bool | Literal["global"] = False,
    ) -> "Dataset":
        """Return a view that calls `fn` each time a row is read.

        Use it to decode or augment in a loader's workers. To run `fn` only once, write
        `Pipe(dataset).map(fn).cache(name)`.

        Args:
            fn: Takes a row, and returns the row that replaces it.
            batch_size: With this, `fn` takes a list of up to so many rows, whichever are being
                read, and returns as many. So its result for a row must not depend on the others in
                the list.
            key: As for `Pipe.map`. It matters only to a later `cache`.
            ignore: Likewise.
            rng: With True, `fn` takes a row and a NumPy generator. That is fixed by a loader's
                seed, the epoch and the row's position in it, so it is the same under any ranks and
                workers, and after a resume. `cache` uses seed 0, and other reads draw afresh. With
                "global", `fn` takes only the row, and the global generators of Python, NumPy and
                torch are seeded so for the call.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> ds.map(lambda row: row[0] + 1)[0]
            11
        """
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        if rng is not True and rng is not False and rng != "global":
            raise TypeError(f'rng must be True, False or "global", not {rng!r}.')
        if rng and size:
            raise ValueError(
                "rng gives each row its own random numbers, so it takes no batch_size. "
                "Draw in one map, and work on batches in another."
            )
        function = Function(fn, key, ignore)
        if rng == "global":
            function.ignore += (generators.ALL,)
        step = Step(function, size, rng=rng)
        return Dataset(self._source, (*self._steps, step), self._root)

    def cache(
        self,
        name: str,
        *,
        columns: Sequence[str] | None = None,
        schema: pa.Schema | Mapping[str, pa.DataType] | None = None,
        json: Sequence[str] = (),
        root: str | os.PathLike[str] | None = None,
        max_errors: int | float = 0,
    ) -> "Dataset":
        """Return these rows as a dataset that is stored on first use.

        Its key covers the dataset that this one is a view of, the rows chosen and each function.

        Args:
            name: A label for people and for `cachepipe ls`.
            columns: As for `Pipe.cache`.
            schema: As for `Pipe.cache`.
            json: As for `Pipe.cache`.
            root: The cache's folder. By default it is this dataset's.
            max_errors: As for `Pipe.cache`.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> list(ds[1:].cache("tail"))
            [(20,), (30,)]
        """
        target = checked_target(name, declare(columns, schema, json), max_errors)
        return Dataset(CachedDataset(target, chain_from(self), root))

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
        remainder: Remainder | None = None,
        bucket_by: str | None = None,
        max_total: float | None = None,
        weights: str | Iterable[float] | None = None,
        balance: str | None = None,
    ) -> Batches[Batch]:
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


def _marks_of(cached: CachedDataset) -> Iterator[str]:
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


# The rest of the package uses these functions, so that `Dataset` has only its public methods.


def view_of(dataset: Dataset) -> View:
    """Return the dataset's rows. It is opened, and built if need be."""
    return dataset._view


def chain_from(dataset: Dataset) -> Chain:
    """Return a chain that starts with the dataset's rows, and does not open it yet."""
    return Chain(DatasetRows(dataset._source, dataset._steps), root=dataset._root)


def stated_columns(dataset: Dataset) -> tuple[str, ...] | None:
    """Return the columns' names, if they are known without opening the dataset."""
    names = None if dataset._cached is None else dataset._cached.columns
    for step in dataset._steps:
        names = step.names_after(names)
    return names


def marked(dataset: Dataset, mark: str) -> Dataset:
    return Dataset(dataset._view.marked(mark), root=dataset._root)


def forget(dataset: Dataset) -> None:
    """Have a cached dataset look up its key again when it is next used."""
    if dataset._cached is not None:
        dataset._cached.forget()
        dataset._opened = dataset._buckets = None


def epoch_order(
    dataset: Dataset,
    size: int,
    shuffle: bool,
    seed: int,
    remainder: Remainder | None,
    bucket_by: str | None,
    max_total: float | None,
    weights: str | Iterable[float] | None,
    balance: str | None,
) -> EpochOrder:
    """Return the order of the dataset's epochs, as one rank alone would have it."""
    from cachepipe.table.order.choice import bucketed, chosen_weights

    view = dataset._view
    drawn = chosen_weights(view, weights, balance)
    facts = (len(view), size, shuffle or drawn is not None, seed, 0, 1, remainder)
    order = EpochOrder(*facts, is_drawn=DRAWN in view.marks, weights=drawn)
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
        buckets = dataset._buckets = Buckets(dataset._view, column_name("bucket_by", bucket_by))
    return bucketed(order, buckets, max_total)


def cached_of(dataset: Dataset) -> CachedDataset | None:
    """Return the cached dataset whose rows `dataset` reads, or None for a view or arrays."""
    return dataset._cached


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Return a view of the datasets' rows, one after another. Each keeps its `map`.

    Rows have the shape and the order of columns of the first dataset that has no `map`. A `map`
    that gives another shape is an error when it is read.

    Args:
        datasets: One or more datasets that have the same columns.

    Example:
        >>> ds = Dataset.from_arrays(n=[10, 20, 30])
        >>> list(concat([ds[2:], ds[:1]]))
        [(30,), (10,)]
    """
    listed = [] if isinstance(datasets, Dataset) else list(datasets)
    if not listed:
        raise ValueError("concat takes a list of one or more datasets, as in concat([a, b]).")
    root = None
    for dataset in listed:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"concat joins datasets, not {type(dataset).__name__}.")
        root = root or dataset._root
    return Dataset(concat_views([dataset._view for dataset in listed]), root=root)
