"""Choosing a finished build by its name, without the code that made it.

The choice reads only records. It settles the key, so rows are fetched when they are first read, and
a pointer that moves later changes nothing for this dataset or for its copies in workers.
"""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from cachepipe.arrow.declared import Declared
from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.log import log
from cachepipe.pipe.cached_dataset import CachedDataset, _of_entry, absolute_root, checked_target
from cachepipe.plan.notices import warn_if_doubted
from cachepipe.remote import builds as remote_builds
from cachepipe.remote import pointers, team_cache
from cachepipe.store import Entry, EntryId, Store
from cachepipe.store.older import is_older
from cachepipe.store.store import is_key
from cachepipe.store.streamed import streamed_dataset
from cachepipe.store.upkeep.inventory import ambiguous, dataset_records, name_and_digits, record_of
from cachepipe.store.upkeep.name_index import builds_named

if TYPE_CHECKING:
    from cachepipe.remote import Remote

_DIGITS_SHOWN = 8


def chosen_build(
    name: str, key: str | None = None, root: str | os.PathLike[str] | None = None
) -> CachedDataset:
    """Return the build that `key` begins, or else the remote's current one, or the only one."""
    checked_target(name, Declared(None, None))
    store, remote = Store(absolute_root(root)), team_cache()
    if key is None:
        name, key = as_build(name, store, remote)
    if key is None:
        chosen = _current(name, store, remote)
    else:
        chosen = key_of_build(name, key, store, remote)
    log.info("chose the build %s of %s", chosen, name)

    def record(entry_id: EntryId) -> Entry | None:
        return record_of(store, entry_id) or (remote.record(store, entry_id) if remote else None)

    if build := record(EntryId("datasets", chosen)):
        warn_if_doubted(build, record, needs_parents=True)
    return _of_entry(store.root, chosen, name, None)


def as_build(word: str, store: Store, remote: Remote | None) -> tuple[str, str | None]:
    """Return the name and the digits of NAME@KEY, unless the whole word is a dataset's name."""
    name, digits = name_and_digits(word)
    if digits is None or _builds_here(word, store):
        return word, None
    # So many digits match by no accident, and then the remote need not be asked.
    is_here = any(build.id.key.startswith(digits) for build in _builds_here(name, store))
    if remote and not (is_here and len(digits) >= _DIGITS_SHOWN):
        consequence = f"Without the remote, it is not known what {word} names."
        if pointers.require_pointer(remote, store, word, consequence, may_be_denied=True):
            return word, None
    return name, digits


def _checked_digits(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"key must be text, as `cachepipe ls --long` shows it, not {key!r}.")
    if not re.fullmatch(r"[0-9a-fA-F]{1,32}", key):
        raise ValueError(
            f"key={key!r} is not a build's key. Give its 32 hex digits, or the first of them, as "
            "`cachepipe ls --long` shows them."
        )
    return key.lower()


def _current(name: str, store: Store, remote: Remote | None) -> str:
    consequence = (
        f"Without the remote, the current build of {name} is not known. To use one that is here, "
        "give its key= from `cachepipe ls --long`, or set CACHEPIPE_OFFLINE=1."
    )
    if remote and (pointer := pointers.require_pointer(remote, store, name, consequence)):
        return pointer.key
    builds = _builds_here(name, store)
    if not builds:
        raise _not_found(name, store, remote)
    builds = [build for build in builds if not is_older(build)] or builds
    if len(builds) > 1:
        raise CachepipeError(
            f"The cache at {store.root} has {len(builds)} builds of {name}:\n{_listed(builds)}\n"
            f"Choose one, as with key={builds[0].id.key[:8]!r}. Or keep only the last built, with "
            "`cachepipe prune --superseded`."
        )
    return builds[0].id.key


def key_of_build(name: str, start: str, store: Store, remote: Remote | None) -> str:
    """Return the key that begins with `start`, of a build that is here or in the remote."""
    digits = _checked_digits(start)
    builds = _builds_here(name, store)
    keys = [build.id.key for build in builds if build.id.key.startswith(digits)]
    pushed: list[str] = []
    if remote and not keys:
        if is_key(digits):  # which also finds what was pushed before there were pointers
            record = remote.record(store, EntryId("datasets", digits))
            keys = [digits] if record and record.name == name else []
        if not keys and (pointer := pointers.read_pointer(remote, store, name)):
            pushed = [pointer.key, *pointer.earlier]
            keys = [key for key in pushed if key.startswith(digits)]
        if not (keys or is_key(digits) or remote.fault):  # it may never have been the current one
            with suppress(CachepipeError):
                alike = (key for key in remote_builds.listed_keys(remote) if key.startswith(digits))
                records = remote_builds.records_of(remote, store, alike)
                keys = [record.id.key for record in records if record.name == name]
    if len(keys) == 1:
        return keys[0]
    if keys:
        raise ambiguous(name, digits, keys)
    if not (builds or pushed):
        raise _not_found(name, store, remote)
    lines = [f"No build of {name} has a key that begins with {digits}. Choose one of these:"]
    lines += [_listed(builds)] if builds else []
    lines += [f"  {key}  pushed to {remote}" for key in pushed[:10]]
    raise CachepipeError("\n".join(lines))


def _builds_here(name: str, store: Store) -> list[Entry]:
    """Return them newest first."""
    streamed = (streamed_dataset(store, each) for each in store.ids("streamed"))
    known = {entry.id: entry for entry in (*filter(None, streamed), *builds_named(store, name))}
    builds = [entry for entry in known.values() if entry.name == name]
    return sorted(builds, key=lambda entry: entry.created, reverse=True)


def _listed(builds: list[Entry]) -> str:
    return "\n".join(
        f"  {build.id.key}  {build.meta['rows']:,} rows, "
        f"built {datetime.fromtimestamp(build.created):%Y-%m-%d %H:%M:%S}"
        for build in builds
    )


def _not_found(name: str, store: Store, remote: Remote | None) -> CachepipeError:
    names = sorted({entry.name for entry in dataset_records(store)})
    parts = [f"The cache at {store.root} has no dataset named {name!r}."]
    parts += [did_you_mean(name, names)] if names else []
    if remote is None:
        parts.append(
            "from_cache builds nothing: warm it first, or set CACHEPIPE_REMOTE to where it was "
            "pushed."
        )
    elif remote.fault:
        parts.append(f"The remote cache {remote} {remote.fault}.")
    else:
        parts.append(
            f"The remote cache {remote} shows no pointer for it either. Run `cachepipe push "
            f"{shlex.quote(name)}` where it was built, and check that this machine may read the "
            "remote."
        )
    return CachepipeError(" ".join(parts))
