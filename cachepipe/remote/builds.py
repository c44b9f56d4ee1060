"""Finding out which datasets a remote cache holds."""

from collections.abc import Iterable
from contextlib import suppress

from cachepipe.errors import CachepipeError
from cachepipe.remote.remote import Remote
from cachepipe.sources import Source, urls
from cachepipe.sources.net.transport import is_barred
from cachepipe.store import FORMAT_VERSION, DamagedEntry, Entry, EntryId, Store
from cachepipe.store.entry import Kind
from cachepipe.store.store import is_key
from cachepipe.threads import map_in_threads

RECORDS_AT_ONCE = 16


class CannotList(CachepipeError):
    """The remote gives only the files that are asked for by name."""


def listed_keys(remote: Remote, kind: Kind = "datasets") -> list[str]:
    """Return the keys of its datasets, and of pushes that have not ended."""
    if is_barred(remote.url):
        raise CachepipeError(f"Cannot list {remote}, as CACHEPIPE_OFFLINE is set. Unset it.")
    if urls.is_http(remote.url):
        raise CannotList(f"The remote cache {remote} is a web server, which cannot be listed.")
    from cachepipe.sources.net import filesystems

    top = Source(remote.url)
    try:
        filesystem, path = filesystems.opened_afresh(top)
        try:
            names = filesystem.ls(f"{path.rstrip('/')}/v{FORMAT_VERSION}/{kind}", detail=False)
        except FileNotFoundError:
            # A bucket has no empty folders, so only the bucket itself must be there.
            filesystem.ls(path if urls.is_local(remote.url) else path.partition("/")[0])
            return []
    except Exception as error:  # each file system has errors of its own
        reason = "not found" if isinstance(error, FileNotFoundError) else None
        reason = reason or filesystems.reason_for(error, top).rstrip(".")
        raise (CannotList if isinstance(error, PermissionError) else CachepipeError)(
            f"Cannot list the remote cache {remote}: {reason}. Check CACHEPIPE_REMOTE, the "
            "credentials and the permissions."
        ) from None
    return sorted(filter(is_key, {name.rstrip("/").rpartition("/")[2] for name in names}))


def records_of(remote: Remote, store: Store, keys: Iterable[str]) -> list[Entry]:
    """Return those of these datasets that are there. A damaged record is a warning."""

    def read(key: str) -> Entry | None:
        entry_id = EntryId("datasets", key)
        with remote.insisting(entry_id, "Its builds cannot be listed."), suppress(DamagedEntry):
            return remote.read_record(store, entry_id)
        return remote.record(store, entry_id)

    return list(filter(None, map_in_threads(read, dict.fromkeys(keys), RECORDS_AT_ONCE)))
