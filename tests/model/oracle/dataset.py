"""Datasets and their views, as lists."""

from contextvars import ContextVar
from dataclasses import replace

from tests.model.oracle.values import Refused, Typing, Unspecified, columns_of, store

# What the oracle is told: the files that were written, and the positions that a seed chooses.
facts = ContextVar("facts")


class Dataset:
    def __init__(self, rows, typing, errors=0):
        self.rows, self.typing, self.errors = rows, typing, errors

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

    def split(self, fractions, *, seed=0, by=None, stratify=None):
        if stratify:
            sides = facts.get().stratify(fractions, seed, self._columns()[stratify])
            return tuple(map(self.select, sides))
        values = self._columns()[by] if by else None
        return tuple(map(self.select, facts.get().split(len(self), fractions, seed, values)))

    def select_columns(self, *names):
        self._columns()
        picked = [self._pick(row, names) for row in self.rows]
        relatives = tuple(self._pick(row, names) for row in self.typing.relatives)
        return Dataset(picked, replace(self.typing, names=names, relatives=relatives))

    def drop_columns(self, *names):
        kept = [name for name in self._columns(*names) if name not in names]
        if not kept:
            raise Refused("no column is left")
        return self.select_columns(*kept)

    def rename_columns(self, mapping):
        names = tuple(mapping.get(name, name) for name in self._columns(*mapping))
        if len(set(names)) < len(names):
            raise Refused("two columns have one name")

        def renamed(row):
            return {mapping.get(n, n): v for n, v in row.items()} if isinstance(row, dict) else row

        old = self.typing
        json, maybe = (frozenset(renamed(dict.fromkeys(s))) for s in (old.json, old.maybe_json))
        typing = Typing(names, json, maybe, tuple(map(renamed, old.relatives)), old.is_mapped)
        return Dataset(list(map(renamed, self.rows)), typing)

    def with_columns(self, other=None, **arrays):
        if other is None:
            other = Dataset(*store(list(zip(*arrays.values(), strict=True)), Typing(tuple(arrays))))
        if len(other) != len(self):
            raise Refused("the lengths differ")
        if not all(isinstance(row, dict | tuple) for row in self.rows + other.rows):
            raise Unspecified("whether a list is one value")
        added, ours, theirs = other._columns(), self.typing, other.typing
        columns = self._columns() | added

        def rows_of(columns):
            rows = zip(*columns.values(), strict=True)
            is_dict = isinstance(self.rows[0], dict)
            return [dict(zip(columns, row, strict=True)) if is_dict else row for row in rows]

        # Each side's relatives stand beside the other side's first row.
        relatives = []
        for typing, own in (ours, columns.keys() - added.keys()), (theirs, added.keys()):
            known = columns_of(typing.relatives, typing.names) if typing.relatives else {}
            firsts = {name: values[:1] * len(typing.relatives) for name, values in columns.items()}
            relatives += rows_of(firsts | {name: known[name] for name in own & known.keys()})
        json = (ours.json - added.keys()) | theirs.json
        maybe = (ours.maybe_json - added.keys()) | theirs.maybe_json
        typing = Typing(tuple(columns), frozenset(json), frozenset(maybe), tuple(relatives))
        typing = replace(typing, is_mapped=ours.is_mapped or theirs.is_mapped)
        return Dataset(rows_of(columns), typing)

    def encode_labels(self, column, names=None):
        values = self._columns(column)[column]
        if names is None and len(self) < 3:
            raise Unspecified("fewer names than another dataset's, which a concat would refuse")
        names = names or sorted(set(values) - {None})
        numbers = [None if value is None else names.index(value) for value in values]
        return self.with_columns(**{column: numbers})

    def sort(self, by, *, reverse=False):
        order = list(range(len(self)))
        for name in reversed([by] if isinstance(by, str) else by):
            values = self._columns(name)[name]
            kinds = {type(value) for value in values} - {type(None)}
            if not (kinds <= {int, float} or kinds in ({str}, {bytes}, {bool})):
                raise Unspecified("a sort by nested values, or by several kinds")
            if not kinds or any(type(value) is int and abs(value) > 2**53 for value in values):
                raise Unspecified("a sort by a column whose type the rows do not show")
            last = [n for n in order if values[n] != values[n]]
            last += [n for n in order if values[n] is None]
            present = [n for n in order if values[n] is not None and values[n] == values[n]]
            order = sorted(present, key=values.__getitem__, reverse=reverse) + last
        return self.select(order)

    def map(self, fn, *, batch_size=None):
        rows = [fn([row])[0] if batch_size else fn(row) for row in self.rows]
        if any(isinstance(row, tuple) for row in rows):
            raise Unspecified("the names of tuples after a map")
        return Dataset(rows, self.typing.after_function())

    def cache(self, name, *, json=()):
        return Dataset(*store(self.rows, self.typing, json))

    def _columns(self, *wanted):
        if not self.rows:
            raise Unspecified("the columns of no rows")
        if isinstance(self.rows[0], dict) and len({tuple(row) for row in self.rows}) > 1:
            raise Unspecified("the columns of a map whose rows differ")
        columns = columns_of(self.rows, self.typing.names)
        if missing := set(wanted) - set(columns):
            raise KeyError(missing)
        return columns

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
