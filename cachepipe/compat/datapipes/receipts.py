"""Whether the files that an `on_disk_cache` made for one item are all there, and sound."""

import json
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cachepipe.compat.datapipes.hashes import Pins
from cachepipe.compat.datapipes.recipes import item_digest
from cachepipe.keys.address import address_key
from cachepipe.store import EntryId, Store
from cachepipe.store.staging import CacheWriteError

_FILES = "files.json"


class Claim(NamedTuple):
    """What `filepath_fn` said of one item."""

    paths: list[str]
    is_list: bool  # a lone path may instead be only a name, for files that land elsewhere
    id: EntryId
    origin: list[int] | None  # the size and time of the item, if it is a file
    item: str  # a digest of the item

    @classmethod
    def of(cls, item: Any, answer: Any) -> "Claim":
        is_list = isinstance(answer, Iterable) and not isinstance(answer, str | bytes)
        paths = list(dict.fromkeys(map(as_path, answer if is_list else [answer])))
        key = address_key("on_disk_cache", is_list, "\0".join(map(os.path.abspath, paths)))
        is_path = isinstance(item, str | os.PathLike) and os.fspath(item) not in paths
        stamp = _stamp(item) if is_path else None
        return cls(
            paths, is_list, EntryId("references", key), stamp and stamp[:2], item_digest(item)
        )


def as_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"A cached file needs a path, not {path!r:.80}. filepath_fn gives one.")
    return str(os.fspath(path))


class Receipts:
    """A receipt lists an item's files, and is written once they have all landed.

    It lies in the store and they do not, so removing it costs a rebuild and never a file.
    """

    def __init__(
        self, pins: Pins | None, extra_check: Callable[[str], object] | None, recipe: str
    ) -> None:
        self.store, self._recipe = Store(), recipe
        self._pins, self._extra_check = pins, extra_check
        self._unfinished: dict[str, set[str]] = {}

    def write(self, claim: Claim, paths: list[str]) -> None:
        files = {path: [_stamp(path), self._pins and self._pins.of(path)] for path in paths}
        with self.store.building(claim.id, os.path.basename(claim.paths[0])) as staging:
            receipt = {"origin": claim.origin, "files": files, "made_by": self._made_by(claim)}
            staging.write(_FILES, json.dumps(receipt).encode())
            self.store.publish(staging, claim.id, replace=True)

    def _made_by(self, claim: Claim) -> list[str]:
        return [claim.item, self._recipe]

    def files_of(self, claim: Claim) -> list[str] | None:
        """Return the item's files in order, or None if they must be made."""
        paths, noted, is_only_a_name = claim.paths, {}, False
        if (receipt := self._read(claim)) is not None:
            is_other = receipt.get("made_by") not in (None, self._made_by(claim))
            if not self._pins and (is_other or claim.origin not in (None, receipt["origin"])):
                return None
            noted = receipt["files"]
            is_only_a_name = not (claim.is_list or _same_paths(list(noted), paths))
            if is_only_a_name:
                paths = list(noted)
            else:  # the same files, which may be spelt another way this time
                noted = dict(zip(paths, noted.values(), strict=True))
        if not all(self._is_sound(path, *noted.get(path, (None, None))) for path in paths):
            return None
        if self._extra_check and not is_only_a_name and not all(map(self._extra_check, paths)):
            return None
        if paths and not (self._pins or (receipt and "made_by" in receipt)):
            # Files of unknown origin are adopted, and follow the item and the pipes from now on.
            with suppress(CacheWriteError):
                self.write(claim, paths)
        return paths

    def _read(self, claim: Claim) -> Any:
        if entry := self.store.find(claim.id, check=True):
            with suppress(FileNotFoundError):  # it is being replaced
                return json.loads((entry.folder / _FILES).read_bytes())
        return None

    def _is_sound(self, path: str, noted: list[int] | None, noted_pin: str | None) -> bool:
        if (stamp := _stamp(path)) is None:
            return False
        if self._pins:
            pin = self._pins.of(path)
            is_known = pin is not None and (stamp, pin) == (noted, noted_pin)
            return is_known or self._pins.digest_on_disk(path) == pin
        return stamp[0] == noted[0] if noted else not self._torchdata_left_unfinished(path)

    def _torchdata_left_unfinished(self, path: str) -> bool:
        """It wrote files in place, with a `.promise` beside each until it was done."""
        folder, name = os.path.split(path)
        if folder not in self._unfinished:
            names = os.listdir(folder or ".")
            self._unfinished[folder] = {n.rpartition(".promise")[0] for n in names}
        return name in self._unfinished[folder] or Path(f"{path}.torchdata_list").exists()


def _same_paths(these: list[str], those: list[str]) -> bool:
    absolute = os.path.abspath
    return len(these) == len(those) and list(map(absolute, these)) == list(map(absolute, those))


def _stamp(path: Any) -> list[int] | None:
    """Return a file's size and times, as a list so that it equals its copy from JSON."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] if is_file else None
