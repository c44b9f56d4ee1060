"""From URLs to verified bytes.

`fetch` turns a `source` into a `file`: from the cache, from a `local` path, or by a `transfer` from
each URL in turn. A transfer makes `attempt`s until a `partial` download is whole, and may use
`ranges`, within the connections that `hosts` allows. `http` and `fsspec_files` make the requests.
`references` remembers what an unpinned URL led to.

`folders` and `remote_folders` list files. `tree`, `many` and `ledger` make many local files cheap.
"""

from cachepipe.sources.fetch import Fetcher
from cachepipe.sources.file import File
from cachepipe.sources.source import Listing, Source
from cachepipe.sources.wanted import SourceChanged, Wanted

__all__ = ["Fetcher", "File", "Listing", "Source", "SourceChanged", "Wanted"]
