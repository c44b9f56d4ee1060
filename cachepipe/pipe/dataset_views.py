"""The methods of `Dataset` that give a view of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from cachepipe.errors import whole_number
from cachepipe.keys import Function, generators
from cachepipe.keys.functions import Names
from cachepipe.pipe.dataset_base import DatasetBase, stated_columns
from cachepipe.table import selection
from cachepipe.table.index import Indices, checked
from cachepipe.table.order import epoch
from cachepipe.table.parts import Step
from cachepipe.table.view import View
from cachepipe.tracebacks import note_call, refuse_awaitable


class ViewMethods(DatasetBase):
    def select(self, indices: Indices) -> Self:
        """Return a view of some rows, in the order given.

        Args:
            indices: Row numbers, which may repeat or be negative, a slice, or a boolean mask.

        Example:
            >>> ds = Dataset.from_arrays(n=[10, 20, 30])
            >>> list(ds.select([2, 0]))
            [(30,), (10,)]
        """
        view = self._view
        return type(self)(view.select(checked(indices, len(view))), root=self._root)

    def select_columns(self, *names: str) -> Self:
        """Return a view of some columns, which reads no others. Like `map`, it opens nothing.

        Rows keep their form: dicts stay dicts, and tuples stay tuples.

        Args:
            names: The columns, in the order that they are to have.

        Example:
            >>> ds = Dataset.from_arrays(text=["a"], label=[1], year=[2020])
            >>> list(ds.select_columns("label", "text"))
            [(1, 'a')]
        """
        return self._edited(Step.selecting(selection.column_names("select_columns", names)))

    def drop_columns(self, *names: str) -> Self:
        """Return a view without some columns, which are not read. Like `map`, it opens nothing.

        Args:
            names: The columns to leave out.

        Example:
            >>> ds = Dataset.from_arrays(text=["a"], label=[1], year=[2020])
            >>> list(ds.drop_columns("label"))
            [('a', 2020)]
        """
        dropped = tuple(
            (name, None) for name in sorted(selection.column_names("drop_columns", names, 0))
        )
        return self._edited(Step.renaming(dropped)) if dropped else self

    def rename_columns(self, mapping: Mapping[str, str]) -> Self:
        """Return a view in which some columns have other names. Like `map`, it opens nothing.

        Args:
            mapping: From old names to new ones. Each column keeps its place.

        Example:
            >>> Dataset.from_arrays(body=["a"], label=[1]).rename_columns({"body": "text"}).columns
            ('text', 'label')
        """
        renaming = selection.checked_renaming(mapping)
        return self._edited(Step.renaming(renaming)) if renaming else self

    def _edited(self, step: Step) -> Self:
        if isinstance(self._source, View) and not self._steps:
            return type(self)(self._source.map((step,)), root=self._root)
        opened = None if self._opened is None else self._opened.known_names
        step.names_after(stated_columns(self) or opened)  # A wrong name fails now, if it can.
        return type(self)(self._source, (*self._steps, step), self._root)

    def with_columns(
        self, /, other: DatasetBase | Mapping[str, Any] | None = None, **arrays: Any
    ) -> Self:
        """Return a view with more columns. One that has a column's name takes its place.

        Row `i` gets the values at `i`. Dicts stay dicts, and other rows become tuples.

        Args:
            other: A dataset of the same length, all of whose columns are added, or a dict that
                is taken as `arrays` are.
            arrays: Columns by name: what `from_arrays` takes, or datasets of one column. An array
                with several axes is not copied, so leave it unchanged.

        Example:
            >>> ds = Dataset.from_arrays(text=["rain", "sun"])
            >>> list(ds.with_columns(size=[4, 3]))
            [('rain', 4), ('sun', 3)]
        """
        from cachepipe.table.added_columns import as_column, with_columns

        view, root = self._view, self._root
        if isinstance(other, DatasetBase):
            view, root = with_columns(view, other._view), root or other._root
        elif other is not None and not isinstance(other, Mapping):
            raise TypeError(
                f"with_columns takes a dataset or columns by name, not a {type(other).__name__}. "
                'Write with_columns(score=values), or with_columns({"other": values}). For a Pipe, '
                "call .cache(name) first."
            )
        for name, values in {**(other if isinstance(other, Mapping) else {}), **arrays}.items():
            if isinstance(values, DatasetBase):
                root, values = root or values._root, values._view
            view = with_columns(
                view, as_column(selection.column_name("with_columns", name), values)
            )
        return type(self)(view, root=root)

    def sort(self, by: str | Sequence[str], *, reverse: bool = False) -> Self:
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

    def encode_labels(self, column: str, names: Iterable[Any] | None = None) -> Self:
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

        return type(self)(
            encoded(self._view, selection.column_name("column", column), names), root=self._root
        )

    def split(
        self,
        fractions: Iterable[float],
        *,
        seed: int = 0,
        by: str | None = None,
        stratify: str | None = None,
    ) -> tuple[Self, ...]:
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

    def shuffle(self, seed: int = 0) -> Self:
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
        order = epoch.own_permutation("shuffle", len(self), whole_number("seed", seed))
        return type(self)(self._view.select(order).marked(epoch.DRAWN), root=self._root)

    def filter(self, fn: Callable[[Any], object]) -> Self:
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
    ) -> Self:
        """Return a view that calls `fn` each time a row is read.

        Use it to decode or augment in a loader's workers. To run `fn` only once, write
        `Pipe(dataset).map(fn).cache(name)`.

        Args:
            fn: Takes a row, and returns the row that replaces it.
            batch_size: With this, `fn` takes a list of at most this many rows, whichever are being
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
        return type(self)(self._source, (*self._steps, step), self._root)
