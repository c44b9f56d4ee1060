"""Checking cached copies against their servers, side by side and with as few requests as can be."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cachepipe.log import log
from cachepipe.sources import digests, freshness, urls
from cachepipe.sources.location import Location
from cachepipe.sources.net import hosts, patience, validators
from cachepipe.sources.net.validators import SAMPLE_BYTES, Seen
from cachepipe.store import Entry
from cachepipe.threads import map_in_threads

_AT_ONCE = 32  # in all. Each host has its own limit too
_LEAST_LISTED = 8  # fewer files of a bucket are asked for in one round trip anyway
_LISTING_SECONDS_A_FILE = 0.01  # past this, the folder is so large that single requests are quicker
_BUCKETS = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")


class Copy(NamedTuple):
    location: Location  # where it came from
    reference: Entry
    path: Path  # where it lies, unless it was pruned
    findings: freshness.Findings

    @property
    def digest(self) -> str:
        return str(self.reference.meta["digest"])

    @property
    def validators(self) -> Sequence[str]:
        """Those that came with these bytes, newest first. Older releases recorded none."""
        return self.reference.meta.get("validators", ())  # type: ignore[no-any-return]

    def is_unchecked(self) -> bool:
        return self.findings.verdict(self.location, self.reference.meta) is None


def check(copies: Sequence[Copy]) -> None:
    """Give each of one cache's copies a verdict in its findings."""
    buckets = defaultdict(list)
    for copy in copies:
        url = copy.location.url
        if url.startswith(_BUCKETS) and not {"?", "#"} & set(url) and "::" not in url:
            buckets["/".join(url.split("/")[:3]), repr(copy.location.storage_options)].append(copy)
    list(map_in_threads(_list_together, buckets.values(), _AT_ONCE))
    list(map_in_threads(_check, filter(Copy.is_unchecked, copies), _AT_ONCE))


def _list_together(copies: list[Copy]) -> None:
    """Take the validators of a bucket's files from one listing. If it fails, each is asked for."""
    with freshness.turn(hosts.name_of(copies[0].location.url)):
        known = copies[0].findings
        locations = [
            c.location for c in copies if freshness.subject_of(c.location) not in known.validators
        ]
        if len(locations) >= _LEAST_LISTED:
            infos = patience.or_none(locations[0], lambda: _listed(locations)) or ()
            told = zip(locations, map(validators.in_info, infos), strict=False)
            known.note_validators((location, each) for location, each in told if each)


def _listed(locations: list[Location]) -> list[dict[str, Any]]:
    from fsspec.asyn import sync

    from cachepipe.sources.net import filesystems

    def listing() -> list[dict[str, Any]]:
        filesystem, first = filesystems.opened_afresh(locations[0])
        folder = first.removesuffix(paths[0]).rstrip("/")
        most = patience.seconds() + _LISTING_SECONDS_A_FILE * len(locations)
        # A timeout here ends the listing, which a thread's could not.
        if any("/" in path for path in paths):
            found = sync(filesystem.loop, filesystem._find, folder, detail=True, timeout=most)
        else:
            files = sync(filesystem.loop, filesystem._ls, folder, detail=True, timeout=most)
            found = {info["name"]: info for info in files}
        return [found.get(f"{folder}/{path}", {}) for path in paths]

    names = [location.url.partition("://")[2] for location in locations]
    start = len(os.path.commonpath([name.rpartition("/")[0] for name in names])) + 1
    paths = [name[start:] for name in names]
    return patience.briefly(locations[0], listing, lambda: is_answering(locations[0]))


def is_answering(location: Location) -> bool:
    """Whether a file's server says anything of it, if only that it is gone."""
    from cachepipe.sources.net import filesystems

    def ask() -> None:
        filesystem, path = filesystems.opened(location)
        filesystem.info(path)

    try:
        patience.briefly(location, ask)
    except Exception as error:  # each file system has errors of its own
        return not isinstance(error, patience.Silent)
    return True


def _check(copy: Copy) -> None:
    location, subject = copy.location, freshness.subject_of(copy.location)
    with freshness.turn(subject), hosts.host_of(location.url).slot(hosts.first_rank()):
        if not copy.is_unchecked():
            return
        seen = validators.look(location, next(iter(copy.validators), None), samples=_samples(copy))
        if seen and seen.validator and not _serves(copy, seen):
            again = validators.look_again(location, seen)
            if again is None or again.validator == seen.validator:
                log.info("%s has changed", urls.redacted(location.url))
                copy.findings.note(location, seen.validator, copy.digest, serves=False)
                return
            seen = None  # a validator that differs each time says nothing
        copy.findings.note_validators([(location, seen.validator if seen else None)])
        copy.findings.note(location, None, copy.digest, serves=True)


def _samples(copy: Copy) -> bool:
    """A web server sends the first bytes anyway, if there is no validator to give it."""
    return not copy.validators and urls.is_http(copy.location.url)


def _serves(copy: Copy, seen: Seen) -> bool:
    """A copy with no validator serves unless something shows that the file has changed."""
    if copy.validators:
        return seen.validator in copy.validators
    if (is_same := _has_same_bytes(copy, seen)) is not None:
        return is_same
    if seen.modified and seen.modified > copy.reference.created:
        return has_checksum(copy)
    return True


def is_same_file(copy: Copy) -> bool:
    """Whether a copy that may be another login's is shown to be this one's file."""
    seen = validators.look(copy.location, samples=True)
    if seen is None:
        return False
    is_same = _has_same_bytes(copy, seen)
    if is_same is None and copy.validators:
        is_same = seen.validator in copy.validators
    elif is_same is None:
        is_older = not seen.modified or seen.modified <= copy.reference.created
        is_same = bool(seen.sample and is_older and copy.path.exists()) or has_checksum(copy)
    if is_same:
        copy.findings.note(copy.location, seen.validator, copy.digest, serves=True)
    return is_same


def _has_same_bytes(copy: Copy, seen: Seen) -> bool | None:
    """Return None if the sizes and the first bytes leave that open."""
    if seen.sample is not None and len(seen.sample) < SAMPLE_BYTES:
        hasher = digests.hasher(digests.algorithm_of(copy.digest))
        hasher.update(seen.sample)
        return copy.digest == f"{hasher.name}:{hasher.hexdigest()}"
    try:
        with open(copy.path, "rb") as file:
            is_other_size = seen.size not in (None, os.fstat(file.fileno()).st_size)
            is_other_start = bool(seen.sample) and file.read(SAMPLE_BYTES) != seen.sample
    except OSError:
        return None
    return False if is_other_size or is_other_start else None


def has_checksum(copy: Copy) -> bool:
    if urls.is_http(copy.location.url):
        return False
    from cachepipe.sources.net import checksums

    return checksums.agree(copy.location, copy.digest, copy.path if copy.path.exists() else None)
