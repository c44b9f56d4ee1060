"""`cachepipe ls`."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import click

from cachepipe.cli.builds import built, chosen, made_by_lines
from cachepipe.cli.options import command
from cachepipe.cli.output import Report, count, counted, size, table
from cachepipe.store import Entry, Store
from cachepipe.store.foreign import PUSHED
from cachepipe.store.older import doubt_about
from cachepipe.store.streamed import streamed_dataset
from cachepipe.store.upkeep.inventory import (
    Fault,
    Inventory,
    inventory,
    record_of,
    sizes_without_repeats,
)

_MOST_LISTED = 8
_NAMED_KINDS = ("datasets", "downloads", "extractions", "manifests", "shards", "streamed")


@command
@click.argument("words", metavar="[NAME[@KEY]]...", nargs=-1)
@click.option(
    "-l", "--long", is_flag=True, help="Add each build's key, sources, functions and stages."
)
@click.option("--remote", is_flag=True, help="List the builds and pointers of CACHEPIPE_REMOTE.")
def ls(words: tuple[str, ...], long: bool, remote: bool) -> Report:
    """List the cached datasets, with the entries that each came from."""
    if remote:
        from cachepipe.cli.ls_remote import list_remote

        return list_remote(words, long)
    store = Store()
    held = _only(words, inventory(store)) if words else inventory(store)
    datasets, rows = [], []
    details: dict[int, list[str]] = {}  # to go below each line of the table
    for dataset, inputs in held.datasets:
        inputs = _without_references(inputs)
        facts = {"rows": dataset.meta["rows"], "inputs": list(map(_facts, inputs))}
        facts |= _long_facts(dataset) if long else {}
        doubt = doubt_about(dataset, functools.partial(record_of, store), needs_parents=False)
        datasets.append(_facts(dataset) | facts | {"doubt": doubt})
        when = f"{built(dataset):%Y-%m-%d %H:%M}"
        rows.append((dataset.name, count(dataset.meta["rows"]), size(dataset.size), when))
        details[len(rows)] = [f"  may be wrong, as {doubt}"] if doubt else []
        details[len(rows)] += made_by_lines(dataset) if long else []
        rows += _input_rows(inputs)
    streamed = []
    for entry in held.streamed:
        if whole := streamed_dataset(store, entry.id):
            facts = {"rows": whole.meta["rows"], "dataset": whole.id.key, "whole_size": whole.size}
            streamed.append(_facts(entry) | facts | (_long_facts(whole) if long else {}))
            label, when = f"{entry.name} (streamed)", f"{built(whole):%Y-%m-%d %H:%M}"
            rows.append((label, count(whole.meta["rows"]), size(entry.size), when))
            details[len(rows)] = list(made_by_lines(whole)) if long else []
    pushed = [
        record
        for fault in held.foreign
        if fault.id.kind == "datasets" and fault.reason == PUSHED.reason
        if (record := record_of(store, fault.id))
    ]
    for entry in sorted(pushed, key=lambda entry: (entry.name, entry.created)):
        label, when = f"{entry.name} (remote)", f"{built(entry):%Y-%m-%d %H:%M}"
        rows.append((label, count(entry.meta["rows"]), size(entry.size), when))
        details[len(rows)] = list(made_by_lines(entry)) if long else []
    if unused := _without_references(held.unused):
        rows += [("(in no finished dataset)", "", "", ""), *_input_rows(unused)]

    lines = table(("dataset", "rows", "size", "built"), rows, ("rows", "size")) if rows else []
    lines = [each for at, line in enumerate(lines) for each in (line, *details.get(at, ()))]
    for state, is_abandoned in (("Being built", False), ("Abandoned, for `cachepipe prune`", True)):
        if sizes := [work.size for work in held.unfinished if work.is_abandoned == is_abandoned]:
            lines.append(f"{state}: {size(sum(sizes))}")
    if held.damaged:
        damaged = counted(len(held.damaged), "entry", "entries")
        lines.append(f"Damaged, for `cachepipe verify --repair`: {damaged}")
    lines += foreign_lines(held.foreign)
    listed = counted(len(datasets) + len(streamed) + len(pushed), "dataset")
    total = f"in a cache of {size(held.size)}" if words else f"{size(held.size)} in all"
    lines.append(f"{listed}, {total}, at {store.root}")
    document = {
        "root": str(store.root),
        "size": held.size,
        "datasets": datasets,
        "streamed": streamed,
        "unused": list(map(_facts, unused)),
        "unfinished": [
            {"path": str(work.path), "size": work.size, "abandoned": work.is_abandoned}
            for work in held.unfinished
        ],
        "damaged": list(map(fault_facts, held.damaged)),
        "foreign": list(map(fault_facts, held.foreign)),
    }
    return Report(document, lines)


def _only(words: tuple[str, ...], held: Inventory) -> Inventory:
    builds = [*(each.dataset for each in held.datasets), *held.streamed]
    ids = {build.id for build in chosen(builds, words)}
    return held._replace(
        datasets=[each for each in held.datasets if each.dataset.id in ids],
        streamed=[each for each in held.streamed if each.id in ids],
        unused=[],
        unfinished=[],
        damaged=[],
        foreign=[],
    )


def _long_facts(dataset: Entry) -> dict[str, Any]:
    from cachepipe.pipe.info import info_of_build

    return {"made_by": dataset.meta.get("made_by"), "info": info_of_build(dataset)}


def fault_facts(fault: Fault) -> dict[str, Any]:
    return {**fault.id._asdict(), "name": fault.name, "reason": fault.reason}


def foreign_lines(faults: list[Fault]) -> Iterator[str]:
    """Yield one line for each reason, as all the entries of a remote have the same one."""
    in_order = sorted(faults, key=lambda fault: fault.reason)
    for reason, group in itertools.groupby(in_order, lambda fault: fault.reason):
        first, *others = group
        more = f" and {len(others):,} more" if others else ""
        yield f"Left alone: {'/'.join(first.id)}{more}: {reason}"


def _without_references(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(entry for entry in entries if entry.id.kind != "references")


def _input_rows(inputs: tuple[Entry, ...]) -> list[tuple[str, str, str, str]]:
    in_order = sorted(inputs, key=lambda entry: entry.id.kind)  # a download before its extraction
    sized = sized_by_kind((e.id.kind, e.name, own) for e, own in sizes_without_repeats(in_order))
    return [(f"  {label}", "", amount, "") for label, amount in sized]


def sized_by_kind(entries: Iterable[tuple[str, str, int]]) -> list[tuple[str, str]]:
    """Turn kinds, names and sizes into a label and a size each, or one for many of a kind."""
    rows = []
    for kind, group in itertools.groupby(sorted(entries), lambda entry: entry[0]):
        noun = "unfinished build" if kind == "unfinished" else kind.removesuffix("s")
        if kind == "results":  # a long job leaves many, all under its name
            for name, same in itertools.groupby(group, lambda entry: entry[1]):
                rows.append((f"results for {name}", size(sum(entry[2] for entry in same))))
            continue
        sizes = [(f"{noun} {name}", amount) for _, name, amount in group]
        if kind not in _NAMED_KINDS or (len(sizes) > _MOST_LISTED and kind != "datasets"):
            sizes = [(counted(len(sizes), noun), sum(amount for _, amount in sizes))]
        rows += [(label, size(amount)) for label, amount in sizes]
    return rows


def _facts(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        **entry.id._asdict(),
        "size": entry.size,
        "built": built(entry).isoformat(timespec="seconds"),
        "path": str(entry.folder),
    }
