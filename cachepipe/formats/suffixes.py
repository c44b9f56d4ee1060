"""The endings of compressed files' names."""

import re

_SUFFIX = re.compile(r"(?<=[^/])\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)
