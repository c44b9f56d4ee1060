"""Whether a table's first line is a header, and distinct names for its columns."""

import re
from itertools import pairwise

from cachepipe.formats.text.column_types import NO_VALUE

_VALUE = re.compile(
    r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?|true|false"
    r"|[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[ T][0-9:.+Z-]+)?",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?:1[89]|20)[0-9]{2}")
_DATE = re.compile(r"[0-9]+([-/.])[0-9]+\1[0-9]+")


def distinct_names(row: list[str], used: int) -> list[str]:
    """Name repeated and unnamed columns as pandas does: `size.1`, `Unnamed: 3`.

    The first empty name among the `used` fields stays, as in the `csv` module and pyarrow.
    """
    names: dict[str, None] = {}
    written = set(row)
    for position, field in enumerate(row):
        is_unnamed = field == "" and ("" in names or position >= used)
        name = stem = f"Unnamed: {position}" if is_unnamed else field
        count = 0
        while name in names or (name != field and name in written):
            name = f"{stem}.{(count := count + 1)}"
        names[name] = None
    return list(names)


def reads_as_data(first: list[str], below: list[list[str]]) -> bool:
    """Whether the first row is like those below it, and has no word above a column of numbers."""
    rows = [row for row in below if len(row) == len(first) and row != first]
    columns = list(zip(*rows, strict=True)) or [(field,) for field in first]
    numbers, repeats = [], False
    for position, (field, column) in enumerate(zip(first, columns, strict=True)):
        values = [each.strip() for each in column if each.strip() not in NO_VALUE]
        if values and all(map(_VALUE.fullmatch, values)):
            if _VALUE.fullmatch(field.strip()):
                numbers.append((field.strip(), values if rows else []))
            elif field.strip() not in NO_VALUE or (position, field) == (0, ""):
                return False
        else:
            repeats |= bool(rows) and len(first) > 1 and field.strip() in values
    return not _are_labels(numbers, first) if numbers else repeats


def _are_labels(numbers: list[tuple[str, list[str]]], first: list[str]) -> bool:
    """Columns may be called by their positions, as pandas does, or by years or dates."""
    fields = [field for field, _ in numbers]
    values = [value for _, column in numbers for value in column]
    for label in (_YEAR, _DATE):
        if all(map(label.fullmatch, fields)) and not all(map(label.fullmatch, values)):
            return True
    named = [int(field) for field in first if field.isdecimal() and len(field) < 10]
    counts_up = len(named) >= len(fields) and all(b == a + 1 for a, b in pairwise(named))
    if not (counts_up and named[0] in (0, 1)):
        return False
    return len(named) > 2 or (named == [0, 1] and not all(map(str.isdecimal, values)))
