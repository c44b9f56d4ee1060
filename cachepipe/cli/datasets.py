"""`cachepipe datasets`."""

from typing import Any

from cachepipe.cli.options import command, given_root
from cachepipe.cli.output import Report, complain, count, size, table
from cachepipe.cli.selection import Selection, build_nothing, names_datasets
from cachepipe.config import lookup
from cachepipe.config.choice import Choice, Splits
from cachepipe.datasets.catalog import CATALOG
from cachepipe.errors import ProgramStopped
from cachepipe.pipe import Dataset
from cachepipe.pipe.dataset import cached_of
from cachepipe.sources import urls

Listed = dict[str, Any]


@command
@names_datasets
def datasets(selection: Selection) -> Report:
    """List the known datasets, or describe those named. Nothing is downloaded or built."""
    build_nothing("list")
    if selection.names or selection.configs:
        listed = [_describe(choice, selection.sample) for choice in selection.choices()]
    else:
        built_in = selection._replace(names=list(CATALOG)).choices()
        listed = [_describe(choice, selection.sample) for choice in built_in]
        listed += _registered(selection.sample)
    if selection.names:
        lines = [line for each in listed for line in (*_details(each), "")][:-1]
    else:
        lines = table(
            ("dataset", "splits", "columns", "download", "warm"), map(_row, listed), ("download",)
        )
    return Report({"datasets": listed}, lines)


def _registered(sample: bool) -> list[Listed]:
    listed = []
    for name in sorted(lookup.registered().keys() - CATALOG.keys()):
        try:
            listed += [_describe(choice, sample) for choice in lookup.find(name)]
        except Exception as error:  # one package's fault must not hide the other datasets
            complain(f"warning: the registered dataset {name} is left out: {error}")
    return listed


def _describe(choice: Choice, sample: bool) -> Listed:
    facts, sizes = choice.facts, choice.sizes_by_digest
    try:
        opened = choice.open(given_root(), sample)
    except ProgramStopped as stop:
        complain(f"The splits of {choice.name} are not known yet. Its code reads {stop}.")
        opened = Splits((), (), False)
    sources = {source.url: source for source in opened.sources()}.values()
    files = [
        {
            "name": source.name,
            "url": urls.redacted(source.url),
            "digest": source.digest,
            "size": sizes.get(source.digest),
        }
        for source in sources
    ]
    known = [amount for source in sources if (amount := sizes.get(source.digest))]
    return {
        "name": choice.name,
        "summary": facts and facts.summary,
        "homepage": facts and facts.homepage,
        "checked_on": facts and facts.checked,
        "has_living_url": facts and facts.has_living_url,
        "args": {
            name: repr(choice.args.get(name, parameter.default))
            for name, parameter in choice.own_parameters.items()
        },
        "splits": [_split(*pair) for pair in zip(opened.names, opened.datasets, strict=True)],
        "files": files,
        "download_size": sum(known) if files and len(known) == len(files) else None,
    }


def _split(name: str, dataset: Dataset) -> dict[str, Any]:
    cached = cached_of(dataset)
    cold: Listed = {"name": name, "columns": None, "rows": None, "size": None, "warm": False}
    if cached is None:  # a view, or arrays in memory
        return cold | {"columns": dataset.columns, "rows": len(dataset), "warm": True}
    if entry := cached.entry():
        rows = entry.meta["rows"]
        return cold | {"columns": dataset.columns, "rows": rows, "size": entry.size, "warm": True}
    return cold | {"columns": cached.columns, "rows": cached.target.expected_rows}


def _row(listed: Listed) -> tuple[str, ...]:
    splits = listed["splits"]
    warm = [split["name"] for split in splits if split["warm"]]
    return (
        listed["name"],
        ",".join(split["name"] for split in splits) or "-",
        ",".join((splits and splits[0]["columns"]) or "-"),
        size(listed["download_size"]),
        "all" if 0 < len(warm) == len(splits) else ",".join(warm) or "no",
    )


def _details(listed: Listed) -> list[str]:
    lines = [": ".join(filter(None, (listed["name"], listed["summary"])))]
    arguments = ", ".join(f"{name}={value}" for name, value in listed["args"].items())
    about = {
        "Homepage": listed["homepage"],
        "Arguments": arguments,
        "Checked on": listed["checked_on"],
    }
    lines += [f"{label}: {text}" for label, text in about.items() if text]
    if listed["has_living_url"] is False:
        lines.append("No URL is known to work: give your own copy in `sources`.")
    splits = [
        (
            split["name"],
            count(split["rows"]),
            size(split["size"]),
            "yes" if split["warm"] else "no",
            ", ".join(split["columns"] or "-"),
        )
        for split in listed["splits"]
    ]
    lines += ["", *table(("split", "rows", "size", "warm", "columns"), splits, ("rows", "size"))]
    if files := [(file["name"], size(file["size"]), file["url"]) for file in listed["files"]]:
        lines += ["", *table(("file", "size", "url"), files, ("size",))]
    return lines
