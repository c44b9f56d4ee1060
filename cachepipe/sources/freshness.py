"""What this process has learned of whether its copies of remote files and listings are current.

Each is checked once, and a worker starts with its parent's findings. They are kept only in memory,
so a check that finds no change writes nothing.
"""

import hashlib
import json
import os
import threading
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cachepipe.patterns import regex
from cachepipe.sources import urls
from cachepipe.sources.location import Location, address_of, is_final
from cachepipe.sources.net.transport import is_barred
from cachepipe.store import Store

Facts = Mapping[str, Any]  # of a reference

_COMMIT_IN_URL = regex(
    r"(@|/resolve/|/raw/|/archive/|//raw\.githubusercontent\.com/[^/]+/[^/]+/)[0-9a-f]{40}\b"
)
_COMMIT_OPTIONS = ("commit", "ref", "rev", "revision", "sha")
_COMMIT = regex("[0-9a-f]{40}")


class Findings:
    """Those about one cache. In `validators` and `listings`, None stands for no answer."""

    def __init__(self) -> None:
        self.validators: dict[str, str | None] = {}  # by `subject_of`
        self.verdicts: dict[tuple[str, str], bool] = {}  # by that, and a copy's digest
        self.listings: dict[str, str | None] = {}  # `summary_of` each, by its reference's key
        self.changed_listings: dict[str, dict[str, Any]] = {}  # until they are stored

    def verdict(self, location: Location, facts: Facts) -> bool | None:
        """Return whether the copy that `facts` describe serves, or None if that must be asked."""
        if facts.get("validators") == []:  # its server gave none
            return True
        if (subject := subject_of(location)) in self.validators:
            validator = self.validators[subject]
            if validator is None or validator in facts.get("validators", ()):
                return True
        return self.verdicts.get((subject, facts["digest"]))

    def note(self, location: Location, validator: str | None, digest: str, *, serves: bool) -> None:
        self.verdicts[subject := subject_of(location), digest] = serves
        if validator:
            self.validators[subject] = validator

    def validator(self, location: Location) -> str | None:
        return self.validators.get(subject_of(location))

    def note_validators(self, told: Iterable[tuple[Location, str | None]]) -> None:
        self.validators.update({subject_of(location): validator for location, validator in told})

    def copy(self) -> "Findings":
        copied = Findings()
        vars(copied).update({name: table.copy() for name, table in vars(self).items()})
        return copied


def findings(store: Store) -> Findings:
    by_root = _settings().setdefault("cachepipe", {})
    return by_root.get(store.root) or by_root.setdefault(store.root, Findings())


def for_workers() -> dict[Path, Findings]:
    return {root: each.copy() for root, each in _settings().get("cachepipe", {}).copy().items()}


def inherit(given: dict[Path, Findings]) -> None:
    """Go by another process's findings. A worker may outlive those that it started with."""
    _settings()["cachepipe"] = given


def _settings() -> dict[str, dict[Path, Findings]]:
    """Return the settings that multiprocessing hands to each child, however that is started."""
    from multiprocessing import current_process

    return vars(current_process())["_config"]  # type: ignore[no-any-return]


def may_change(source: Location) -> bool:
    """Whether there is any use in asking for a source's validator, and that is allowed."""
    if source.digest or is_final(source) or urls.is_local(source.url) or is_barred(source.url):
        return False
    versions = (str((source.storage_options or {}).get(name)) for name in _COMMIT_OPTIONS)
    return not (_COMMIT_IN_URL.search(source.url) or any(map(_COMMIT.fullmatch, versions)))


def subject_of(location: Location) -> str:
    """Two tokens share an address, but a server may give each another file. So each is checked."""
    if not (location.headers or "@" in location.url):
        return address_of(location)
    headers = {name: repr(value) for name, value in (location.headers or {}).items()}
    return address_of(location) + summary_of({"url": location.url, "headers": headers})


def summary_of(facts: Facts) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


_turns: dict[Hashable, threading.Lock] = {}
os.register_at_fork(after_in_child=_turns.clear)


def turn(subject: Hashable) -> threading.Lock:
    """Return the lock that keeps two threads from asking the same question."""
    return _turns.setdefault(subject, threading.Lock())
