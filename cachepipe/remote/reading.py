"""Reading a remote cache's files, with the retries, waits and ranges of a download."""

import re
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import xxhash

from cachepipe.log import log
from cachepipe.progress import Advance
from cachepipe.remote.compression import inflated
from cachepipe.sources import Source, urls
from cachepipe.sources.net.transport import LARGE_BYTES, Absent, Forbidden
from cachepipe.store import FORMAT_VERSION, DamagedEntry, Entry, EntryId, FileInfo, Staging
from cachepipe.store.entry import RECORD

_LARGEST_RECORD = 2**28
_PLAIN_NAME, _CHECKSUM = re.compile(r"\w[\w.-]{0,100}"), re.compile("[0-9a-f]{32}")
_last_large: dict[tuple[bytes, Path, EntryId], Entry] = {}


def url_of(remote: str, entry_id: EntryId, name: str) -> str:
    return urls.below(remote, f"v{FORMAT_VERSION}", *entry_id, name)


def checked_record(record: bytes, folder: Path, entry_id: EntryId) -> Entry:
    """Choosing a build and streaming it each fetch its record, which may list 100,000 files.

    So the last record of many files is kept, and parsed again only if its bytes differ.
    """
    asked = xxhash.xxh3_128_digest(record), folder, entry_id
    if (listed := _last_large.get(asked)) is None:
        listed = _with_plain_files(Entry.from_record(record, folder, entry_id))
        if not listed.has_many_files:
            return listed
        _last_large.clear()
        _last_large[asked] = listed
    return listed._replace(files=dict(listed.files), meta=dict(listed.meta))


def _with_plain_files(listed: Entry) -> Entry:
    """Its files' names and checksums become paths, so they must be plain."""
    is_name, is_checksum = _PLAIN_NAME.fullmatch, _CHECKSUM.fullmatch
    for name, info in listed.files.items():
        is_plain = is_name(name) and name != RECORD and is_checksum(info.checksum)
        if not is_plain or not (info.stored is info or is_checksum(info.stored.checksum)):
            raise DamagedEntry(f"its record lists the file {name!r} wrongly")
    return listed


def record_at(url: str, *, must_know: bool = False) -> bytes | None:
    """Return None if there is no such record. Any other failure is `Refused`.

    A 403 may mean either. It is a failure only with `must_know`.
    """
    if not (urls.is_http(url) or urls.is_local(url)):
        from cachepipe.sources.net.filesystems import opened

        # One GET, where `stream` starts with a HEAD, whose 403 does not say what was wrong.
        try:
            filesystem, path = opened(Source(url))
            return bytes(filesystem.cat_file(path, start=0, end=_LARGEST_RECORD))
        except Exception as error:  # `stream` retries and explains all the others
            if isinstance(error, FileNotFoundError) if must_know else means_absent(error, url):
                return None
    try:
        return b"".join(_chunks(url, _LARGEST_RECORD, is_pinned=False, in_ranges=False))
    except Absent:
        return None
    except Forbidden:
        if must_know:
            raise
        log.info("%s answers 403, which is taken for a miss", urls.redacted(url))
        return None


def means_absent(error: Exception, url: str) -> bool:
    """Whether a file system's error is its answer for a missing file.

    S3 and Google Cloud Storage answer 403 for one, to a client that may not list the bucket.
    """
    if isinstance(error, FileNotFoundError):
        return True
    if urls.is_local(url) or not isinstance(error, OSError):
        return False
    # S3 also answers 403 to a wrong key or an expired token, with another code. s3fs raises
    # PermissionError for all of them, from botocore's error.
    if isinstance(response := getattr(error.__cause__, "response", None), dict):
        return response.get("Error", {}).get("Code") in ("AccessDenied", "403")
    from cachepipe.sources.net.filesystems import status_of

    return isinstance(error, PermissionError) or status_of(error) == 403


def copy_file(url: str, info: FileInfo, staging: Staging, name: str, advance: Advance) -> None:
    """Write the file at `url` into `staging`, inflated, or raise `DamagedEntry` or `Refused`."""
    # A server may answer ranges wrongly, so a large file is damaged only if it also is when whole.
    for in_ranges in (True, False) if info.stored.size >= LARGE_BYTES else (False,):
        chunks = _chunks(url, info.stored.size, is_pinned=True, in_ranges=in_ranges)
        with staging.create(name) as file, closing(chunks):
            try:
                for chunk in chunks if info.stored is info else inflated(chunks, max(info.size, 0)):
                    advance(file.write(chunk))
            except Absent:
                raise DamagedEntry(f"{name} is missing") from None
        if staging.files[name] == info:
            return
        (staging.folder / name).unlink()
        advance(-staging.files.pop(name).size)
    raise DamagedEntry(f"{name} does not match its checksum")


def _chunks(
    url: str, most: int, *, is_pinned: bool, in_ranges: bool
) -> Generator[bytes, None, None]:
    from cachepipe.sources.net.stream import stream

    received = 0
    with closing(stream(Source(url), is_pinned=is_pinned, in_ranges=in_ranges)) as chunks:
        for chunk in chunks:
            if (received := received + len(chunk)) > most:
                raise DamagedEntry(f"a file is longer than {most:,} bytes")
            yield chunk
