"""A team's cache, as static files at any fsspec or HTTP URL."""

from cachepipe.remote.remote import Remote

__all__ = ["Remote"]
