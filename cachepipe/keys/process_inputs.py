"""What a function takes from its process, and from no variable of its own."""

import functools
import os
import sys
import time
from collections.abc import Collection, Iterator

from cachepipe.keys import cached_results, generators
from cachepipe.keys.captured_values import is_plain
from cachepipe.keys.fields import is_among
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.labels import short_name
from cachepipe.keys.trace import Trace

_LOCAL_TIME = frozenset(
    {"fromtimestamp", "timestamp", "astimezone", "localtime", "mktime", "ctime", "tzlocal"}
    | {"tzname", "altzone", "get_localzone"}
)
_DAY = 86_400


def digests(trace: Trace, ignored: Collection[str], *, is_keyed: bool) -> dict[str, str]:
    """Return a digest of each such input, by a label that names it."""
    found: dict[str, str] = {}
    for label, value in _inputs(trace, ignored, is_keyed):
        fingerprint = Fingerprint()
        fingerprint.add_leniently([found.get(label), value])
        found[label] = fingerprint.hexdigest()
    return found


def _inputs(trace: Trace, ignored: Collection[str], is_keyed: bool) -> Iterator[tuple[str, object]]:
    for wrapper, _ in trace.wrappers:
        if cached_results.is_cached_function(wrapper) and not is_among(wrapper.__name__, ignored):
            results = cached_results.programs_results(wrapper)
            # `key=` stands for objects, such as a model, but not for data that was read earlier.
            if results := [pair for pair in results if not is_keyed or is_plain(pair)]:
                yield f"what {short_name(wrapper)} has cached", results
    for library in sorted(() if generators.ALL in ignored else trace.generators):
        if generators.is_seeded(library):
            generators.note_seeded(library)
            yield f"the state of {library}'s global generator", generators.state_of(library)
    if trace.calls_hash and (seed := hash_seed()) is not None:
        yield "PYTHONHASHSEED", seed
    if _uses_local_time(trace) and any(offsets := _utc_offsets()):
        yield "the time zone", offsets


def hash_seed() -> int | None:
    """Return the PYTHONHASHSEED that this process was started with, as the hash that it gives."""
    if not sys.flags.hash_randomization:
        return 0
    return hash("seed") if _started_with_seed() else None


@functools.cache
def _started_with_seed() -> bool:
    """Scripts often set the variable themselves, which does nothing to their own process."""
    if sys.flags.ignore_environment:
        return False
    try:
        with open("/proc/self/environ", "rb") as file:
            pairs = (each.partition(b"=") for each in file.read().split(b"\0"))
            return any(name == b"PYTHONHASHSEED" and seed.isdigit() for name, _, seed in pairs)
    except OSError:
        return os.environ.get("PYTHONHASHSEED", "").isdigit()


def _uses_local_time(trace: Trace) -> bool:
    names = trace.read_attributes | {name for name, value in trace.captured if callable(value)}
    return not _LOCAL_TIME.isdisjoint(names)


def _utc_offsets() -> list[int]:
    """Identify the zone by what it does, week by week, as it has other names on other machines."""
    return [time.localtime(day * _DAY).tm_gmtoff for day in range(1, 68 * 365, 7)]
