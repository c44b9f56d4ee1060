"""A resolver for each way in which a pipe is used. The engine is imported only if it is needed."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cachepipe.plan.bind import Binder, current_binder
from cachepipe.plan.resolvers import (
    AddressResolver,
    Engine,
    ExplainingResolver,
    FetchingResolver,
    Keep,
    ListingResolver,
    PeekingResolver,
    PullingResolver,
    Resolver,
    Status,
)
from cachepipe.reads import hooks
from cachepipe.store import Store

# What a command that builds nothing still lets a program do. "peek" includes "list".
Allowance = Literal["look", "list", "peek", "pull"]
Made = dict[Path, tuple[Status, float]]  # by each dataset's folder, how it came and in what time

_RESOLVERS = {
    "look": Resolver,
    "list": ListingResolver,
    "peek": ListingResolver,
    "pull": PullingResolver,
}
_allowance: Allowance | None = None  # for the whole process, as a program may start threads
_tallies: ContextVar[tuple[Made, ...]] = ContextVar("tallies", default=())


@contextmanager
def building_nothing(allowed: Allowance = "look") -> Iterator[None]:
    """Within this block, a program that reads something cold ends in `ProgramStopped`."""
    global _allowance
    before, _allowance = _allowance, allowed
    try:
        yield
    finally:
        _allowance = before


def allowance() -> Allowance | None:
    """Return None if the user's code may build, as it may not while `is_warm` runs it."""
    outer = current_binder.get()
    return _allowance or ("look" if outer and not outer.resolver.may_fetch else None)


def _restricted(keep: Keep = "all") -> Resolver | None:
    if (allowed := allowance()) is None:
        return None
    resolver = _RESOLVERS[allowed](_start_engine, keep=keep)
    outer = current_binder.get()  # whoever is binding expects `NotCached`
    resolver.stops_program = outer is None or outer.resolver.may_fetch
    return resolver


@contextmanager
def tallying() -> Iterator[Made]:
    """Yield the datasets that get built or fetched within this block, whoever asks for them."""
    made: Made = {}
    token = _tallies.set((*_tallies.get(), made))
    try:
        yield made
    finally:
        _tallies.reset(token)


def tally(folder: Path, status: Status, seconds: float) -> None:
    for made in _tallies.get() if status != "hit" else ():
        made[folder] = (status, seconds)


def _start_engine(
    resolver: Resolver, jobs: int | None = None, ray: str | None = None, checks: bool = False
) -> Engine:
    from cachepipe.engine.engine import Engine

    return Engine(resolver, jobs, ray, checks)


def for_building(
    jobs: int | None = None, refresh: bool = False, ray: str | None = None, keep: Keep = "all"
) -> Resolver:
    start = functools.partial(_start_engine, jobs=jobs, ray=ray, checks=True)
    # With "nothing" a dataset is looked for in the remote. "rows" would only drop downloads.
    restricted = _restricted(keep if keep == "nothing" else "all")
    return restricted or FetchingResolver(start, refresh, keep)


def for_pulling(keep: Keep = "all") -> Resolver:
    return PullingResolver(_start_engine, keep=keep)


def for_iterating() -> Resolver:
    """A pass does not checksum its cached inputs first, unless a build's function makes it."""
    checks = hooks.build_under_way() is not None
    return _restricted() or FetchingResolver(functools.partial(_start_engine, checks=checks))


def for_peeking() -> Resolver:
    """With one job no stage works ahead, so no more is fetched than is asked for."""
    restricted = None if allowance() == "peek" else _restricted()
    return restricted or PeekingResolver(functools.partial(_start_engine, jobs=1))


def for_looking() -> Resolver:
    return Resolver(_start_engine)


def for_declared_key() -> Resolver:
    return AddressResolver(_start_engine)


def for_explaining() -> Resolver:
    return ExplainingResolver(_start_engine)


@contextmanager
def for_captured() -> Iterator[Binder]:
    """Yield a binder for a pipe or dataset that a function captures.

    It fetches only if the dataset that is being bound may fetch. It never refreshes, since the
    function would still read the old rows.
    """
    outer = current_binder.get()
    if outer and not outer.resolver.may_fetch:
        yield outer
        return
    with for_building() as resolver:
        resolver.warming = outer.resolver.warming if outer else set()
        yield replace(outer, resolver=resolver) if outer else Binder(resolver, Store())
