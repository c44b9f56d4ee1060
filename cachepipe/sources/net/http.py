"""HTTP requests for a file, for the rest of one, and for its ranges."""

import itertools
import re
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import requests

from cachepipe.sources.location import Location, request_options
from cachepipe.sources.net import drive
from cachepipe.sources.net.http_errors import explained
from cachepipe.sources.net.http_session import Session
from cachepipe.sources.net.transport import (
    CHANGED,
    CHUNK_BYTES,
    GZIP_MAGIC,
    GZIP_SUFFIXES,
    BadRange,
    CannotResume,
    Interrupted,
    Ranges,
    ReadRange,
    Refused,
    Reply,
)

_LARGEST_PAGE = 2**18
_LARGEST_RANGE = 4 * 2**20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
# Servers label a .tgz as gzip-encoded, and then the encoded bytes are the file.
_SUFFIXES_OF_ENCODING = {
    "gzip": GZIP_SUFFIXES,
    "x-gzip": GZIP_SUFFIXES,
    "deflate": (),
    "zstd": (".zst", ".tzst"),
    "br": (".br",),
}


@contextmanager
def request(
    location: Location,
    offset: int,
    validator: str | None,
    as_stored: bool,
    unless: str | None = None,
) -> Iterator[Reply]:
    """With `as_stored`, Google Cloud Storage is not left to inflate a file that is named .gz.

    `NotModified` is raised if the file's ETag is `unless`.
    """
    headers = {"Accept-Encoding": "identity"}
    if unless:
        headers["If-None-Match"] = unless
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if validator:
            headers["If-Range"] = validator
    url = drive.direct_url(location.url)
    with _explained(location), Session(location, url) as session, ExitStack() as stack:

        def ask(target: str) -> tuple[requests.Response, Reply]:
            stack.close()
            response = stack.enter_context(session.stream_from(target, headers))
            return response, _reply(response, location.name)

        response, reply = ask(url)
        head = _start_of_page(response, reply)
        if head and (form := drive.form_target(head, response.url)):
            # The form's fields are good once, so each try comes here again and has no ranges.
            response, reply = ask(form)
            head = _start_of_page(response, reply)
            if head and drive.form_target(head, response.url):
                raise Interrupted("Google Drive answered its own form with the form again")
        else:
            may_ask = as_stored and not session.has_header("Accept-Encoding")
            if may_ask and _is_inflated_by_server(response, location.name):
                head = head or next(reply.chunks, b"")
                if not head.startswith(GZIP_MAGIC):  # or it was a gzip file, compressed again
                    headers["Accept-Encoding"] = "gzip"
                    response, reply = ask(url)
                    head, reply = b"", reply._replace(is_transcodable=True)
            if not session.has_header("Range"):
                ranges = _ranges(location, session, response.url, headers["Accept-Encoding"], reply)
                reply = reply._replace(ranges=ranges)
        yield reply._replace(chunks=itertools.chain([head], reply.chunks), headers=response.headers)


def _explained(location: Location) -> AbstractContextManager[None]:
    return explained(request_options(location).get("timeout"))


def _is_inflated_by_server(response: requests.Response, name: str) -> bool:
    """Google Cloud Storage inflates an object labelled gzip, unless the request accepts gzip."""
    return (
        response.headers.get("x-goog-stored-content-encoding") == "gzip"
        and "gzip" not in response.headers.get("Content-Encoding", "")
        and name.endswith(GZIP_SUFFIXES)
    )


def _ranges(location: Location, first: Session, url: str, encoding: str, reply: Reply) -> Ranges:
    """Ranges go to `url`, where the redirects ended, as a site may count each request to itself."""
    etag = reply.etag if reply.etag == reply.validator else None

    @contextmanager
    def connect(checks_version: bool) -> Iterator[ReadRange]:
        def read(start: int, end: int) -> Generator[bytes, None, None]:
            headers = {"Accept-Encoding": encoding, "Range": f"bytes={start}-{end - 1}"}
            if checks_version and etag:
                headers["If-Range"] = etag
            try:
                with _explained(location), session.stream_from(url, headers) as response:
                    if checks_version and response.headers.get("ETag") != etag:
                        raise BadRange(CHANGED)
                    yield from _range_in(response, location.name, start, end, reply.total)
            except CannotResume as error:
                raise BadRange(str(error)) from None

        with Session(location, drive.direct_url(location.url)) as session:
            session.cookies.update(first.cookies)
            yield read

    return Ranges(connect, etag is not None, _LARGEST_RANGE)


def _range_in(
    response: requests.Response, name: str, start: int, end: int, total: int | None
) -> Iterator[bytes]:
    """Yield a reply's bytes, if they are the range that was asked for or the start of it."""
    span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not span or (int(span[1]), int(span[3])) != (start, total) or int(span[2]) >= end:
        raise BadRange("the server did not send the range that was asked for")
    left = int(span[2]) + 1 - start
    if response.raw.length_remaining not in (None, left) or _needs_decoding(response, name):
        raise BadRange("the server sent a range with a body that does not fit it")
    for chunk in _chunks(response):
        if (left := left - len(chunk)) < 0:
            raise BadRange("the server sent more than the range")
        yield chunk


def _start_of_page(response: requests.Response, reply: Reply) -> bytes:
    page = b""
    is_html = "html" in response.headers.get("Content-Type", "")
    if is_html and not reply.start and "Content-Disposition" not in response.headers:
        while len(page) < _LARGEST_PAGE and (chunk := next(reply.chunks, None)):
            page += chunk
    return page


def _reply(response: requests.Response, name: str) -> Reply:
    headers = response.headers
    decode = _needs_decoding(response, name)
    chunks = _chunks(response, decode)
    etag = headers.get("ETag")
    validator = etag if etag and not etag.startswith("W/") else headers.get("Last-Modified")
    disposition = headers.get("Content-Disposition")
    if response.status_code == 200 and "Content-Range" not in headers:  # some parts come as 200
        total = None if decode else response.raw.length_remaining
        return Reply(0, total, validator, chunks, disposition, etag)
    span = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
    if span is None or decode:
        raise CannotResume("the server sent a part of the file without saying which")
    return Reply(int(span[1]), int(span[3]), validator, chunks, disposition, etag)


def _chunks(response: requests.Response, decode: bool = False) -> Iterator[bytes]:
    # read1 hands over what has arrived; read would lose it if the connection then broke.
    return iter(lambda: response.raw.read1(CHUNK_BYTES, decode_content=decode), b"")


def _needs_decoding(response: requests.Response, name: str) -> bool:
    """Labels that are no compression, such as "utf-8" and "aws-chunked", are passed over."""
    labels = re.findall(r"[\w-]+", response.headers.get("Content-Encoding", "").lower())
    for label in labels:
        if label in _SUFFIXES_OF_ENCODING and not name.endswith(_SUFFIXES_OF_ENCODING[label]):
            if label not in response.raw.CONTENT_DECODERS:
                raise Refused(f"the server sent it encoded as {label}, which was not asked for")
            return True
    return False
