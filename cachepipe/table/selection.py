"""Choosing columns by name, from rows that a function made."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cachepipe.errors import did_you_mean
from cachepipe.keys import versioned


def check_columns(wanted: Iterable[str], names: Sequence[str]) -> None:
    for name in wanted:
        if name not in names:
            advice = did_you_mean(str(name), map(str, names)) if names else "There are no columns."
            raise ValueError(f"There is no column {name!r}. {advice}")


@versioned("cachepipe.select_columns", 1)
def select_columns(names: tuple[str, ...], tuple_names: tuple[str, ...], row: Any) -> Any:
    """Return these columns of a row. A tuple's are `tuple_names` if it has as many, or numbers."""
    if isinstance(row, Mapping):
        if not all(name in row for name in names):
            check_columns(names, list(row))
        return {name: row[name] for name in names}
    if isinstance(row, tuple) or (isinstance(row, list) and names != ("value",)):
        is_named = isinstance(row, tuple) and len(row) == len(tuple_names)
        own = tuple_names if is_named else tuple(map(str, range(len(row))))
        check_columns(names, own)
        return tuple(row[own.index(name)] for name in names)
    check_columns(names, ("value",))
    return row
