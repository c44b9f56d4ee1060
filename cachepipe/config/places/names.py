"""What a place's datasets are cached as.

A name is the place's last part. Two places may end alike, and `prune` and `push` go by name, so a
build records whose the name is. A later place then puts its parent folders in front.
"""

import os
from collections.abc import Iterator

from cachepipe.keys.address import address_key
from cachepipe.sources import references, urls
from cachepipe.sources.local.folders import fixed_folder
from cachepipe.store import EntryId, Store

Owner = dict[str, str]

# The names that this process has handed out, which may not be built yet.
_promised: dict[tuple[str, str], Owner] = {}


def name_of(text: str, suffix: str, store: Store) -> tuple[str, tuple[EntryId, Owner]]:
    """Return the name, ending in `suffix`, and the record for its first build to write."""
    url = urls.normalized(text)
    owner = {"place": address_key(urls.redacted(url).rstrip("/"))}
    if urls.is_local(url):
        path = os.path.realpath(url)
        fixed = path if os.path.lexists(path) else fixed_folder(path.replace("{", "*"))
        owner = {"place": address_key(path), "path": fixed or "/"}
    free = None
    for name in (f"{start}{suffix}" for start in _candidates(url, owner["place"])):
        holder = references.recall(store, _record(name)) or _promised.get((str(store.root), name))
        if holder and holder["place"] == owner["place"]:
            break
        has_moved = holder and "path" in holder and not os.path.lexists(holder["path"])
        free = free or (name if not holder or has_moved else None)
    else:
        name = free or name
    _promised[str(store.root), name] = owner
    return name, (_record(name), owner)


def _record(name: str) -> EntryId:
    return EntryId("references", address_key("name of a place", name))


def _candidates(url: str, digest: str) -> Iterator[str]:
    if urls.is_local(url):
        *parents, last = os.path.normpath(url).split("/")
        last = last or "root"
    else:
        _, link, archives = urls.around_path(url)
        whole = archives[2:] if link.endswith("://") and archives else url
        last = urls.file_name(whole)
        path = urls.redacted(urls.around_path(whole)[1]).partition("?")[0].rpartition("://")[2]
        parents = path.rstrip("/").split("/")[:-1]
    parents = [part for part in parents if part and part.isprintable()]
    for count in range(min(len(parents), 2) + 1):
        yield "-".join([*parents[len(parents) - count :], last])
    yield f"{last}-{digest[:8]}"
