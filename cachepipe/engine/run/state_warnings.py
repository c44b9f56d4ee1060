"""Warnings about functions that keep state, which a key may not describe."""

from collections.abc import Iterator
from contextlib import contextmanager

from cachepipe.errors import warn
from cachepipe.keys import Function
from cachepipe.plan.nodes import Chain, Scope
from cachepipe.reads.watch import is_known_to
from cachepipe.tracebacks import function_name

# The name and digest of each captured value as a pass left it, if that pass stored no rows.
_left_behind: set[tuple[str, str]] = set()


@contextmanager
def guarding(chain: Chain, *, stores_rows: bool) -> Iterator[list[str]]:
    """Note what a pass does to keyed functions. Yield a warning for each that starts out changed.

    A filter that remembers what it has seen drops those items in the next pass, and `key=` would
    hide that. A pass that ends leaves other functions alone, since counting calls does no harm.
    """
    functions = _keyed_and_serial(chain)
    before = {function: function.state() for function in functions}
    changed = {
        f: [n for n, d in state.items() if (n, d) in _left_behind] for f, state in before.items()
    }
    has_ended = False
    try:
        yield [_left_behind_message(each, names) for each, names in changed.items() if names]
        has_ended = True
    finally:
        for function, drops_items in functions.items():
            if not has_ended or changed[function] or (drops_items and not stores_rows):
                state = function.state().items()
                _left_behind.update(
                    pair for pair in state if before[function].get(pair[0]) != pair[1]
                )


def _keyed_and_serial(chain: Chain) -> dict[Function, bool]:
    """Return each such function, with whether its stage drops items."""
    found: dict[Function, bool] = {}
    for each in chain.chains():
        if each.origin.keeps_state:
            found |= dict.fromkeys(each.origin.functions(), False)
        for stage in each.stages:
            if stage.scope is Scope.ALL:
                found |= dict.fromkeys(stage.functions(), stage.drops_items)
    return {function: drops for function, drops in found.items() if function.key is not None}


def _left_behind_message(function: Function, names: list[str]) -> str:
    return (
        f"An earlier pass, which was broken off or stored nothing, changed {', '.join(names)}. "
        f"{function_name(function.fn)} captures that under key=, so it may have given other rows "
        "than a new process would."
    )


def warn_of_drift(chain: Chain, name: str) -> None:
    for function in chain.functions():
        if not function.is_ours and (names := function.changed_variables()):
            warn(
                f"While {name} was built, {function_name(function.fn)} changed a value that it "
                f"captures: {', '.join(names)}. A hit will not repeat that change. Keep such work "
                "out of a cached stage, or pass key= if the change does not matter."
            )


def unseen_reads(chain: Chain, name: str) -> list[str]:
    """Return a warning for each cached function that may have read a file before any watch."""
    return [
        f"{helper} was called before {name} was built, and functools.cache keeps its result. So a "
        f"file that it read is not watched, and a change to that file will not rebuild {name}. Run "
        f"`cachepipe prune {name}`, and call {helper}.cache_clear() before the build."
        for function in chain.functions()
        for helper in function.hints.loaded_functions
        if not is_known_to(helper)
    ]
