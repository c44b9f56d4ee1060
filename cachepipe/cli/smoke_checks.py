"""What both kinds of smoke test share: their result, and the cache that they run in."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from cachepipe.cli.options import environment, given_root
from cachepipe.store import Store

Status = Literal["ok", "skipped", "failed", "dead", "page", "changed"]


class Check(NamedTuple):
    dataset: str
    name: str  # "sample", "local files", or a URL
    status: Status
    detail: str
    seconds: float

    @property
    def has_failed(self) -> bool:
        return self.status not in ("ok", "skipped")


@contextmanager
def throwaway_root() -> Iterator[Path]:
    """Make the default cache an empty one, with no mirror or remote to fill it."""
    parent = Store().root if given_root() else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="cachepipe-smoke-", dir=parent) as folder,
        environment(CACHEPIPE_ROOT=folder, CACHEPIPE_MIRROR="", CACHEPIPE_REMOTE=""),
    ):
        yield Path(folder)
