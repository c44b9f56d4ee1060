"""What the user's `functools.cache` functions hold.

A result that the program got before the build may come from a file that no one watched, or may have
been edited since. So it is an input. A result that a build got is not: the build saw what it read.
"""

import functools
import gc
import weakref
from collections.abc import Callable, Collection
from typing import Any

from cachepipe.keys.libraries import is_own_function

CACHED_FUNCTION = type(functools.cache(id))

# For each function, by its arguments, a reference to each result that a build got.
_from_builds: weakref.WeakKeyDictionary[Any, dict[object, Callable[[], object]]]
_from_builds = weakref.WeakKeyDictionary()


def is_cached_function(value: Any) -> bool:
    return type(value) is CACHED_FUNCTION and is_own_function(value.__wrapped__)


def results_of(cached: Any) -> dict[object, object]:
    """Return the results by their arguments. Only the garbage collector is shown them."""
    if not cached.cache_info().currsize:
        return {}
    referents = gc.get_referents(cached)
    table = [each for each in referents if type(each) is dict and each is not vars(cached)][-1]
    if cached.cache_info().maxsize is None:
        return table.copy()
    # A bounded cache has a link for each result, and shows its key, its result and its type.
    link = type(next(iter(table.values())))
    ends = [at for at, each in enumerate(referents) if each is link][: len(table)]
    return {referents[at - 2]: referents[at - 1] for at in ends}


def programs_results(cached: Any) -> list[tuple[object, object]]:
    """Return the arguments and the result of each call that no build made."""
    built = _from_builds.get(cached, {})
    return [
        (_without_marks(arguments), result)
        for arguments, result in results_of(cached).items()
        if arguments not in built or built[arguments]() is not result
    ]


def note_build(cached: Any, earlier: Collection[object]) -> None:
    """`earlier` has the arguments of the results that were there before the build."""
    known = _from_builds.get(cached, {})
    _from_builds[cached] = {
        arguments: known[arguments] if arguments in earlier else _reference(result)
        for arguments, result in results_of(cached).items()
        if arguments in known or arguments not in earlier
    }


def _reference(value: object) -> Callable[[], object]:
    """Do not keep a model alive after `cache_clear`."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _without_marks(arguments: object) -> object:
    if type(arguments) is not tuple:
        return arguments
    return [each for each in arguments if type(each) is not object]  # one precedes the keywords
