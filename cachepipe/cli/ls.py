"""`cachepipe ls`."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import click

from cachepipe.cli.options import command
from cachepipe.cli.output import Report, count, counted, size, table
from cachepipe.reads.record import unpacked
from cachepipe.store import Entry, Store
from cachepipe.store.foreign import PUSHED
from cachepipe.store.older import doubt_about
from cachepipe.store.streamed import streamed_dataset
from cachepipe.store.upkeep.inventory import Fault, inventory, record_of, sizes_without_repeats

_MOST_LISTED = 8
_NAMED_KINDS = ("datasets", "downloads", "extractions", "manifests", "shards", "streamed")


@command
@click.option(
    "-l", "--long", is_flag=True, help="Add each build's key, sources, functions and versions."
)
def ls(long: bool) -> Report:
    """List the cached datasets, with the entries that each came from."""
    store = Store()
    held = inventory(store)
    datasets, rows = [], []
    details: dict[int, list[str]] = {}  # to go below each line of the table
    for dataset, inputs in held.datasets:
        inputs = _without_references(inputs)
        facts = {"rows": dataset.meta["rows"], "inputs": list(map(_facts, inputs))}
        facts |= {"made_by": dataset.meta.get("made_by")} if long else {}
        doubt = doubt_about(dataset, functools.partial(record_of, store), needs_parents=False)
        datasets.append(_facts(dataset) | facts | {"doubt": doubt})
        built = f"{_built(dataset):%Y-%m-%d %H:%M}"
        rows.append((dataset.name, count(dataset.meta["rows"]), size(dataset.size), built))
        details[len(rows)] = [f"  may be wrong, as {doubt}"] if doubt else []
        details[len(rows)] += _made_by_lines(dataset) if long else []
        rows += _input_rows(inputs)
    streamed = []
    for entry in held.streamed:
        if whole := streamed_dataset(store, entry.id):
            facts = {"rows": whole.meta["rows"], "dataset": whole.id.key, "whole_size": whole.size}
            streamed.append(_facts(entry) | facts)
            label, built = f"{entry.name} (streamed)", f"{_built(whole):%Y-%m-%d %H:%M}"
            rows.append((label, count(whole.meta["rows"]), size(entry.size), built))
    pushed = [
        record
        for fault in held.foreign
        if fault.id.kind == "datasets" and fault.reason == PUSHED.reason
        if (record := record_of(store, fault.id))
    ]
    for entry in sorted(pushed, key=lambda entry: (entry.name, entry.created)):
        label, built = f"{entry.name} (remote)", f"{_built(entry):%Y-%m-%d %H:%M}"
        rows.append((label, count(entry.meta["rows"]), size(entry.size), built))
        details[len(rows)] = list(_made_by_lines(entry)) if long else []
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
    lines.append(f"{listed}, {size(held.size)} in all, at {store.root}")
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


def fault_facts(fault: Fault) -> dict[str, Any]:
    return {**fault.id._asdict(), "name": fault.name, "reason": fault.reason}


def foreign_lines(faults: list[Fault]) -> Iterator[str]:
    """Yield one line for each reason, as all the entries of a remote have the same one."""
    in_order = sorted(faults, key=lambda fault: fault.reason)
    for reason, group in itertools.groupby(in_order, lambda fault: fault.reason):
        first, *others = group
        more = f" and {len(others):,} more" if others else ""
        yield f"Left alone: {'/'.join(first.id)}{more}: {reason}"


def _made_by_lines(dataset: Entry) -> Iterator[str]:
    from cachepipe.plan.provenance import sources_in  # which loads Arrow, unlike a plain `ls`

    yield f"  key {dataset.id.key}"
    if not (made_by := dataset.meta.get("made_by")):
        yield "  its record does not say how it was built"
        return
    yield f"  built by cachepipe {made_by['cachepipe']} on Python {made_by['python']}"
    yield from (f"  source {name} {digest}" for name, digest in sources_in(made_by))
    for function in made_by["functions"]:
        parts = function["parts"].items()
        libraries = [f"{n.split()[-1]} {v}" for n, v in parts if n.startswith("the library ") and v]
        using = f", with {', '.join(libraries)}" if libraries else ""
        yield f"  function {function['name']}{using}"
    yield from (f"  reads {path}" for path in unpacked(made_by["files"]))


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
        sizes = [(f"{noun} {name}", amount) for _, name, amount in group]
        if kind not in _NAMED_KINDS or (len(sizes) > _MOST_LISTED and kind != "datasets"):
            sizes = [(counted(len(sizes), noun), sum(amount for _, amount in sizes))]
        rows += [(label, size(amount)) for label, amount in sizes]
    return rows


def _built(entry: Entry) -> datetime:
    return datetime.fromtimestamp(entry.created).astimezone()


def _facts(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        **entry.id._asdict(),
        "size": entry.size,
        "built": _built(entry).isoformat(timespec="seconds"),
        "path": str(entry.folder),
    }
