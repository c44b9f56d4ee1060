"""Choosing and describing builds from their records alone, which loads no Arrow."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from cachepipe.cli.output import count, counted, table
from cachepipe.config.mistakes import WrongCall
from cachepipe.reads import record
from cachepipe.store import Entry
from cachepipe.store.upkeep.inventory import named_builds


def chosen(
    builds: list[Entry], words: Sequence[str], holder: str = "The cache", advice: str = ""
) -> list[Entry]:
    """Return the builds that a command's words name, or all if there are no words."""
    try:
        return named_builds(builds, words, holder)
    except ValueError as error:
        message = str(error).removesuffix(" It holds none.") + f" {advice}" if advice else error
        raise WrongCall(str(message)) from None


def built(entry: Entry) -> datetime:
    return datetime.fromtimestamp(entry.created).astimezone()


def made_by_lines(dataset: Entry) -> Iterator[str]:
    from cachepipe.pipe.info import info_of_build  # which loads Arrow, unlike a plain `ls`

    yield f"  key {dataset.id.key}"
    if not (made_by := dataset.meta.get("made_by")):
        yield "  its record does not say how it was built"
        return
    info = info_of_build(dataset)
    yield f"  built by cachepipe {made_by['cachepipe']} on Python {made_by['python']}"
    yield from (f"  source {each['name']} {each['digest']}" for each in info["sources"])
    yield from (f"  parent {each['name'] or ''}@{each['key']}" for each in info["parents"])
    for function in made_by["functions"]:
        parts = function["parts"].items()
        libraries = [f"{n.split()[-1]} {v}" for n, v in parts if n.startswith("the library ") and v]
        using = f", with {', '.join(libraries)}" if libraries else ""
        yield f"  function {function['name']}{using}"
    yield from (f"  reads {path}" for path in record.unpacked(made_by["files"]))
    if info["errors"]:
        yield f"  {counted(info['errors'], 'bad item')} left out"
    rows = [
        (count(each["rows_in"]), count(each["rows_out"]), _seconds(each["seconds"]), each["name"])
        for each in info["stages"]
    ]
    header = ("rows in", "rows out", "seconds", "stage")
    yield from (f"  {line}" for line in table(header, rows, header[:3]))


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.2f}"
