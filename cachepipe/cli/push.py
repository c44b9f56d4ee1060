"""`cachepipe push`."""

from typing import Any

import click

from cachepipe.cli.options import command
from cachepipe.cli.output import Report, complain, counted, size, table
from cachepipe.cli.selection import Selection, Stopped, build_named, names_datasets
from cachepipe.cli.stored_names import split_by_code
from cachepipe.config import lookup
from cachepipe.errors import CachepipeError
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.remote import Remote
from cachepipe.remote.pointers import move_pointer
from cachepipe.remote.push import push_dataset
from cachepipe.store import Entry, EntryId, Store
from cachepipe.store.upkeep.inventory import inventory, last_built


@command
@names_datasets
@click.option(
    "--remote",
    metavar="URL",
    envvar="CACHEPIPE_REMOTE",
    help="A folder or any fsspec URL. Default: CACHEPIPE_REMOTE.",
)
@click.option("--force", is_flag=True, help="Upload even what the remote already has.")
def push(selection: Selection, remote: str | None, force: bool) -> Report:
    """Upload finished datasets to a team's remote cache.

    Each one's name is pointed at it there, for `Dataset.from_cache`. A name that `ls` shows needs
    none of the dataset's code. With no names and no config, every finished dataset is pushed.
    NAME@KEY rolls the name back to that build, and holds it there until a new one is pushed.
    """
    if not remote:
        raise click.UsageError("Say where to, with --remote or CACHEPIPE_REMOTE.")
    target = Remote(remote)
    results: list[dict[str, Any]] = []
    if selection.is_default:
        held = inventory(Store())
        builds = [each.dataset for each in held.datasets]
        # The last built go first, so that no name points at an older build in between.
        results += [_pushed(Store(), b, target, force, move="forward") for b in reversed(builds)]
        results.reverse()
        results += [
            _failed(fault.name, "It is damaged. Run `cachepipe verify --repair`, and warm it.")
            for fault in held.damaged
            if fault.id.kind == "datasets"
        ]
        results += [_failed(f.name, f.reason) for f in held.foreign if f.id.kind == "datasets"]
    else:
        entries = lookup.read_configs(selection.configs)
        builds_named = {word: build_named(word, entries, target) for word in selection.names}
        rest = [word for word, build in builds_named.items() if build is None]
        if rest or not selection.names:
            stored, with_code = split_by_code(selection._replace(names=rest))
            results += [_pushed(Store(), entry, target, force) for entry in last_built(stored)]
            results += [_pushed_with_code(cached, target, force) for cached in with_code]
        results += [_held(*build, target, force) for build in builds_named.values() if build]
    for error in dict.fromkeys(result["error"] for result in results if "error" in result):
        complain(f"{', '.join(r['name'] for r in results if r.get('error') == error)}: {error}")

    rows = [(result["name"], size(result["size"]), result["status"]) for result in results]
    lines = table(("dataset", "size", "status"), rows, ("size",)) if rows else []
    pushed = sum(result["status"] == "pushed" for result in results)
    lines.append(f"Pushed {counted(pushed, 'dataset')} to {target}")
    ok = not any("error" in result for result in results)
    return Report({"remote": str(target), "datasets": results}, lines, ok)


def _held(name: str, key: str, remote: Remote, force: bool) -> dict[str, Any]:
    """Point a name at one build, which only the remote need have."""
    store, entry_id = Store(), EntryId("datasets", key)
    if entry := store.find(entry_id):
        return _pushed(store, entry, remote, force, move="hold")
    try:
        with remote.writing() as writer:
            entry = writer.whole(store.folder(entry_id), entry_id)
        if entry is None:
            advice = "Push it from a machine that has it, or choose one that `ls --remote` shows."
            return _failed(name, f"Its build {key[:8]} is whole neither here nor there. {advice}")
        return _result(entry, move_pointer(remote, store, entry, "hold"))
    except CachepipeError as error:
        return _failed(name, str(error))


def _pushed_with_code(
    cached: CachedDataset | Stopped, remote: Remote, force: bool
) -> dict[str, Any]:
    if isinstance(cached, Stopped):
        return _failed(cached.name, f"{cached.reason} Run `cachepipe warm` on it first.")
    bound = cached.bound_as_cached()
    if bound is None or (entry := bound.store.find(bound.id)) is None:
        return _failed(cached.name, "It is not warm. Run `cachepipe warm` on it first.")
    return _pushed(bound.store, entry, remote, force, found_by=bound.references, roots=bound.roots)


def _pushed(store: Store, entry: Entry, remote: Remote, force: bool, **how: Any) -> dict[str, Any]:
    try:
        return _result(entry, push_dataset(store, entry, remote, force=force, **how))
    except CachepipeError as error:
        return _failed(entry.name, str(error))


def _result(entry: Entry, was_needed: bool) -> dict[str, Any]:
    status = "pushed" if was_needed else "present"
    return {"name": entry.name, "key": entry.id.key, "size": entry.size, "status": status}


def _failed(name: str, error: str) -> dict[str, Any]:
    return {"name": name, "key": None, "size": None, "status": "failed", "error": error}
