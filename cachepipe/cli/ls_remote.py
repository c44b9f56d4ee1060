"""`cachepipe ls --remote`."""

import functools
from collections.abc import Sequence
from typing import Any

import click

from cachepipe.cli.builds import built, chosen, made_by_lines
from cachepipe.cli.output import Report, count, counted, size, table
from cachepipe.errors import CachepipeError
from cachepipe.remote import Remote, team_cache
from cachepipe.remote.builds import RECORDS_AT_ONCE, CannotList, listed_keys, records_of
from cachepipe.remote.pointers import Pointer, require_pointer
from cachepipe.store import Entry, Store
from cachepipe.store.upkeep.inventory import name_and_digits, named, named_records
from cachepipe.threads import map_in_threads

_PARTIAL = "The remote cannot be listed, so these are only the builds that were ever current."


def list_remote(words: Sequence[str], long: bool) -> Report:
    if (remote := team_cache()) is None:
        raise click.UsageError("--remote lists CACHEPIPE_REMOTE, which is not set. Set it.")
    store, is_complete = Store(), True

    @functools.cache
    def pointer_of(name: str) -> Pointer | None:
        return require_pointer(remote, store, name, "Its builds cannot be listed.")

    try:
        builds = chosen(records_of(remote, store, listed_keys(remote)), words, "The remote cache")
    except CannotList as error:
        if not words:
            raise CachepipeError(
                f"{error} Give a dataset's whole name, as in `cachepipe ls news/train --remote`, "
                "or set CACHEPIPE_REMOTE to the bucket or folder behind it."
            ) from None
        pointers = filter(None, map_in_threads(pointer_of, _guessed(words), RECORDS_AT_ONCE))
        keys = [key for pointer in pointers for key in (pointer.key, *pointer.earlier)]
        advice = "As it cannot be listed, it takes a whole name, such as news/train."
        builds = chosen(records_of(remote, store, keys), words, "The remote cache", advice)
        is_complete = False
    names = sorted({build.name for build in builds})
    current = dict(zip(names, map_in_threads(pointer_of, names, RECORDS_AT_ONCE), strict=True))
    builds.sort(key=lambda build: (build.name, -build.created))
    document = {
        "remote": str(remote),
        "complete": is_complete,
        "datasets": [_facts(build, current[build.name], long) for build in builds],
        "pointers": {name: pointer and pointer.key for name, pointer in current.items()},
    }
    lines = _lines(remote, builds, current, long)
    return Report(document, lines if is_complete else [*lines, _PARTIAL])


def _guessed(words: Sequence[str]) -> set[str]:
    """Return the whole names that the words may mean, with those that this cache has below them."""
    names = {*words, *(name_and_digits(word)[0] for word in words)}
    here = named_records(Store())
    return names | {build.name for name in names for build in named(here, name)}


def _facts(build: Entry, pointer: Pointer | None, long: bool) -> dict[str, Any]:
    is_current = pointer is not None and pointer.key == build.id.key
    facts = {
        "name": build.name,
        "key": build.id.key,
        "rows": build.meta["rows"],
        "size": build.size,
        "stored": sum(info.size for info in {each.stored for each in build.files.values()}),
        "built": built(build).isoformat(timespec="seconds"),
        "current": is_current,
        "held": bool(pointer and is_current and pointer.held_since),
    }
    if long:
        from cachepipe.pipe.info import info_of_build

        return facts | {"made_by": build.meta.get("made_by"), "info": info_of_build(build)}
    return facts


def _lines(
    remote: Remote, builds: list[Entry], current: dict[str, Pointer | None], long: bool
) -> list[str]:
    rows, total = [], 0
    for build in builds:
        facts = _facts(build, current[build.name], long=False)
        mark = "current, held" if facts["held"] else "current" if facts["current"] else ""
        amounts = count(facts["rows"]), size(facts["size"]), size(facts["stored"])
        total += facts["stored"]
        rows.append(
            (f"{build.name}@{build.id.key[:8]}", *amounts, f"{built(build):%Y-%m-%d %H:%M}", mark)
        )
    heading, *laid_out = table(
        ("build", "rows", "size", "stored", "built", "pointer"), rows, ("rows", "size", "stored")
    )
    lines = [heading] if rows else []
    for build, line in zip(builds, laid_out, strict=True):
        lines += [line, *(made_by_lines(build) if long else ())]
    shown = {build.id.key for build in builds}
    for name, pointer in current.items():
        if pointer is None or pointer.key not in shown:
            lines.append(f"{name} points at {pointer.key[:8] if pointer else 'no build'}")
    held = f"{counted(len(current), 'name')}, {counted(len(builds), 'build')}"
    return [*lines, f"{held}, {size(total)} in all, at {remote}"]
