"""From URLs and paths to verified bytes.

A program names its files with `source`: a `Source` is a `location` with mirrors, and a `Listing`
gives many. A pipe holds each as `wanted`, with the digest that it resolved to. `fetch` turns that
into a `file` or into chunks: from the cache, from a `local` path, or through `net` from each of its
`mirrors` in turn. `references` remembers what an unpinned URL or a listing led to, under an address
that `address` and `servers` help to make. `copies` has that checked with the server once in a
process, and `freshness` holds the findings. A `refresh` fetches again whatever the server says.
"""

from cachepipe.sources.fetch import Fetcher
from cachepipe.sources.file import File
from cachepipe.sources.source import Listing, Source
from cachepipe.sources.wanted import SourceChanged, Wanted

__all__ = ["Fetcher", "File", "Listing", "Source", "SourceChanged", "Wanted"]
