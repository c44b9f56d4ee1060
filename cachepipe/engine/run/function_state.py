"""What a pass does to the state that functions keep: a build notes it, and a look undoes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cachepipe.errors import CachepipeError, warn
from cachepipe.keys import Function, changes
from cachepipe.keys.snapshot import Change, Snapshot, can_undo, is_same
from cachepipe.plan.nodes import Chain, Scope
from cachepipe.tracebacks import function_name

# What uncached passes left in functions under `key=`. Their key does not tell it from the start.
_left_behind: dict[tuple[int, str], Change] = {}  # by the holder's owner and name
_beyond_undoing: set[tuple[str, str]] = set()  # the name and digest of what a filter was left with


class Start(NamedTuple):
    """The program as a build finds it."""

    snapshot: Snapshot
    changed: list[str]  # the variables that the builds of its parents changed after it was keyed


@contextmanager
def looking(chain: Chain) -> Iterator[None]:
    """Undo what a look at the first items changes."""
    snapshot = Snapshot(chain.functions())
    with _noting_filters(chain):
        try:
            yield
        finally:
            snapshot.roll_back()


@contextmanager
def passing(chain: Chain) -> Iterator[None]:
    """Note what an uncached pass changes under `key=`, so that a later build can undo it.

    It stays until then, as the program may use it. A pass that ends leaves all but filters alone,
    since counting calls does no harm.
    """
    keyed = {each: drops for each, drops in _serial(chain).items() if each.key is not None}
    snapshot, has_ended = Snapshot(keyed), False
    with _noting_filters(chain):
        try:
            yield
            has_ended = True
        finally:
            for change in snapshot.changes() if not has_ended or any(keyed.values()) else ():
                earlier = _left_behind.get(identity := _identity(change))
                if earlier and is_same(change.saved, earlier.after):
                    change = change._replace(saved=earlier.saved)
                _left_behind[identity] = change


@contextmanager
def building(chain: Chain) -> Iterator[Start]:
    """Yield the program as a build finds it, and put it back if the build is broken off."""
    serial = _serial(chain)
    if _left_behind:
        _undo_passes([each for each in serial if each.key is not None])
    for function in _keyed_filters(chain):
        _refuse_if_left_behind(function)
    snapshot = Snapshot(chain.functions())
    with _noting_filters(chain, if_broken_off=True):
        try:
            yield Start(snapshot, _changed_variables(chain) if chain.parents() else [])
        except BaseException:
            # Functions that keep no state may be running for another dataset, in another thread.
            if serial:
                snapshot.roll_back()
            raise
        finally:
            snapshot.note_cached_results()


def changes_since(start: Start, chain: Chain, name: str) -> list[Any]:
    """Return what a build changed, as JSON. Warn of what a hit cannot change in the same way."""
    found = start.snapshot.changes()
    written, lost = changes.recorded(start.snapshot, found)
    if not _unkeyed(chain):
        return written
    others = [each for each in _changed_otherwise(chain, found) if each not in start.changed]
    if names := list(dict.fromkeys(lost + others)):
        warn(
            f"While {name} was built, a function changed {', '.join(names)}, which is not plain "
            "data, so a hit cannot repeat that change. Keep such work out of a cached stage, or "
            f"pass ignore={tuple(names)!r} if it does not matter."
        )
    return written


def _unkeyed(chain: Chain) -> list[Function]:
    return [each for each in _serial(chain) if each.key is None and not each.is_ours]


def _changed_variables(chain: Chain) -> list[str]:
    return [name for function in _unkeyed(chain) for name in function.changed_variables()]


def _changed_otherwise(chain: Chain, found: list[Change]) -> list[str]:
    """Name the variables that still differ from their key when the changes found are undone."""
    if not can_undo(found):
        return []
    try:
        for change in found:
            change.saved.holder.write(change.saved.content)
        return _changed_variables(chain)
    finally:
        for change in found:
            change.saved.holder.write(change.after)


def _serial(chain: Chain) -> dict[Function, bool]:
    """Return each function that may keep state, with whether its stage drops items."""
    found: dict[Function, bool] = {}
    for each in chain.chains():
        if each.origin.keeps_state:
            found |= dict.fromkeys(each.origin.functions(), False)
        for stage in each.stages:
            if stage.scope is Scope.ALL:
                found |= dict.fromkeys(stage.functions(), stage.drops_items)
    return found


def _identity(change: Change) -> tuple[int, str]:
    return id(change.saved.holder.owner), change.saved.holder.name


def _undo_passes(functions: list[Function]) -> None:
    for path, saved in Snapshot(functions).saved.items():
        left = _left_behind.pop(_identity(Change(path, saved, [])), None)
        if left and is_same(saved, left.after):  # otherwise the program has reset it
            saved.holder.write(left.saved.content)


def _keyed_filters(chain: Chain) -> list[Function]:
    return [each for each, drops in _serial(chain).items() if drops and each.key is not None]


@contextmanager
def _noting_filters(chain: Chain, *, if_broken_off: bool = False) -> Iterator[None]:
    """A filter may remember what it saw in a library's object, where that cannot be undone."""
    before = {function: function.state() for function in _keyed_filters(chain)}
    try:
        yield
        if if_broken_off:
            before.clear()
    finally:
        for function, state in before.items():
            _beyond_undoing.update(function.state().items() - state.items())


def _refuse_if_left_behind(function: Function) -> None:
    if names := [name for name, _ in _beyond_undoing.intersection(function.state().items())]:
        raise CachepipeError(
            f"An earlier pass, which was broken off or stored nothing, changed {', '.join(names)}. "
            f"The filter {function_name(function.fn)} captures that under key=, so it could drop "
            f"rows that it has seen. Make it anew, or pass ignore={tuple(names)!r} if it does not "
            "decide the rows."
        )
