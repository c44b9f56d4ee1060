"""How a place's files are read: by the caller's arguments, and otherwise by its card."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cachepipe.config.formats import QUOTING, Reading
from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places.card import Subset
from cachepipe.config.places.kinds import FORMATS
from cachepipe.errors import did_you_mean

_OWN_ARGUMENTS = ("subset", "format", "storage_options")


def check(subset: object, format: object, given: Mapping[str, Any]) -> None:
    """Refuse what is wrong whatever the place holds, before it is listed."""
    for name in given:
        from cachepipe.config.schema import PlaceFormat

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


def of_files(shown: str, format: str, subset: Subset | None, given: Mapping[str, Any]) -> Reading:
    declared = dict(subset["options"]) if subset else {}
    features = subset.get("features", {}) if subset else {}
    if types := {name: kind for name, kind in features.items() if isinstance(kind, str)}:
        declared |= {"dtype": types} if format in ("csv", "tsv") else {}
    defaults = {"blank_lines": "keep"} if format == "lines" else {}
    if not (declared or given):
        return Reading(format, defaults)
    return _checked(shown, format, defaults | declared, given)


def _checked(
    shown: str, format: str, declared: Mapping[str, Any], given: Mapping[str, Any]
) -> Reading:
    from pydantic import ValidationError  # its import takes longer than a hit

    from cachepipe.config.fields import explained
    from cachepipe.config.schema import PlaceFormat

    suitable = PlaceFormat.options_of(format)
    options = {name: value for name, value in declared.items() if name in suitable}
    options |= {
        n: list(v) if isinstance(v, tuple) else v for n, v in given.items() if v is not None
    }
    for spelling, constant in QUOTING.items():  # the readers' errors advise csv.QUOTE_NONE
        if options.get("quoting") == constant:
            options["quoting"] = spelling
    try:
        return PlaceFormat.model_validate({"format": format, **options}).reading(is_place=True)
    except ValidationError as error:
        found = (explained(mistake) for mistake in error.errors())
        lines = (f"{shown}: {'.'.join(map(str, keys))}: {text}" for keys, text in found)
        raise PlaceError("\n".join(lines)) from None


def apart_from_folders(
    options: Reading, partitions: Mapping[str, str]
) -> tuple[dict[str, str], Reading]:
    """Return the types of the wanted columns that folders give, and the options for the rest."""
    stated, usecols = (
        options.stated.get("dtype", {}) | options.columns,
        options.stated.get("usecols"),
    )
    wanted = options.columns or usecols or partitions
    own = {
        name: (stated.get(name) or kind).removesuffix("?")
        for name, kind in partitions.items()
        if name in wanted
    }
    rest: dict[str, Any] = {}
    if options.columns:
        rest["columns"] = {n: kind for n, kind in options.columns.items() if n not in own}
    if usecols:
        rest["usecols"] = [name for name in usecols if name not in own]
    if not all(rest.values()):
        raise PlaceError(
            f"Only the folders' names hold {', '.join(own)}. Also name a column of the files."
        )
    return own, replace(options, stated={**options.stated, **rest})


def declared_labels(subset: Subset | None, options: Reading) -> dict[str, list[str]]:
    """Return the names of each `class_label` in a card. A Parquet file states its own."""
    if subset is None or options.format not in ("csv", "tsv", "jsonl"):
        return {}
    typed = {name for name, kind in options.columns.items() if kind}
    features = subset.get("features", {}).items()
    return {name: kind for name, kind in features if isinstance(kind, list) and name not in typed}
