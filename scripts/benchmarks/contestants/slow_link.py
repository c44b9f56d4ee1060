"""A tar on a slow link: its first samples, or all of it. Arguments: step, URL, digest.

Imports are not timed.
"""

import importlib
import itertools
import json
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Samples = Callable[[], Iterable[dict[str, Any]]]


def with_webdataset(url: str) -> Samples:
    from webdataset import WebDataset

    return lambda: itertools.islice(WebDataset(url, shardshuffle=False), 3)


def import_the_rest() -> None:
    """Import what cachepipe would import on first use, whatever this version calls its modules."""
    import cachepipe

    package = Path(cachepipe.__file__).parent
    for path in sorted(package.rglob("[!_]*.py")):
        parts = path.relative_to(package).with_suffix("").parts
        if parts[0] not in ("compat", "torch"):
            importlib.import_module(".".join(("cachepipe", *parts)))


def with_cachepipe(step: str, url: str, digest: str) -> Samples:
    from cachepipe import Pipe, Source

    import_the_rest()
    tar = Pipe([Source(url, digest=digest)])
    if step == "head":
        return lambda: tar.download().extract().group().head(3)
    return lambda: tar.download(keep=False).extract(layout="stream").group()


if __name__ == "__main__":
    step, url, digest = sys.argv[1:]
    samples = with_webdataset(url) if step == "webdataset" else with_cachepipe(step, url, digest)
    started = time.perf_counter()
    total = sum(zlib.crc32(sample["jpg"]) for sample in samples())
    print("\n" + json.dumps({"sum": total, "seconds": time.perf_counter() - started}))
