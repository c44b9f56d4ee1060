"""The rows in a JSON object that is a whole table, as pandas' `to_json` writes one."""

from typing import Any, NamedTuple

Row = dict[str, Any]

_USUAL_FIELDS = {"data", "rows", "records", "items", "examples", "instances", "results"}
_AS_IT_IS = 'If the whole object is one row, set orient="row".'
_SHAPES = {
    "columns": "a dict or a list for each column, all of one length",
    "index": "a dict for each row",
    "split": 'a list of names under "columns", and a list of rows under "data"',
}


class Doubt(NamedTuple):
    """A sign that an object is not one row."""

    message: str
    is_strong: bool  # otherwise it counts only if there would be no other row


def certain_orient(document: Row) -> str | None:
    """Return the layout, if only a table is likely to have the object's shape."""
    if _is_split(document):
        return "split"
    if not _is_grid(document):
        return None
    outer, inner = _counts_up(document), _counts_up(next(iter(document.values())))
    return None if outer == inner else "index" if outer else "columns"


def doubt_about(document: Row) -> Doubt | None:
    if field := _field_of_records(document):
        is_usual = field.rpartition(".")[2] in _USUAL_FIELDS
        message = f'it is one object. If the rows are under "{field}", set field="{field}".'
        return Doubt(f"{message} {_AS_IT_IS}", is_usual)
    values = list(document.values())
    if values and all(isinstance(value, dict) and value for value in values):
        is_numbered = all(map(str.isdecimal, document)) or all(map(str.isdecimal, values[0]))
        message = (
            'it is one object of objects. Set orient="columns" if each is a column, as pandas '
            'writes them, or orient="index" if each is a row.'
        )
        return Doubt(f"{message} {_AS_IT_IS}", is_numbered and _is_grid(document))
    if _are_columns(values) and len(values[0]) > 1:
        message = 'it is one object of lists. If each is a column, set orient="columns".'
        return Doubt(f"{message} {_AS_IT_IS}", is_strong=False)
    return None


def rows_of(document: Any, orient: str) -> list[Row]:
    """Raise `ValueError` if the object does not have that layout."""
    values: list[Any] = list(document.values()) if isinstance(document, dict) else [None]
    are_dicts = all(isinstance(value, dict) for value in values)
    if orient == "index" and are_dicts:
        return _with_index(values, list(document))
    if orient == "columns" and are_dicts:
        labels = list(dict.fromkeys(label for column in values for label in column))
        rows = [{name: column.get(at) for name, column in document.items()} for at in labels]
        return _with_index(rows, labels)
    if orient == "columns" and _are_columns(values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if orient == "split" and isinstance(document, dict) and _is_split(document):
        names = list(map(str, document["columns"]))
        rows = [dict(zip(names, row, strict=True)) for row in document["data"]]
        return _with_index(rows, document.get("index", range(len(rows))))
    raise ValueError(f'orient="{orient}" needs an object with {_SHAPES[orient]}')


def _with_index(rows: list[Row], labels: Any) -> list[Row]:
    """Labels other than 0, 1, 2 and so on are data, so they become a column."""
    if _counts_up(labels):
        return rows
    name = "index"
    while any(name in row for row in rows):
        name = f"_{name}"
    return [{name: label, **row} for label, row in zip(labels, rows, strict=True)]


def _counts_up(labels: Any) -> bool:
    return all(str(label) == str(number) for number, label in enumerate(labels))


def _is_grid(document: Row) -> bool:
    """Whether it holds only dicts, and all of those have the same keys."""
    first = next(iter(document.values()), None)
    if not (first and isinstance(first, dict)):
        return False
    return all(isinstance(each, dict) and each.keys() == first.keys() for each in document.values())


def _are_columns(values: list[Any]) -> bool:
    return all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1


def _is_split(document: Row) -> bool:
    names, rows = document.get("columns"), document.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    labels = document.get("index", rows)
    return (
        document.keys() <= {"columns", "index", "data"}
        and len(set(map(str, names))) == len(names)
        and _are_columns([labels, rows])
        and all(isinstance(row, list) and len(row) == len(names) for row in rows)
    )


def _field_of_records(document: Row, depth: int = 2) -> str | None:
    """Return the key of the longest list of objects. Points join the keys of nested objects."""
    lists = {
        key: len(value)
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and not key.isdecimal()
    }
    if lists:
        return max(lists, key=lists.__getitem__)
    for key, value in document.items() if depth else ():
        if (
            isinstance(value, dict)
            and not key.isdecimal()
            and (inner := _field_of_records(value, depth - 1))
        ):
            return f"{key}.{inner}"
    return None
