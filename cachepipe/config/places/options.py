"""How a place's files are read: by the caller's arguments, and otherwise by its card."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from cachepipe.config.fields import QUOTING, explained
from cachepipe.config.formats import PlaceFormat
from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places.card import Subset
from cachepipe.config.places.kinds import FORMATS
from cachepipe.errors import did_you_mean

_OWN_ARGUMENTS = ("subset", "format", "storage_options")


def check(subset: object, format: object, given: Mapping[str, Any]) -> None:
    """Refuse what is wrong whatever the place holds, before it is listed."""
    for name in given:
        if name not in PlaceFormat.known_keys():
            known = [*_OWN_ARGUMENTS, *PlaceFormat.known_keys()]
            hint = did_you_mean({"sep": "delimiter"}.get(name, name), known)
            raise PlaceError(f"A place has no argument {name!r}. {hint}")
    if not isinstance(subset, str | None):
        raise TypeError(f"subset is a name, not {subset!r}.")
    if format and format not in list(FORMATS):
        hint = did_you_mean(
            {"text": "lines", "txt": "lines"}.get(str(format), str(format)), FORMATS
        )
        raise PlaceError(f"A place has no format {format!r}. {hint}")


def refuse_any(shown: str, format: str, given: Mapping[str, Any]) -> None:
    for name in (name for name, value in given.items() if value is not None):
        advice = " To read fewer columns, use select_columns." if name == "columns" else ""
        raise PlaceError(f"{shown}: {name}: the format {format!r} takes no options.{advice}")


def of_files(
    shown: str, format: str, subset: Subset | None, given: Mapping[str, Any]
) -> PlaceFormat:
    declared = {"blank_lines": "keep", **(subset["options"] if subset else {})}
    features = subset.get("features", {}) if subset else {}
    if types := {name: kind for name, kind in features.items() if isinstance(kind, str)}:
        declared["dtype"] = types
    suitable = PlaceFormat.options_of(format)
    options = {name: value for name, value in declared.items() if name in suitable}
    options |= {
        n: list(v) if isinstance(v, tuple) else v for n, v in given.items() if v is not None
    }
    for spelling, constant in QUOTING.items():  # the readers' errors advise csv.QUOTE_NONE
        if options.get("quoting") == constant:
            options["quoting"] = spelling
    try:
        return PlaceFormat.model_validate({"format": format, **options})
    except ValidationError as error:
        found = (explained(mistake) for mistake in error.errors())
        lines = (f"{shown}: {'.'.join(map(str, keys))}: {text}" for keys, text in found)
        raise PlaceError("\n".join(lines)) from None


def apart_from_folders(
    options: PlaceFormat, partitions: Mapping[str, str]
) -> tuple[dict[str, str], PlaceFormat]:
    """Return the types of the wanted columns that folders give, and the options for the rest."""
    stated = {**(options.dtype or {}), **(options.columns or {})}
    wanted = options.columns or options.usecols or partitions
    own = {
        name: (stated.get(name) or kind).removesuffix("?")
        for name, kind in partitions.items()
        if name in wanted
    }
    rest: dict[str, Any] = {}
    if options.columns:
        rest["columns"] = {n: kind for n, kind in options.columns.items() if n not in own}
    if options.usecols:
        rest["usecols"] = [name for name in options.usecols if name not in own]
    if not all(rest.values()):
        raise PlaceError(
            f"Only the folders' names hold {', '.join(own)}. Also name a column of the files."
        )
    return own, options.model_copy(update=rest)


def declared_labels(subset: Subset | None, options: PlaceFormat) -> dict[str, list[str]]:
    """Return the names of each `class_label` in a card. A Parquet file states its own."""
    if subset is None or options.format not in ("csv", "tsv", "jsonl"):
        return {}
    typed = {name for name, kind in (options.columns or {}).items() if kind}
    features = subset.get("features", {}).items()
    return {name: kind for name, kind in features if isinstance(kind, list) and name not in typed}
