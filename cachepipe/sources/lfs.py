"""Git LFS pointers: the few lines of text that a Git repository holds in place of a large file."""

import os
from contextlib import suppress
from pathlib import Path

from cachepipe.patterns import regex
from cachepipe.sources import urls

# Git LFS takes nothing of 1024 bytes or more for a pointer, and the shortest has over 100.
SIZES = range(100, 1024)
_POINTER = regex(
    rb"\s*version (https://(git-lfs|hawser)\.github\.com/spec/v1|http://git-media\.io/v/2)\r?\n"
    rb"([a-z0-9.-]+ .*\n)*oid sha256:[0-9a-f]{64}\r?\n([a-z0-9.-]+ .*\n)*"
    rb"size [0-9]+(\r?\n[a-z0-9.-]+ [^\r\n]*)*\s*"
)


def is_pointer(content: bytes) -> bool:
    return len(content) in SIZES and _POINTER.fullmatch(content) is not None


def is_pointer_at(path: Path) -> bool:
    with suppress(OSError):
        return os.stat(path).st_size in SIZES and is_pointer(path.read_bytes())
    return False


def explanation(url: str) -> str:
    remedy = (
        "run `git lfs pull` in its repository"
        if urls.is_local(url)
        else "use the file's download link, not the link to its raw text"
    )
    return f"it is a Git LFS pointer, not the file that it points to: {remedy}"
