"""Local files, which are used where they lie and hashed again only when they change."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachepipe.keys.address import address_key
from cachepipe.reads.digests import Stamp, outwait_clock_tick, stamp_of
from cachepipe.sources import digests, lfs, references
from cachepipe.sources.net.transport import Refused
from cachepipe.store import EntryId, Store
from cachepipe.store.staging import CacheWriteError


def reference_to(path: Path, algorithm: str) -> EntryId:
    return EntryId("references", address_key("local", str(path), algorithm))


def known_digest(store: Store, path: Path, algorithm: str) -> tuple[str, Stamp] | None:
    """Return the remembered digest of an unchanged file.

    A Git LFS pointer has none, so that it is always checked against its source's pin.
    """
    facts = references.recall(store, reference_to(path, algorithm))
    with suppress(OSError):
        if facts and tuple(facts["stamp"]) == (stamp := stamp_of(path)):
            return None if _is_pointer(path, facts) else (facts["digest"], stamp)
    return None


def _is_pointer(path: Path, facts: dict[str, Any]) -> bool:
    if facts["stamp"][0] not in lfs.SIZES:
        return False
    # A record from the first release does not say, so the file is read.
    return bool(facts["lfs_pointer"]) if "lfs_pointer" in facts else lfs.is_pointer_at(path)


def _regular_stamp(path: Path) -> Stamp:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Refused("not a regular file or a folder")
        return stamp_of(path)
    except OSError as error:
        raise Refused(str(error.strerror)) from error


def without_hashing(store: Store, path: Path) -> tuple[str, Stamp]:
    """Return the remembered digest, or else one that stands in for it during a peek."""
    if known := known_digest(store, path, digests.DEFAULT_ALGORITHM):
        return known
    stamp = _regular_stamp(path)
    return digests.stand_in(str(path), stamp), stamp


def digest(
    store: Store, path: Path, algorithm: str, *, may_write: bool = True
) -> tuple[str, Stamp]:
    if known := known_digest(store, path, algorithm):
        return known
    stamp = _regular_stamp(path)
    try:
        outwait_clock_tick(stamp)
        found = digests.of_file(path, algorithm)
        facts: dict[str, Any] = {"digest": found, "stamp": list(stamp)}
        if stamp[0] in lfs.SIZES:
            facts["lfs_pointer"] = lfs.is_pointer_at(path)
        if stamp_of(path) != stamp:
            raise Refused("it changed while it was being read")
    except OSError as error:
        raise Refused(str(error.strerror)) from error
    if may_write:
        with suppress(CacheWriteError):  # a read-only cache still serves what it holds
            references.remember(store, reference_to(path, algorithm), path.name, facts)
    return found, stamp


def left_by_hand(root: Path, folder: str | None, name: str) -> list[Path]:
    """Return where a person, or torchtext, may have put a file. Errors suggest the first."""
    if folder is None:
        return [root / "datasets" / name]
    user_cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    torch_home = os.path.expanduser(os.environ.get("TORCH_HOME", f"{user_cache}/torch"))
    return [base / "datasets" / folder / name for base in (root, Path(torch_home, "text"))]
