"""A hit leaves the program as a build would, and is refused if `key=` hides a changed setting.

A record holds what this takes for the datasets that it was made from too. A hit does not open them,
and they may be in no cache.
"""

import hashlib
import json
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys import Function, key_of
from cachepipe.keys.fields import is_among
from cachepipe.plan.bind import BoundDataset, Parent
from cachepipe.plan.nodes import Chain
from cachepipe.reads.digests import working_folder
from cachepipe.store import Entry
from cachepipe.tracebacks import function_name

_FIELD = "state"  # in a record: by each dataset's label, its "settings" and its sealed "changes"

# The bound functions whose changes were made, by a build or a replay. A dataset is used many times.
_done: weakref.WeakSet[Function] = weakref.WeakSet()


def restore(dataset: BoundDataset, entry: Entry) -> None:
    """Do to the program what building `entry`, and those that it was made from, would have done."""
    if not (recorded := entry.meta.get(_FIELD)):
        return
    states = [
        (parent, bound, state)
        for parent, bound in [*_ancestors(dataset), (None, dataset)]
        if (state := recorded.get(_label(_secret(bound.target.name, _functions(bound)))))
    ]
    for _, bound, state in states:
        _check_settings(bound, state.get("settings", ()))
    for parent, bound, state in states:
        if "changes" in state:
            if parent:
                parent.settle(bound)  # or what is replayed would give it another key
            _replay(bound, state["changes"])


def restore_parents(dataset: BoundDataset) -> dict[str, Any]:
    """Before a build, restore what its cached parents did. Return that as its record holds it."""
    inherited: dict[str, Any] = {}
    for parent, bound in dataset.parents:
        if (entry := bound.find()) and entry.meta.get(_FIELD):
            parent.settle(bound)
            restore(bound, entry)
            inherited |= entry.meta[_FIELD]
    return {_FIELD: inherited} if inherited else {}


def note(name: str, chain: Chain, meta: dict[str, Any], changes: list[Any]) -> None:
    """Add a finished build's settings and changes to its record."""
    import base64

    state: dict[str, Any] = {}
    secret = _secret(name, chain.functions())
    if any(settings := [function.unchanged_settings() for function in chain.functions()]):
        state["settings"] = settings
    if changes:
        _done.update(chain.functions())
        data = zlib.compress(json.dumps(changes, separators=(",", ":")).encode(), 1)
        nonce = key_of(secret, data)
        state["changes"] = [nonce, base64.b64encode(_sealed(secret, nonce, data)).decode()]
    if state:
        meta[_FIELD] = meta.get(_FIELD, {}) | {_label(secret): state}


def has_changes(meta: dict[str, Any]) -> bool:
    return any("changes" in state for state in meta.get(_FIELD, {}).values())


def _ancestors(dataset: BoundDataset) -> Iterator[tuple[Parent | None, BoundDataset]]:
    """Yield each once, in the order in which they are built."""
    return _above(dataset, set())


def _above(child: BoundDataset, seen: set[Parent]) -> Iterator[tuple[Parent, BoundDataset]]:
    """As a closure it would be a cycle, which would keep the parents open and unprunable."""
    for parent, bound in child.parents:
        if parent not in seen:
            seen.add(parent)
            yield from _above(bound, seen)
            yield parent, bound


def _functions(dataset: BoundDataset) -> list[Function]:
    return dataset.chain.functions() if dataset.chain else []


def _secret(name: str, functions: list[Function]) -> str:
    """The functions' digests are in no record, so only the program can work this out."""
    return key_of(name, functions)


def _label(secret: str) -> str:
    return key_of("label", secret)[:16]


def _sealed(secret: str, nonce: str, data: bytes) -> bytes:
    """Encrypt or decrypt the program's values, which a record that is pushed must not show."""
    pad = hashlib.shake_128(f"{secret} {nonce}".encode()).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(pad)).to_bytes(len(data))


def _replay(dataset: BoundDataset, sealed: list[str]) -> None:
    import base64

    from cachepipe.keys import changes
    from cachepipe.keys.snapshot import Snapshot

    if not _done.issuperset(functions := _functions(dataset)):
        _done.update(functions)
        nonce, text = sealed
        data = _sealed(_secret(dataset.target.name, functions), nonce, base64.b64decode(text))
        changes.replay(Snapshot(functions), json.loads(zlib.decompress(data)))
        _note_held_files(dataset, [each for each in functions if each.key is not None])


def _note_held_files(dataset: BoundDataset, keyed: list[Function]) -> None:
    """What was replayed may come from the build's files, which a later build will then not open."""
    from cachepipe.reads import memory

    if keyed and dataset.variants and (reads := dataset.variants.find(may_write=False).reads):
        # What the other functions hold enters their next key.
        memory.keep(reads.files, [function.digest for function in keyed], working_folder())


def _check_settings(dataset: BoundDataset, recorded: list[dict[str, str]]) -> None:
    for function, then in zip(_functions(dataset), recorded, strict=False):
        now = function.settings
        names = [name for name in now if then.get(name, now[name]) != now[name]]
        unset = (name for name in then.keys() - now.keys() if name.startswith("os.environ."))
        if names := names + sorted(name for name in unset if not is_among(name, function.ignore)):
            raise CachepipeError(
                f"{dataset.target.name} was built with another value of {', '.join(names)}, which "
                f"{function_name(function.fn)} captures under the same key=. If that decides the "
                "rows, pass another key= to build them again. If it does not, as with a timestamp "
                f"or a token, pass ignore={tuple(names)!r} to keep them."
            )
