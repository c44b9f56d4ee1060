"""Datasets and their views, as lists."""

from contextvars import ContextVar
from dataclasses import replace

from tests.model.oracle.values import Refused, Typing, Unspecified, columns_of, store

# What the oracle is told: the files that were written, and the positions that a seed chooses.
facts = ContextVar("facts")


class Dataset:
    def __init__(self, rows, typing):
        self.rows, self.typing = rows, typing

    def __len__(self):
        return len(self.rows)

    def __iter__(self):
        return iter(self.rows)

    def __getitem__(self, part):
        return Dataset(self.rows[part], self.typing) if isinstance(part, slice) else self.rows[part]

    def select(self, indices):
        indices = list(indices)
        if indices and isinstance(indices[0], bool):
            indices = [index for index, is_marked in enumerate(indices) if is_marked]
        return Dataset([self.rows[index] for index in indices], self.typing)

    def filter(self, fn):
        return Dataset([row for row in self.rows if fn(row)], self.typing)

    def shuffle(self, seed=0):
        return self.select(facts.get().shuffle(len(self), seed))

    def split(self, fractions, *, seed=0, by=None):
        values = self._columns()[by] if by else None
        return tuple(map(self.select, facts.get().split(len(self), fractions, seed, values)))

    def select_columns(self, *names):
        self._columns()
        picked = [self._pick(row, names) for row in self.rows]
        relatives = tuple(self._pick(row, names) for row in self.typing.relatives)
        return Dataset(picked, replace(self.typing, names=names, relatives=relatives))

    def map(self, fn, *, batch_size=None):
        rows = [fn([row])[0] if batch_size else fn(row) for row in self.rows]
        if any(isinstance(row, tuple) for row in rows):
            raise Unspecified("the names of tuples after a map")
        return Dataset(rows, self.typing.after_function())

    def cache(self, name, *, json=()):
        return Dataset(*store(self.rows, self.typing, json))

    def _columns(self):
        if not self.rows:
            raise Unspecified("the columns of no rows")
        if isinstance(self.rows[0], dict) and len({tuple(row) for row in self.rows}) > 1:
            raise Unspecified("the columns of a map whose rows differ")
        return columns_of(self.rows, self.typing.names)

    def _pick(self, row, names):
        if isinstance(row, tuple):
            return tuple(row[self.typing.names.index(name)] for name in names)
        return {name: row[name] for name in names}


def concat(datasets):
    first, *others = datasets
    typing = first.typing
    for other in others:
        names, other_names = list(first._columns()), list(other._columns())
        if set(names) != set(other_names):
            raise Refused("the columns differ")
        if names != other_names or type(first.rows[0]) is not type(other.rows[0]):
            raise Unspecified("columns in another order, or rows of another shape")
        typing = typing.beside(other.typing)
    joined = Dataset([row for dataset in datasets for row in dataset], typing)
    try:
        store(joined.rows, Typing(typing.names, typing.json))
    except Refused:
        raise Unspecified("when columns of unlike types are refused") from None
    return joined


def mix(datasets, weights, *, length=None, seed=0):
    joined = concat(datasets)
    return joined.select(facts.get().mix(list(map(len, datasets)), weights, length, seed))
