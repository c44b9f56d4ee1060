"""`cachepipe prune`."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cachepipe.cli.ls import sized_by_kind
from cachepipe.cli.options import command
from cachepipe.cli.output import Report, complain, size, table
from cachepipe.cli.selection import Selection, Stopped, names_datasets
from cachepipe.config.mistakes import WrongCall
from cachepipe.store import Store
from cachepipe.store.sizes import bytes_in
from cachepipe.store.upkeep import eviction, maintenance
from cachepipe.store.upkeep.inventory import named_records, results_records
from cachepipe.store.upkeep.removal import Pruned

if TYPE_CHECKING:  # a prune that names no dataset needs no Arrow
    from cachepipe.pipe.cached_dataset import CachedDataset

_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


def _moment(text: str) -> float:
    """Read a date or an age as seconds since the epoch."""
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
@click.option(
    "--superseded",
    is_flag=True,
    help="Remove the builds that the datasets' code no longer gives, or all but the last built.",
)
@click.option(
    "--max-size",
    type=bytes_in,
    metavar="SIZE",
    help="Remove spent inputs, superseded builds and then the oldest, down to a size (500GB).",
)
@click.option("--force", is_flag=True, help="Also remove what a running reader or build uses.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def prune(
    selection: Selection,
    before: float | None,
    superseded: bool,
    max_size: int | None,
    force: bool,
    dry_run: bool,
) -> Report:
    """Give back disk space.

    By default only abandoned work goes, the downloads and extractions that finished datasets no
    longer need, and the files of streamed datasets that nobody is reading.
    Finished datasets go when they are named, as `ls` shows them, or by an option.
    What a running program uses is passed over.
    """
    if max_size is not None:
        if superseded or before is not None or not selection.is_default:
            raise click.UsageError(
                "--max-size is for the whole cache, and takes no names, --before or --superseded. "
                "Run it as a command of its own."
            )
        return _capped(max_size, dry_run, force)
    if superseded:
        return _report(_superseded(selection, before, dry_run, force), dry_run)
    targets = {Store().root: []} if selection.is_default else _stored_names(selection)
    try:
        each = [
            maintenance.prune(Store(at), names, before, dry_run, force)
            for at, names in targets.items()
        ]
    except ValueError as error:
        raise WrongCall(str(error)) from None
    return _report(each, dry_run)


def _capped(most: int, dry_run: bool, force: bool) -> Report:
    made, left = eviction.prune_to_size(Store(), most, dry_run, force)
    document, lines, ok = _report([made], dry_run)
    if left > most:
        complain(
            f"The cache is still over {size(most)}. What is left is in use or being built, or it "
            "cannot be read or removed; `cachepipe ls` shows it. Run this again later."
        )
    holds = f"The cache {'would hold' if dry_run else 'holds'} {size(left)}"
    return Report(document | {"size": left, "fits": left <= most}, [*lines, holds], ok)


def _superseded(
    selection: Selection, before: float | None, dry_run: bool, force: bool
) -> list[Pruned]:
    if selection.is_default:
        return [eviction.prune_superseded(Store(), None, (), before, dry_run, force)]
    from cachepipe.cli.stored_names import split_by_code

    stored, with_code = split_by_code(selection)
    names = defaultdict(set, {Store().root: {build.name for build in stored}})
    current = set()
    for cached in _known(with_code):
        names[Store(cached.root).root].add(cached.name)
        if entry := cached.entry():
            current |= {entry.id, *entry.inputs}  # a parent may have the same name
        elif cached.name in _names_in(Store(cached.root)):
            complain(f"{cached.name} is cold, so its last build stays. Warm it, and prune again.")
    return [
        eviction.prune_superseded(Store(root), its_names, current, before, dry_run, force)
        for root, its_names in names.items()
        if its_names
    ]


def _report(outcomes: list[Pruned], dry_run: bool) -> Report:
    removed = [removal for pruned in outcomes for removal in pruned.removed]
    failures = [failure for pruned in outcomes for failure in pruned.failures]
    in_use = [entry for pruned in outcomes for entry in pruned.in_use]
    for failure in failures:
        complain(failure)

    freed = sum(removal.freed for removal in removed)
    rows = sized_by_kind((removal.kind, removal.name, removal.freed) for removal in removed)
    lines = table(("entry", "size"), rows, ("size",)) if rows else []
    kept = sized_by_kind((entry.id.kind, entry.name, entry.size) for entry in in_use)
    lines += [f"Kept, as it is in use: {label}" for label, _ in kept]
    if kept:
        lines.append("Run this again when those programs have ended, or add --force.")
    lines.append(f"{'Would free' if dry_run else 'Freed'} {size(freed)}")
    document = {
        "dry_run": dry_run,
        "freed": freed,
        "removed": [removal._asdict() | {"path": str(removal.path)} for removal in removed],
        "in_use": [{"kind": e.id.kind, "name": e.name, "path": str(e.folder)} for e in in_use],
        "failures": failures,
    }
    return Report(document, lines, not failures)


def _stored_names(selection: Selection) -> dict[Path, list[str]]:
    """Return the names to remove from each root. No list is empty, as that would mean all."""
    from cachepipe.cli.stored_names import as_stored

    targets: dict[Path, list[str]] = {}
    to_open = []
    for word in selection.names:
        if names := as_stored(word, selection):
            targets.setdefault(Store().root, []).extend(names)
        else:
            to_open.append(word)
    if to_open or not selection.names:
        for cached in _known(selection._replace(names=to_open).cached_datasets("list")):
            store = Store(cached.root)
            if cached.name in _names_in(store):
                targets.setdefault(store.root, []).append(cached.name)
    return targets


def _known(datasets: list["CachedDataset | Stopped"]) -> Iterator["CachedDataset"]:
    for each in datasets:
        if isinstance(each, Stopped):
            complain(
                f"{each.name} is passed over, as its datasets' names are not known. {each.reason} "
                "To prune its builds, name them as `cachepipe ls` shows them."
            )
        else:
            yield each


def _names_in(store: Store) -> set[str]:
    return {entry.name for entry in (*named_records(store), *results_records(store))}
