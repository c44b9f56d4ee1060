"""Digests as they are declared: `<algorithm>:<hex>`."""

import hashlib
import re
from pathlib import Path
from typing import Any

DEFAULT_ALGORITHM = "sha256"
FOLDER_PREFIX = "folder:"  # before the digest of a folder's names and contents
_HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


def normalized(digest: str) -> str:
    """Accept either letter case, and bare hex, whose length tells the algorithm."""
    named, _, digits = digest.strip().lower().rpartition(":")
    for algorithm, length in _HEX_DIGITS.items():
        if named in ("", algorithm) and re.fullmatch(f"[0-9a-f]{{{length}}}", digits):
            return f"{algorithm}:{digits}"
    forms = ", ".join(f"{name}:<{length} hex digits>" for name, length in _HEX_DIGITS.items())
    raise ValueError(f"{digest!r} is not a digest. Write one of: {forms}.")


def algorithm_of(digest: str | None) -> str:
    return digest.partition(":")[0] if digest else DEFAULT_ALGORITHM


def is_of_folder(digest: str | None) -> bool:
    return digest is not None and digest.startswith(FOLDER_PREFIX)


def hasher(algorithm: str) -> Any:
    return hashlib.new(algorithm, usedforsecurity=False)  # or FIPS builds refuse MD5


def of_file(path: Path, algorithm: str) -> str:
    with open(path, "rb") as file:
        return f"{algorithm}:{hashlib.file_digest(file, lambda: hasher(algorithm)).hexdigest()}"


def stand_in(path: str, stamp: tuple[int, ...]) -> str:
    """Identify a local file without reading it. No cached entry was made from such a digest."""
    return f"unhashed:{stamp}:{path}"
