"""The public dataset: where its rows come from, and what is known of them.

Its views are in `dataset_views.py`, and its batches and exports in `dataset_reads.py`.
"""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from cachepipe.arrow import cast
from cachepipe.arrow.declared import declare
from cachepipe.pipe.cached_dataset import CachedDataset, checked_target
from cachepipe.pipe.dataset_base import marks_of
from cachepipe.pipe.dataset_reads import ReadMethods
from cachepipe.pipe.dataset_views import ViewMethods
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import DatasetRows, describe_step
from cachepipe.plan.policy import NotCached, Policy
from cachepipe.table import arrays
from cachepipe.table.view import View


class Dataset(ViewMethods, ReadMethods):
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

    @classmethod
    def from_arrays(cls, /, **columns: Any) -> "Dataset":
        """Return a dataset of columns that are in memory. Its rows are tuples.

        Args:
            columns: Lists, NumPy arrays, CPU tensors, Arrow arrays or Series of one length, by
                name. Arrays and tensors are not copied, so leave them unchanged.

        Example:
            >>> Dataset.from_arrays(text=["rain", "sun"], label=[0, 1])[1]
            ('sun', 1)
        """
        return cls(View.of(arrays.table_of_arrays(columns)))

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
        return Dataset(view.marked(*marks_of(self._cached)), self._steps, self._root)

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
            names = [f"{field.name}: {cast.describe(field.type)}" for field in schema]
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


# The rest of the package uses these functions, so that `Dataset` has only its public methods.


def view_of(dataset: Dataset) -> View:
    """Return the dataset's rows. It is opened, and built if need be."""
    return dataset._view


def chain_from(dataset: Dataset) -> Chain:
    """Return a chain that starts with the dataset's rows, and does not open it yet."""
    return Chain(DatasetRows(dataset._source, dataset._steps), root=dataset._root)


def marked(dataset: Dataset, mark: str) -> Dataset:
    return Dataset(dataset._view.marked(mark), root=dataset._root)


def forget(dataset: Dataset) -> None:
    """Have a cached dataset look up its key again when it is next used."""
    if dataset._cached is not None:
        dataset._cached.forget()
        dataset._opened = dataset._buckets = None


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
    from cachepipe.table.concat import concat_views

    listed = [] if isinstance(datasets, Dataset) else list(datasets)
    if not listed:
        raise ValueError("concat takes a list of one or more datasets, as in concat([a, b]).")
    root = None
    for dataset in listed:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"concat joins datasets, not {type(dataset).__name__}.")
        root = root or dataset._root
    return Dataset(concat_views([dataset._view for dataset in listed]), root=root)
