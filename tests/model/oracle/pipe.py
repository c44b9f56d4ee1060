"""Pipes, as lists."""

from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from tests.model.oracle.dataset import Dataset, facts
from tests.model.oracle.values import (
    BadItem,
    Refused,
    TooManyErrors,
    Typing,
    Unspecified,
    columns_of,
    identity,
    store,
)

CSV_TYPES = {"string": str, "int": int, "float?": lambda text: float(text) if text else None}
JSON_IN_PARQUET = frozenset({"extra"})


class Source:
    def __init__(self, url, *, digest):
        self.url = url

    @staticmethod
    def glob(pattern):
        return sorted(path for path in facts.get().files if fnmatch(path, pattern))


class Manifest:
    def __init__(self, path):
        self.names = Path(path).read_text().split()


def checked(row, k):
    if row["id"] % (k + 3) == 0:
        raise BadItem
    return row


class Table(dict):
    """As much of a record batch as the programs use."""

    def slice(self, start):
        return {name: values[start:] for name, values in self.items()}

    def select(self, names):
        return {name: self[name] for name in names}


class Pipe:
    """Holds a list of items for each source, since a batch ends where a source does."""

    def __init__(self, items):
        self.runs = [list(items)]
        self.typing = items.typing if isinstance(items, Dataset | Pipe) else Typing()
        self.errors = items.errors if isinstance(items, Pipe) else 0  # the items left out so far

    def __iter__(self):
        return (item for run in self.runs for item in run)

    def _with(self, runs, typing):
        pipe = Pipe([])
        pipe.runs, pipe.typing, pipe.errors = runs, typing, self.errors
        return pipe

    def _each(self, fn, typing=None):
        """Replace each item with the items that `fn` gives for it."""
        pipe = self._with([], typing or self.typing.after_function())
        for run in self.runs:
            made = [new for item in run for new in _attempt(fn, item)]
            pipe.runs.append([new for new in made if new is not BadItem])
            pipe.errors += len(made) - len(pipe.runs[-1])
        return pipe

    def _each_batch(self, fn, size):
        def batches(run):
            return [run[start : start + size] for start in range(0, len(run), size)]

        def whole_or_singly(batch):
            try:
                return fn(batch)
            except BadItem:
                return [new for item in batch for new in _attempt(fn, [item])]

        return self._with(list(map(batches, self.runs)), self.typing)._each(whole_or_singly)

    def download(self, *, keep=True):
        runs = []
        for source in self:
            file = facts.get().files[getattr(source, "url", source)]
            if isinstance(source, str) and source.startswith("http") and not file.data:
                raise Refused("an empty reply, with no digest")
            runs.append([file])
        return self._with(runs, Typing())

    def extract(self, *, layout="packed"):
        return self._each(lambda file: file.members)

    def filter_by_manifest(self, manifest):
        if not set(manifest.names) <= {member.name for member in self}:
            raise Refused("no archive holds a listed name")
        return self.filter(lambda member: member.name in manifest.names)

    def read_lines(self, *, skip=0, with_name=False):
        def lines(file):
            return [(file.name, line) if with_name else line for line in file.items[skip:]]

        return self._each(lines)

    def read_csv(self, *, header=False, columns=None, **dialect):
        def rows(file):
            if not header:
                return file.items
            named = [dict(zip(file.items[0], row, strict=True)) for row in file.items[1:]]
            if columns is None:
                return named
            return [{n: CSV_TYPES[kind](row[n]) for n, kind in columns.items()} for row in named]

        return self._each(rows)._typed() if columns else self._each(rows)

    def read_json(self):
        return self._each(lambda file: file.items)

    def read_jsonl(self, *, columns=None):
        rows = self._each(lambda file: file.items)
        return rows.map(lambda row: {name: row[name] for name in columns}) if columns else rows

    def read_parquet(self, *, columns=None):
        rows = self.read_jsonl(columns=columns)
        return self._with(rows.runs, Typing(maybe_json=JSON_IN_PARQUET))._typed()

    def _typed(self):
        return self._with(self.runs, replace(self.typing, relatives=tuple(self)))

    def map(self, fn, *, batch_size=None, parallel=False, concurrency=None):
        if batch_size:
            return self._each_batch(fn, batch_size)
        return self._each(lambda item: [fn(item)])

    def flat_map(self, fn, *, parallel=False):
        return self._each(fn)

    def filter(self, fn, *, parallel=False):
        return self._each(lambda item: [item] if fn(item) else [], self.typing)

    def map_batches(self, fn, *, batch_size=1024, arrow=False, parallel=False):
        def as_batch(items, typing):
            rows, typing = store(items, typing)
            if not arrow and items and isinstance(items[0], dict):  # a list holds any dict as it is
                for row, item in zip(rows, items, strict=True):
                    row.update({name: v for name, v in item.items() if isinstance(v, dict)})
            return rows, typing

        def call(items):
            given, typing = as_batch(items, replace(self.typing, relatives=()))
            made = fn(table := Table(columns_of(given, typing.names)))
            rows = [dict(zip(made, row, strict=True)) for row in zip(*made.values(), strict=True)]
            rows = as_batch(rows, typing.after_function())[0]
            if not arrow:  # a column that is passed on keeps its ints, whatever shares its batch
                own = columns_of(items, typing.names)
                for name in (name for name in made if made[name] is table.get(name)):
                    for row, value in zip(rows, own[name], strict=True):
                        row[name] = value
            return rows

        try:
            return self._each_batch(call, batch_size)._typed()
        except Refused:
            raise Unspecified("a batch of values that have no one type") from None

    def unique(self, by=None):
        first = {}
        for item in self:
            first.setdefault(identity(_value(item, by)), item)
        return self._with([list(first.values())], self.typing)

    def tokenize(self, letters, column, *, into, max_length):
        def tokenized(row):
            ids = [letters.index(each) for each in "" + row[column] if each in letters]
            names = [into if name == column else name for name in row if name != into]
            return [{name: ids[:max_length] if name == into else row[name] for name in names}]

        return self._each(tokenized)

    def pack(self, column, length, *, cut=True, separator=None, drop_last=True):
        ending = [] if separator is None else [separator]
        if not cut:  # the programs leave room for all the rows in one
            packed = {name: [n for row in self for n in row[name] + ending] for name in column}
            lengths = [len(row[column[0]] + ending) for row in self if row[column[0]] + ending]
            return self._with([[{**packed, "seq_lengths": lengths}] if lengths else []], Typing())
        numbers = [number for row in self for number in row[column] + ending]
        rows = [numbers[start : start + length] for start in range(0, len(numbers), length)]
        kept = [{column: row} for row in rows if len(row) == length or not drop_last]
        return self._with([kept], Typing())

    def group(self):
        def groups(members):
            found = {}
            for member in members:
                key, _, field = member.name.partition(".")
                found.setdefault(key, {"__key__": key})[field.lower()] = member.data
            return list(found.values())

        return self._with(list(map(groups, self.runs)), Typing())

    def join(self, other, on, other_on=None, *, many=False, missing="error"):
        index = {}
        for item in other:
            index.setdefault(identity(_value(item, other_on or on)), []).append(item)
        if not many and any(len(matches) > 1 for matches in index.values()):
            raise Unspecified("two items of one value, which may never be asked for")
        kinds = {type(value) for value in index} | {type(_value(item, on)) for item in self}
        if kinds == {str, int}:
            raise Unspecified("text and numbers among the keys")

        pairs = []
        for item in self:
            matches = index.get(identity(_value(item, on)), [])
            if not matches and missing == "error":
                raise Refused("an item has no match")
            if matches or missing == "keep":
                pairs.append((item, matches if many else next(iter(matches), None)))
        return self._with([pairs], self.typing.beside(Pipe(other).typing).after_function())

    def zip(self, other):
        if self.errors:
            raise TooManyErrors("nothing is left out before a zip")
        if len(list(self)) != len(list(other)):
            raise Refused("the lengths differ")
        pairs = list(zip(self, other, strict=True))
        return self._with([pairs], self.typing.beside(Pipe(other).typing).after_function())

    def concat(self, other):
        return self._with([[*self, *other]], self.typing.beside(Pipe(other).typing))

    def cache(self, name, *, json=(), max_errors=0):
        if isinstance(max_errors, int) and self.errors > max_errors:  # the only share used is 1.0
            raise TooManyErrors(f"{self.errors} items fail")
        return Dataset(*store(list(self), self.typing, json), self.errors)


def load(folder, split):
    files = Pipe(Source.glob(f"{folder.removeprefix('./')}/*")).download()
    if not all(file.items for file in files):
        raise Unspecified("a place with an empty file")
    is_parquet = next(iter(files)).name.endswith(".parquet")
    return (files.read_parquet() if is_parquet else files.read_jsonl()).cache(folder)


def _attempt(fn, item):
    try:
        return list(fn(item))
    except BadItem:
        return [BadItem]


def _value(item, by):
    if by is None:
        return item
    return by(item) if callable(by) else item[by]
