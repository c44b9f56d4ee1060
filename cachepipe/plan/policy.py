"""What one use of a pipe may do. Binding and the engine both read it, and neither changes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

# look:  reads the cache and local files, and nothing else
# list:  also lists a remote folder, as the splits of a place need
# pull:  also asks the remote cache, but never a source's own host
# peek:  fetches into temporary folders, and leaves the cache as it is
# build: fetches, builds and stores
Allowance = Literal["look", "list", "pull", "peek", "build"]
Keep = Literal["all", "rows", "nothing"]
Status = Literal["hit", "built", "fetched"]


class Policy(NamedTuple):
    allows: Allowance = "build"
    refresh: bool = False  # whether it trusts nothing but pins
    keep: Keep = "all"
    jobs: int | None = None
    ray: str | None = None
    # Whether cached inputs are read through before use, so that damage never reaches a new entry.
    checks_inputs: bool = False
    # Whether an unpinned URL is identified by its address, so that a key is the same cold or warm.
    by_address: bool = False
    # Whether even a use that only looks asks servers if their files have changed.
    checks_sources: bool = False
    # Whether a build that left items out is no hit, unless this very use has made it.
    retry: bool = False

    @property
    def may_list(self) -> bool:
        return self.allows in ("list", "peek", "build")

    @property
    def may_pull(self) -> bool:
        return self.allows in ("pull", "peek", "build")

    @property
    def may_fetch(self) -> bool:
        return self.allows in ("peek", "build")

    @property
    def may_check(self) -> bool:
        return (self.may_fetch or self.checks_sources) and not (self.refresh or self.by_address)

    @property
    def may_write(self) -> bool:
        return self.allows == "build"


class NotCached(Exception):
    """Something would have to be fetched or built, and the policy does not allow that."""

    def __init__(self, dataset: object = None) -> None:
        self.dataset = dataset  # if that is a cached dataset's rows


# Working out a key can run the user's code, such as a generator of URLs. If that code reads a
# dataset while `is_warm` is only looking, it must not build that dataset either.
is_only_looking: ContextVar[bool] = ContextVar("is_only_looking", default=False)


@contextmanager
def holding_users_code_to(policy: Policy) -> Iterator[None]:
    token = is_only_looking.set(not policy.may_fetch)
    try:
        yield
    finally:
        is_only_looking.reset(token)
