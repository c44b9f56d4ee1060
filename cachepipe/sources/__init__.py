"""From URLs and paths to verified bytes.

A program names its files with `source`: a `Source` is a `location` with mirrors, and a `Listing`
gives many. A pipe holds each as `wanted`, with the digest that it resolved to. A hit asks only
what is `known` of that. `fetch` turns it into a `file` or into chunks: from the cache, from a
`local` path, or through `net` from each of its `mirrors` in turn. `references` remembers what an
unpinned URL or a listing led to, under an address that `address` and `servers` help to make.
`copies` has that checked with the server once in a process, and `freshness` holds the findings. A
`refresh` fetches again whatever the server says.
"""

from typing import TYPE_CHECKING

from cachepipe import lazy_names

if TYPE_CHECKING:
    from cachepipe.sources.fetch import Fetcher
    from cachepipe.sources.file import File
    from cachepipe.sources.source import Listing, Source
    from cachepipe.sources.wanted import SourceChanged, Wanted

__all__ = ["Fetcher", "File", "Listing", "Source", "SourceChanged", "Wanted"]

_HOMES = {
    "Fetcher": "fetch",
    "File": "file",
    "Listing": "source",
    "Source": "source",
    "SourceChanged": "wanted",
    "Wanted": "wanted",
}

lazy_names.provide(
    globals(), _HOMES, deferred="address copies environment failed file freshness lfs refresh"
)
