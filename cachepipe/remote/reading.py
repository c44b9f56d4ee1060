"""Reading a remote cache's files, with the retries, waits and ranges of a download."""

import os
import re
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from cachepipe.log import log
from cachepipe.progress import Advance
from cachepipe.remote.compression import inflated
from cachepipe.sources import Source, urls
from cachepipe.sources.net.transport import LARGE_BYTES, Absent, Forbidden
from cachepipe.store import FORMAT_VERSION, DamagedEntry, Entry, EntryId, FileInfo, Staging
from cachepipe.store.entry import RECORD

_LARGEST_RECORD = 2**28
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,100}")
_last_large: list[tuple[tuple[Path, EntryId, bytes], Entry]] = []


def url_of(remote: str, entry_id: EntryId, name: str) -> str:
    return urls.below(remote, f"v{FORMAT_VERSION}", *entry_id, name)


def checked_record(record: bytes, folder: Path, entry_id: EntryId) -> Entry:
    """Choosing a build and streaming it each fetch its record, which may list 100,000 files.

    So the last record of many files is kept, and parsed again only if its bytes differ.
    """
    asked = folder, entry_id, record
    listed = next((entry for was_asked, entry in _last_large if was_asked == asked), None)
    if listed is None:
        listed = _with_plain_files(Entry.from_record(record, folder, entry_id))
        if not listed.has_many_files:
            return listed
        _last_large[:] = [(asked, listed)]
    return listed._replace(files=dict(listed.files), meta=dict(listed.meta))


def text_of(listed: Entry) -> bytes:
    """Return an entry's record, without spelling a large one again that was just read."""
    return (
        next((asked[2] for asked, entry in _last_large if entry == listed), b"") or listed.record()
    )


def _with_plain_files(listed: Entry) -> Entry:
    """Its files' names and checksums become paths, so they must be plain."""
    if not _are_plain(listed.files):
        name = next(name for name, info in listed.files.items() if not _are_plain({name: info}))
        raise DamagedEntry(f"its record lists the file {name!r} wrongly")
    return listed


def _are_plain(files: dict[str, FileInfo]) -> bool:
    checksums = [info.checksum for info in files.values()]
    checksums += [info.stored.checksum for info in files.values() if type(info) is not FileInfo]
    others = "".join(checksums).encode(errors="replace").translate(None, b"0123456789abcdef")
    are_checksums = {*map(len, checksums)} <= {32} and not others
    return are_checksums and RECORD not in files and all(map(_PLAIN_NAME.fullmatch, files))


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
        chunks = _chunks(url, _LARGEST_RECORD, is_pinned=False, in_ranges=False)
        return _read_at_once(url, _LARGEST_RECORD) or b"".join(chunks)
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


def _read_at_once(url: str, most: int) -> bytes | None:
    """Return a local file's bytes, or None to leave it to a download, which explains any fault.

    A download takes longer to set up than a small file takes to read.
    """
    if urls.is_local(url):
        with suppress(OSError), open(url, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size <= most and len(data := file.read(size + 1)) == size:
                return data
    return None


def _chunks(
    url: str, most: int, *, is_pinned: bool, in_ranges: bool
) -> Generator[bytes, None, None]:
    if most < LARGE_BYTES and (whole := _read_at_once(url, most)):
        yield whole
        return
    from cachepipe.sources.net.stream import stream

    received = 0
    with closing(stream(Source(url), is_pinned=is_pinned, in_ranges=in_ranges)) as chunks:
        for chunk in chunks:
            if (received := received + len(chunk)) > most:
                raise DamagedEntry(f"a file is longer than {most:,} bytes")
            yield chunk
