"""From URLs to verified bytes."""

from cachepipe.sources.fetch import Fetcher, SourceChanged, Wanted
from cachepipe.sources.file import File
from cachepipe.sources.source import Listing, Source

__all__ = ["Fetcher", "File", "Listing", "Source", "SourceChanged", "Wanted"]
