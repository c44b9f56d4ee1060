"""The node that adds to each row the file which it names."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from cachepipe.frozen import frozen
from cachepipe.keys import Function, key_of
from cachepipe.plan.nodes import call_text
from cachepipe.plan.stages import Map
from cachepipe.sources import Source, urls
from cachepipe.sources.location import address_of, path_as_given

_VERSION = 1  # raise it when the same values would give other bytes


def fetch(column: str, into: str, base: Source | None) -> Callable[[Any], Any]:
    """Return one build's function. It is also the stage's `Function`, so its files are watched."""
    from cachepipe.sources.rows.fetcher import RowFetcher

    return RowFetcher(column, into, base)


@frozen
class Fetch(Map):
    column: str
    into: str
    base: Source | None

    spreads_on_cluster = True

    @classmethod
    def of(cls, column: str, into: str, base: Source | None, concurrency: int) -> "Fetch":
        is_remote = base and urls.needs_network(base.url) and len(urls.links_of(base.url)) == 1
        if base and not (is_remote or urls.is_local(base.url)):
            raise ValueError("base must be a local folder, or a folder's URL that is no chain.")
        return cls(Function(fetch), False, column, into, base, concurrency=concurrency)

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("fetch", _VERSION, self.column, self.into, self._address)

    @property
    def _address(self) -> str | None:
        if self.base is None:
            return None
        return path_as_given(self.base) if urls.is_local(self.base.url) else address_of(self.base)

    def __str__(self) -> str:
        return call_text("fetch", repr(self.column), into=self.into)

    def outline(self) -> str:
        return str(self)

    def other_inputs(self) -> list[tuple[str, str]]:
        return [("the base of fetch", key_of(self._address)[:4])]

    def new_caller(self) -> Callable[[Any], Any]:
        return fetch(self.column, self.into, self.base)

    def release(self, caller: Any) -> None:
        caller.close()

    @property
    def lane_limit(self) -> int:
        from cachepipe.sources.net.hosts import CONNECTIONS

        return CONNECTIONS.value

    def lane_of(self, item: object) -> Hashable:
        value = item.get(self.column) if isinstance(item, Mapping) else None
        if isinstance(value, str) and urls.is_http(url := value.strip()):
            return url.split("/", 3)[2].partition("?")[0].rpartition("@")[2].lower()
        return "base"
