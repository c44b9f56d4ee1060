"""An index that spares reading every dataset's record to find the builds of one name.

A key is a digest of its dataset's name, among other things, so a row of the index never becomes
untrue. The folder of datasets still says what is there, and a key that the index lacks may have any
name. So it does no harm if the index is old, lost, copied or replaced by a rival's.
"""

import json
import zlib
from contextlib import suppress

import xxhash

from cachepipe.store.entry import Entry, EntryId
from cachepipe.store.staging import CacheWriteError
from cachepipe.store.store import Store, is_key
from cachepipe.store.upkeep.inventory import record_of

_INDEX = "names.index"
_DATASETS_TO_AN_UPDATE = 32
_LEAST_INDEXED = 64


def may_be_named(store: Store, name: str) -> list[EntryId]:
    """List the datasets, without most of those that have another name."""
    codes, code = _read(store), _code_of(name)
    keys = [key for key in store.listing("datasets") if codes.get(key, code) == code]
    return [EntryId("datasets", key) for key in sorted(keys) if is_key(key)]


def builds_named(store: Store, name: str) -> list[Entry]:
    records = (record_of(store, each) for each in may_be_named(store, name))
    return [entry for entry in records if entry and entry.name == name]


def keep_up(store: Store, added: EntryId) -> None:
    """Some new datasets, chosen by their keys, update the index. The others cost nothing."""
    if int(added.key, 16) % _DATASETS_TO_AN_UPDATE:
        return
    if len(ids := store.ids("datasets")) < _LEAST_INDEXED:
        return
    known = _read(store)
    codes = {each.key: known[each.key] for each in ids if each.key in known}
    records = filter(None, (record_of(store, each) for each in ids if each.key not in known))
    codes |= {entry.id.key: _code_of(entry.name) for entry in records}
    text = json.dumps(codes, separators=(",", ":")).encode()
    with suppress(CacheWriteError, OSError), store.staging("names") as staging:
        staging.write(_INDEX, _checksum(text) + b"\n" + text)
        (staging.folder / _INDEX).replace(store.base / _INDEX)


def _read(store: Store) -> dict[str, int]:
    """Return the code of each listed key's name."""
    with suppress(OSError):
        checksum, _, text = (store.base / _INDEX).read_bytes().partition(b"\n")
        if checksum == _checksum(text):
            return dict(json.loads(text))
    return {}


def _code_of(name: str) -> int:
    """The index holds no name, as it outlasts the datasets that are pruned."""
    return zlib.crc32(name.encode(errors="surrogatepass"))


def _checksum(text: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(text).encode()
