"""`cachepipe prune`."""

import re
import time
from datetime import datetime
from pathlib import Path

import click

from cachepipe.cli.ls import sized_by_kind
from cachepipe.cli.options import command
from cachepipe.cli.output import Report, complain, size, table
from cachepipe.cli.selection import Selection, names_datasets
from cachepipe.config.mistakes import WrongCall
from cachepipe.store import Store, upkeep
from cachepipe.store.inventory import record_of

_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


def _moment(text: str) -> float:
    if age := re.fullmatch(r"(\d{1,6})([hdw])", text):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is neither a date such as 2025-01-31, nor an age such as 12h, 30d or 2w."
        ) from None


@command
@names_datasets
@click.option(
    "--before",
    type=_moment,
    metavar="WHEN",
    help="Remove datasets built before a date (2025-01-31) or an age (12h, 30d, 2w).",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def prune(selection: Selection, before: float | None, dry_run: bool) -> Report:
    """Give back disk space.

    By default only abandoned work goes, and the downloads and extractions that finished datasets no
    longer need. Finished datasets go when they are named, as `ls` shows them, or by --before.
    """
    targets = {Store().root: []} if selection.is_default else _stored_names(selection)
    removed, failures = [], []
    for root, names in targets.items():
        try:
            pruned = upkeep.prune(Store(root), names, before, dry_run)
        except ValueError as error:
            raise WrongCall(str(error)) from None
        removed += pruned.removed
        failures += pruned.failures
    for failure in failures:
        complain(failure)

    freed = sum(removal.freed for removal in removed)
    rows = sized_by_kind((removal.kind, removal.name, removal.freed) for removal in removed)
    lines = table(("entry", "size"), rows, ("size",)) if rows else []
    lines.append(f"{'Would free' if dry_run else 'Freed'} {size(freed)}")
    document = {
        "dry_run": dry_run,
        "freed": freed,
        "removed": [removal._asdict() | {"path": str(removal.path)} for removal in removed],
        "failures": failures,
    }
    return Report(document, lines, not failures)


def _stored_names(selection: Selection) -> dict[Path, list[str]]:
    """Return the names to remove from each root. No list is empty, as that would mean all."""
    targets: dict[Path, list[str]] = {}
    to_open = [word for word in selection.names if not _is_stored_name(word, selection)]
    for word in selection.names:
        if word not in to_open:
            name, _, splits = word.partition(":")
            name += "-sample" if selection.sample else ""
            names = [f"{name}/{split}" for split in splits.split(",")] if ":" in word else [name]
            targets.setdefault(Store().root, []).extend(names)
    if to_open or not selection.names:
        for recipe in selection._replace(names=to_open).recipes():
            store = Store(recipe.root)
            if recipe.name in _names_in(store):
                targets.setdefault(store.root, []).append(recipe.name)
    return targets


def _is_stored_name(word: str, selection: Selection) -> bool:
    """A dataset can be removed by its name in the cache, after its config or its code is gone."""
    if selection.configs or selection.args:
        return False
    name, colon, splits = word.partition(":")
    folder = name + ("-sample" if selection.sample else "")
    first = f"{folder}/{splits.partition(',')[0]}".casefold()
    return not colon or first in map(str.casefold, _names_in(Store()))


def _names_in(store: Store) -> set[str]:
    return {entry.name for i in store.ids("datasets") if (entry := record_of(store, i))}
