"""The remote cache, as static files at any fsspec or HTTP URL.

`remote.Remote` fetches whole entries through `reading`. `push` uploads a dataset through `writing`,
and then moves its name's entry in `pointers`. For a streamed dataset, `layout` says which rows each
file has. `compression` is applied to each file on its way, and `builds` lists what is there.
"""

from cachepipe.remote.remote import Remote, team_cache

__all__ = ["Remote", "team_cache"]
