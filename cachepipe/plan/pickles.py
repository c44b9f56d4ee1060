"""A pickled chain is for sending to another process, so only its own release may load it."""

import functools
import zlib
from pathlib import Path
from typing import Any

from cachepipe.store.older import refuse_other_release
from cachepipe.version import VERSION


@functools.cache
def _release() -> str:
    """Identify this release's nodes by their source. Two commits may have one version number."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{VERSION}-{zlib.crc32(b''.join(sources)):08x}"


def _require_release(release: str) -> None:
    if release != _release():
        refuse_other_release()


class ReleaseCheck:
    """Comes first in the pickle, so that it runs before any node's class is looked up."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _require_release, (_release(),)


_restore = refuse_other_release  # older pickles name it before their own check
