"""The remote cache, as static files at any fsspec or HTTP URL.

`remote.Remote` fetches whole entries through `reading`. `push` uploads a dataset through `writing`,
and then moves its name's entry in `pointers`. For a streamed dataset, `layout` says which rows each
file has. `compression` is applied to each file on its way, and `builds` lists what is there.
"""

from typing import TYPE_CHECKING

from cachepipe import lazy_names

if TYPE_CHECKING:
    from cachepipe.remote.remote import Remote
    from cachepipe.remote.team import team_cache

__all__ = ["Remote", "team_cache"]

lazy_names.provide(
    globals(), {"Remote": "remote", "team_cache": "team"}, deferred="builds pointers remote"
)
