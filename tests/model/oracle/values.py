"""What comes back when rows are stored."""

from dataclasses import dataclass, replace


class Refused(Exception):
    """cachepipe must raise an error here, and give no rows."""


class TooManyErrors(Refused):
    """More items have failed than `max_errors` allows."""


class BadItem(Exception):
    """A function fails for this item. The class itself stands for a line that cannot be parsed."""


class Unspecified(Exception):
    """The manual allows more than one result here."""


@dataclass(frozen=True)
class Typing:
    """What is known of some rows' columns, besides their values."""

    names: tuple | None = None
    json: frozenset = frozenset()  # the columns that are JSON
    maybe_json: frozenset = frozenset()  # those that were, before a function got them
    relatives: tuple = ()  # rows that shared their types, which a filter may since have dropped
    is_mapped: bool = False  # whether only a row can tell the columns

    def after_function(self):
        return Typing(maybe_json=self.json | self.maybe_json, is_mapped=True)

    def beside(self, other):
        return Typing(
            self.names if self.names == other.names else None,
            self.json & other.json,
            self.json | other.json | self.maybe_json | other.maybe_json,
            self.relatives + other.relatives,
        )


def store(rows, typing, json=()):
    """Return the rows as they come back, and their typing.

    The result is unspecified if it depends on rows that were dropped, or on `maybe_json`.
    """
    typing = replace(typing, json=typing.json | set(json))
    result = _attempt(rows, typing.names, typing.json)
    if rows and (typing.relatives or typing.maybe_json):
        widest = _attempt([*typing.relatives, *rows], typing.names, typing.json | typing.maybe_json)
        if repr(result) != repr(widest and widest[-len(rows) :]):
            raise Unspecified("the types depend on more than the rows")
    if result is None:
        raise Refused("the rows have no one type")
    if not rows:
        return [], replace(typing, relatives=())

    columns = columns_of(result, typing.names)
    if not set(json) <= set(columns):
        raise Unspecified("json= names no column")
    with_dicts = {name for name, values in columns.items() if _holds_only_json_dicts(values)}
    maybe_json = typing.maybe_json | with_dicts
    return result, Typing(tuple(columns), typing.json, maybe_json, tuple(result))


def columns_of(rows, names=None):
    """Return a dict of lists. A key that a row lacks is None."""
    if isinstance(rows[0], dict):
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}
    if isinstance(rows[0], tuple):
        names = names or [str(number) for number in range(len(rows[0]))]
        return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return {names[0] if names else "value": list(rows)}


def identity(value):
    """Return something hashable, which is equal for values that `unique` takes as equal."""
    if isinstance(value, dict):
        return frozenset((key, identity(each)) for key, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return value if value == value else b"not a number"


def _attempt(rows, names, json):
    try:
        return _rows(rows, names, json)
    except Refused:
        return None


def _rows(rows, names, json):
    if not rows:
        return []
    if any(row is None or row == {} for row in rows):
        raise Unspecified("a row with no columns")
    if len({len(row) if isinstance(row, tuple) else isinstance(row, dict) for row in rows}) > 1:
        raise Unspecified("rows of several shapes")
    if len({isinstance(row, tuple) for row in rows}) > 1:
        raise Unspecified("tuples beside other rows")

    columns = columns_of(rows, names)
    stored = [_column(values, name in json) for name, values in columns.items()]
    if isinstance(rows[0], dict):
        return [dict(zip(columns, row, strict=True)) for row in zip(*stored, strict=True)]
    return list(zip(*stored, strict=True)) if isinstance(rows[0], tuple) else stored[0]


def _column(values, is_json=False):
    kinds = _kinds_within(values)
    if tuple in kinds:
        raise Unspecified("nested tuples")
    if is_json and bytes in kinds:
        raise Refused("JSON holds no bytes")
    return values if is_json else _of_one_type(values, has_bytes=bytes in kinds)


def _of_one_type(values, has_bytes):
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if any(type(value) is int and abs(value) > 2**53 for value in present):
        raise Unspecified("a large int, outside JSON")
    if kinds == {int, float}:
        return [None if value is None else float(value) for value in values]
    if len(kinds) > 1:
        raise Refused("values of several kinds")

    if kinds == {list}:
        if any(len(_kinds_of_items(value)) > 1 for value in present):
            raise Unspecified("a list of unlike items")
        items = iter(_of_one_type([item for value in present for item in value], has_bytes))
        return [None if value is None else [next(items) for _ in value] for value in values]
    if kinds == {dict} and has_bytes:
        fields = {name: iter(_column(field)) for name, field in columns_of(present).items()}
        return [
            None if value is None else {name: next(field) for name, field in fields.items()}
            for value in values
        ]
    return values


def _kinds_of_items(items):
    return {float if type(item) is int else type(item) for item in items if item is not None}


def _kinds_within(values):
    kinds = set()
    while values:
        kinds.update(map(type, values))
        nested = [value for value in values if isinstance(value, dict | list)]
        values = [v for each in nested for v in (each.values() if type(each) is dict else each)]
    return kinds


def _holds_only_json_dicts(values):
    kinds = _kinds_within(values)
    return dict in kinds and bytes not in kinds
