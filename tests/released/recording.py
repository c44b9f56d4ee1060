"""Writes release-0.1/ with whichever cachepipe is imported. Run it through record.py."""

import io
import itertools
import json
import pickle
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from cachepipe import CachepipeError
from tests.released import kept
from tests.released.programs import PROGRAMS, SERVED, build
from tests.released.workplace import (
    FOR_THIS_PYTHON,
    RECORDED,
    ROOT,
    contents,
    input_server,
    keys_in_cache,
    read_json,
    spelled,
    workplace,
)


class RootlessPickler(pickle.Pickler):
    """Writes the cache's root as a relative path, and all else as the release does."""

    def reducer_override(self, value):
        if isinstance(value, Path) and value == ROOT.absolute():
            return ROOT.__reduce__()
        return NotImplemented


@contextmanager
def new_workplace():
    with tempfile.TemporaryDirectory() as folder, workplace(Path(folder).resolve()):
        yield


@contextmanager
def unless_refused(name, keys):
    """Record None for a program that the release cannot make a key for in this Python."""
    try:
        yield
    except CachepipeError as error:
        if not str(error).startswith("Cannot make a cache key"):
            raise
        print(f"{name}: {error}")
        keys[name] = None


def add_to_json(path, found):
    """Add new results to a file, and refuse to change any that it already has."""
    before = read_json(path) if path.exists() else {}
    if changed := [name for name in before if found.get(name, before[name]) != before[name]]:
        raise SystemExit(f"These differ from what {path.name} holds: {', '.join(changed)}.")
    lines = [f" {json.dumps(name)}: {json.dumps(item)}" for name, item in (before | found).items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def add_pickle(path, value):
    if not path.exists():
        buffer = io.BytesIO()
        RootlessPickler(buffer).dump(value)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(buffer.getvalue())


def add_entry(entry, target):
    if not target.exists():
        shutil.copytree(entry, target)


def record_programs():
    keys, rows = {}, {}
    with input_server() as url:
        for name in [*PROGRAMS, *SERVED]:
            with new_workplace(), unless_refused(name, keys):
                rows[name] = contents(build(name, url))
                keys[name] = keys_in_cache()
    add_to_json(RECORDED / "rows.json", rows)
    add_to_json(FOR_THIS_PYTHON / "keys.json", keys)


def record_pickles():
    rows = {}
    with new_workplace():
        for folder, makers in (
            (RECORDED / "pickles", kept.DATASETS),
            (FOR_THIS_PYTHON, kept.DATASETS_WITH_BYTECODE),
        ):
            for name, make in makers.items():
                add_pickle(folder / f"{name}.pickle", make())
                rows[name] = contents(make())
        for name, make in kept.OTHERS.items():
            add_pickle(RECORDED / "pickles" / f"{name}.pickle", make())
        buffer = kept.reservoir()
        rows["reservoir"] = contents(buffer.dataset)
        buffer.update(kept.more())
        rows["reservoir-updated"] = contents(buffer.dataset)
        for entry in ROOT.glob("v1/datasets/*"):
            add_entry(entry, RECORDED / entry)
    add_to_json(RECORDED / "pickled-rows.json", rows)


def record_states():
    from cachepipe.torch import as_node, loader

    def interrupted(owner, batches):
        list(itertools.islice(batches, 2))
        state = owner.state_dict()
        return {"state": state, "rest": spelled(list(batches))}

    found = {}
    with new_workplace():
        for name, arguments in kept.ITER_BATCHES.items():
            batches = kept.table().iter_batches(**arguments)
            found[f"iter_batches/{name}"] = interrupted(batches, batches)
        for name, arguments in kept.LOADERS.items():
            batches = loader(kept.table(), **arguments)
            list(batches)  # so that the state is not of the first epoch
            found[f"loader/{name}"] = interrupted(batches, iter(batches))
            found[f"loader/{name}"]["next epoch"] = spelled(list(batches))
        for name, arguments in kept.NODES.items():
            node = as_node(kept.table(), **arguments)
            found[f"as_node/{name}"] = interrupted(node, node)
    add_to_json(RECORDED / "states.json", found)


def record(*, states):
    FOR_THIS_PYTHON.mkdir(exist_ok=True)
    record_programs()
    record_pickles()
    if states:
        record_states()
