"""What identifies a catalog constructor in the key of a function that names it.

Prose, URLs and mirrors are left out, so that they can be mended.
"""

import functools
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from cachepipe.datasets import request
from cachepipe.datasets.facts import Facts
from cachepipe.datasets.sample_digests import SAMPLE_DIGESTS
from cachepipe.keys import bytecode, key_of
from cachepipe.keys.code_walk import VERSION_ATTRIBUTE


class Identity:
    def __init__(self, function: object, facts: Facts, recipe: Callable[..., Any]) -> None:
        self.function = function  # since `functools.wraps` copies this object to wrappers
        self._facts, self._recipe = facts, recipe

    @functools.cached_property
    def digest(self) -> str:
        """A digest of all that decides the rows: files, columns, arguments and parsers."""
        facts = self._facts
        recipe: Any = self._recipe
        arguments: tuple[object, ...] = ()
        if isinstance(recipe, functools.partial):
            arguments = (*recipe.args, *recipe.keywords.items())
            recipe = recipe.func
        elif isinstance(recipe, MethodType):
            arguments = tuple(recipe.__self__)  # type: ignore[arg-type]
            recipe = recipe.__func__
        return key_of(
            (facts.name, facts.splits, facts.columns, facts.unlabelled),
            [(file.name, file.digest) for file in facts.files],
            SAMPLE_DIGESTS.get(facts.name),
            (arguments, recipe.__kwdefaults__),
            sorted(set(_versions([recipe, *vars(request).values()], set()))),
        )


def _versions(values: list[Any], seen: set[object]) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each versioned function that these functions lead to."""
    for fn in values:
        if isinstance(fn, FunctionType) and fn not in seen:
            seen.add(fn)
            if mark := vars(fn).get(VERSION_ATTRIBUTE):
                yield mark[0], str(mark[1])
            elif fn.__module__.startswith("cachepipe.datasets."):
                names = bytecode.reach(fn.__code__).globals
                yield from _versions([fn.__globals__.get(name) for name in names], seen)
