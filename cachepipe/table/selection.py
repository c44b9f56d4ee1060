"""Choosing, dropping and renaming columns.

Each change takes and gives a dict by column name. So the same function serves a row's values, the
columns' fields, and the names of a table.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from cachepipe.errors import did_you_mean
from cachepipe.keys import versioned

T = TypeVar("T")

# Pairs of a column and its new name, which is None if it is dropped.
Renaming = tuple[tuple[str, str | None], ...]


def check_columns(wanted: Iterable[str], names: Iterable[str]) -> None:
    known = dict.fromkeys(names)
    for name in wanted:
        if name not in known:
            advice = did_you_mean(str(name), map(str, known)) if known else "There are no columns."
            raise ValueError(f"There is no column {name!r}. {advice}")


def column_name(argument: str, name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{argument} takes the name of one column, not {name!r}.")
    return str(name)


def column_names(call: str, names: Sequence[object], least: int = 1) -> tuple[str, ...]:
    if len(names) < least or not all(isinstance(name, str) for name in names):
        raise TypeError(
            f'{call} takes one or more names, as in {call}("text", "label"). '
            f"For a list of them, write {call}(*names)."
        )
    if len(set(names)) < len(names):
        raise ValueError(f"{call} takes distinct names, not {names}.")
    return tuple(map(str, names))


def checked_renaming(mapping: Mapping[str, str]) -> Renaming:
    if not isinstance(mapping, Mapping) or not all(
        isinstance(name, str) for pair in mapping.items() for name in pair
    ):
        raise TypeError(
            'rename_columns takes a dict from old names to new ones, as in {"body": "text"}, '
            f"not {mapping!r}."
        )
    return tuple(sorted((str(old), str(new)) for old, new in mapping.items()))


@versioned("cachepipe.select_columns", 1)
def select_columns(names: tuple[str, ...], _: object, columns: Mapping[str, T]) -> dict[str, T]:
    """Pickles name this function, and give it a second argument."""
    if not all(name in columns for name in names):
        check_columns(names, columns)
    return {name: columns[name] for name in names}


@versioned("cachepipe.rename_columns", 1)
def rename_columns(renaming: Renaming, columns: Mapping[str, T]) -> dict[str, T]:
    changes, result = dict(renaming), {}
    if not changes.keys() <= columns.keys():
        check_columns(changes, columns)
    for old, value in columns.items():
        new = changes.get(old, old)
        if new in result:
            raise ValueError(
                f"rename_columns would give two columns the name {new!r}. Drop or rename the other."
            )
        if new is not None:
            result[new] = value
    if not result:
        raise ValueError(f"Dropping {', '.join(map(repr, changes))} would leave no column.")
    return result


def named_values(row: Any, names: Sequence[str] | None, splits_list: bool = False) -> Any:
    """Return a row's values by column name. `names` are those of a tuple, or of a single value."""
    if isinstance(row, dict | Mapping):
        return row
    if isinstance(row, tuple) or (splits_list and isinstance(row, list)):
        is_named = names is not None and len(names) == len(row)
        return dict(zip(names if is_named else map(str, range(len(row))), row, strict=True))  # type: ignore[arg-type]
    return {names[0] if names and len(names) == 1 else "value": row}


def shaped_like(row: Any, values: dict[str, Any], splits_list: bool = False) -> Any:
    """Undo `named_values`. A single value that has gained others becomes a tuple."""
    if isinstance(row, dict | Mapping):
        return values
    is_sequence = isinstance(row, tuple) or (splits_list and isinstance(row, list))
    return tuple(values.values()) if is_sequence or len(values) > 1 else next(iter(values.values()))
