"""The remote that the environment names. Without one, no other module here is imported."""

import os

from cachepipe.remote import remote


def team_cache() -> "remote.Remote | None":
    url = os.environ.get("CACHEPIPE_REMOTE")
    return remote.Remote(url) if url else None
