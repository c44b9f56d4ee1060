"""One use of pipes and datasets, and the policy that each kind of use has."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Self, TypeVar

from cachepipe import threads
from cachepipe.errors import ProgramStopped
from cachepipe.plan.bind import Answers, Binder, check_sources, current_binder
from cachepipe.plan.policy import Allowance, Keep, NotCached, Policy, is_only_looking
from cachepipe.reads import hooks
from cachepipe.store import Store, io_errors

if TYPE_CHECKING:
    from cachepipe.engine.run.session import Session

T = TypeVar("T")


class Use:
    """One `warm`, one first use of a dataset, or one pass over a pipe, as a `with` block.

    The engine is imported only when `session` is asked for, so a hit does without it.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self.answers = policy, Answers()
        self.warming: set[str] = set()  # the names of the datasets that are built side by side
        self.stops_program = False  # whether `NotCached` leaves the block as `ProgramStopped`
        self._session: Session | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    @property
    def session(self) -> "Session":
        from cachepipe.engine.run.session import Session

        with self._lock:
            if self._is_closed:
                raise threads.Cancelled
            self._session = self._session or Session.start(self.policy, self.answers, self.warming)
            return self._session

    def binder(self, store: Store) -> Binder:
        return Binder(self.policy, self.answers, store)

    def until_known(self, store: Store, ask: Callable[[Binder], T]) -> T:
        """Return what `ask` gives once its binder meets nothing unknown."""
        while True:
            with (binder := self.binder(store)).as_current():
                answer = ask(binder)
            if not check_sources(binder.unknown, self.policy):
                break
        if not binder.unknown:
            return answer
        if not any(each.is_within(self.policy) for each in binder.unknown):
            raise NotCached
        from cachepipe.engine.build import miss

        return miss.until_known(ask, binder, self.session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        with self._lock:  # drop it, or a cycle would keep the build's inputs mapped
            session, self._session, self._is_closed = self._session, None, True
        if session:
            session.close()
        if self.stops_program and isinstance(error, NotCached):
            raise ProgramStopped(error.dataset) from None
        if error and (failure := io_errors.explained(error)) is not error:
            raise failure from error


# What a command asks of the user's program while that describes its datasets. It holds for the
# whole process, as a program may start threads.
_command = Policy()
_commands_answers: Answers | None = None
_refreshes: list[None] = []  # one item for each dataset that the program is opening with a refresh


@contextmanager
def commanding(policy: Policy, answers: Answers | None = None) -> Iterator[None]:
    """Within this block, what the user's program opens by itself follows `policy`.

    If that allows no build, a program that reads something cold ends in `ProgramStopped`.
    """
    global _command, _commands_answers
    before = _command, _commands_answers
    _command, _commands_answers = policy, answers
    try:
        yield
    finally:
        _command, _commands_answers = before


def allowance() -> Allowance:
    """Return what the user's code may do now."""
    return "look" if _command.allows == "build" and is_only_looking.get() else _command.allows


def within_command(policy: Policy) -> Use:
    """Return a use with that policy, or with as much of it as the running command allows."""
    allowed = allowance()
    if allowed in ("build", policy.allows):
        return Use(policy._replace(jobs=policy.jobs or _command.jobs))
    # With "nothing" a dataset is looked for in the remote. "rows" would only drop downloads.
    keep: Keep = "nothing" if policy.keep == "nothing" else "all"
    use = Use(Policy("list" if allowed == "peek" else allowed, keep=keep))
    use.stops_program = not is_only_looking.get()  # whoever is looking expects `NotCached`
    return use


def for_building(
    jobs: int | None = None,
    refresh: bool = False,
    ray: str | None = None,
    keep: Keep = "all",
    retry: bool = False,
) -> Use:
    policy = Policy("build", refresh, keep, jobs, ray, checks_inputs=True, retry=retry)
    return within_command(policy)


@contextmanager
def for_opening() -> Iterator[Use]:
    """Yield the use of a dataset that the program reads, with the options of a running `warm`.

    A dataset that a build's function reads is neither refreshed nor retried, as its key is in that
    build's key.
    """
    refresh, retry = (asked and not _refreshes for asked in (_command.refresh, _command.retry))
    marks = [None] if refresh or retry else []
    with for_building(refresh=refresh, ray=_command.ray, retry=retry) as use:
        if marks and (shared := _commands_answers):  # so that nothing is fetched or retried twice
            own = use.answers
            own.digests, own.failed, own.built = shared.digests, shared.failed, shared.built
        _refreshes.extend(marks)
        try:
            yield use
        finally:
            del _refreshes[: len(marks)]


def for_iterating() -> Use:
    """A pass does not checksum its cached inputs first, unless a build's function makes it."""
    return within_command(Policy(checks_inputs=hooks.build_under_way() is not None))


def for_peeking() -> Use:
    """With one job no stage works ahead, so no more is fetched than is asked for."""
    return within_command(Policy("peek", jobs=1))


def captured(store: Store, ask: Callable[[Binder], T]) -> T:
    """Bind a pipe or a dataset that a function captures, as part of that function's fingerprint.

    It is never refreshed or retried, since the function would still read the old rows.
    """
    if outer := current_binder.get():
        policy = outer.policy._replace(refresh=False, retry=False)
        return ask(replace(outer, store=store, policy=policy))
    with for_building() as use:
        return use.until_known(store, ask)
