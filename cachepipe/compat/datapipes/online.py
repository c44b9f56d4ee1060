"""Pipes from URLs to `(name, stream)`, through the same transfers as `Pipe.download`."""

import email.message
import posixpath
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode, urlsplit

from torch.utils.data.datapipes.utils.common import StreamWrapper

from cachepipe.compat.datapipes.base import DataPipe, OneForOne, method
from cachepipe.compat.datapipes.request_errors import (
    DownloadFailed,
    DriveRefused,
    failure,
    failure_behind,
)
from cachepipe.errors import CachepipeWarning, did_you_mean, warn
from cachepipe.keys.address import address_key
from cachepipe.sources import Source, address, digests, lfs, urls
from cachepipe.sources.credentials import keep_out_of_saved_pickle
from cachepipe.sources.file import stored_name
from cachepipe.sources.location import address_of
from cachepipe.sources.net.partial import partial_download
from cachepipe.sources.net.transfer import transfer
from cachepipe.sources.net.transport import Refused, require_online
from cachepipe.store import Store

_OPTIONS = ("allow_redirects", "auth", "cert", "cookies", "headers", "params", "proxies", "verify")


class Reader(OneForOne):
    """Each pass fetches each URL anew, to a file that is gone once its stream is closed."""

    def __init__(
        self,
        source_datapipe: DataPipe,
        timeout: float | None = None,
        skip_on_error: bool = False,
        **kwargs: Any,
    ) -> None:
        if unknown := sorted(kwargs.keys() - set(_OPTIONS)):
            hint = did_you_mean(unknown[0], _OPTIONS)
            raise TypeError(f"{type(self).__name__} has no argument {unknown[0]!r}. {hint}")
        self.source_datapipe, self.skip_on_error = source_datapipe, skip_on_error
        # Not under the arguments' own names: torch prints such attributes in every error.
        self._headers = kwargs.pop("headers", None)
        self._params = kwargs.pop("params", None)
        self._options = kwargs if timeout is None else {**kwargs, "timeout": timeout}
        self._is_cached = False
        self._skips = 0

    def __getstate__(self) -> Any:
        params = self._params if isinstance(self._params, dict) else None
        keep_out_of_saved_pickle(type(self).__name__, self._headers, params, self._options)
        return super().__getstate__()  # type: ignore[no-untyped-call]

    def _is_drive(self, url: str) -> bool:
        return False

    def __iter__(self) -> Iterator[tuple[str, StreamWrapper]]:
        for url in self.source_datapipe:
            try:
                yield self._fetch(url)
            except DownloadFailed as error:
                if not self.skip_on_error:
                    raise
                self._skips += 1
                warnings.warn(f"{error} It is skipped.", CachepipeWarning, stacklevel=2)

    def _fetch(self, url: str) -> tuple[str, StreamWrapper]:
        shown = urls.redacted(url)
        if not urls.is_http(url):
            kind = "InvalidSchema" if "://" in url else "MissingSchema"
            raise failure(kind, f"{shown} is no HTTP URL. open_files_by_fsspec reads other kinds.")
        require_online(url, shown)
        last_response = deque[Any]([None], maxlen=1)
        source = self._source(url, lambda response, **_: last_response.append(response))
        label = address_key("reader", address_of(source))
        with partial_download(Store(), label, source.name, digests.DEFAULT_ALGORITHM) as partial:
            try:
                transfer(source, partial, allow_pointer=True)
            except Refused as refusal:
                message = f"Could not get {shown}: {refusal}."
                other = DriveRefused if self._is_drive(url) else DownloadFailed
                raise failure_behind(refusal, message, last_response[0]) or other(message) from None
            if lfs.is_pointer(partial.peek(0, lfs.SIZES.stop)):
                warn(f"Check {shown}: {lfs.explanation(url)}.")
            partial.finish()
            stream = open(partial.staging.folder / stored_name(source.name), "rb")  # noqa: SIM115
        name = _served_name(partial.disposition, shown) if self._is_drive(url) else url
        return name, StreamWrapper(stream)

    def _source(self, url: str, on_response: Callable[..., None]) -> Source:
        name = urls.file_name(url)
        # A page in place of a file is refused, but an address like /news/today may well be a page.
        if not (self._is_cached or self._is_drive(url) or posixpath.splitext(name)[1]):
            name = f"{name[:50]}.html"
        if self._params:
            import requests

            url = str(requests.Request("GET", url, params=self._params).prepare().url)
        source = Source(url, name=name, headers=self._headers)
        vars(source)["_request_options"] = {**self._options, "hooks": {"response": on_response}}
        return source


def mark_as_cached(reader: Reader) -> None:
    """Tell a reader that it stands between `on_disk_cache` and `end_caching`."""
    reader._is_cached = True


def request_choices(reader: Reader) -> object:
    """Return what a reader adds to each URL that chooses the file, without credentials."""
    query = (
        urlencode(reader._params, doseq=True)
        if isinstance(reader._params, dict | list)
        else reader._params
    )
    return address.in_headers(reader._headers or {}), address.unsigned(f"http://?{query or ''}")


def skipped_urls(readers: list[Reader]) -> int:
    return sum(reader._skips for reader in readers)


def _served_name(disposition: str | None, shown: str) -> str:
    header = email.message.Message()
    header["Content-Disposition"] = disposition or ""
    name = posixpath.basename(header.get_filename(""))  # a server does not get to choose a folder
    if not urls.is_file_name(name):
        raise DriveRefused(f"{shown} came with no file name. Use the file's download link.")
    return name


@method("read_from_http")
class HttpReader(Reader):
    """Give `(url, stream)` for each URL. The whole file is fetched first, on every pass.

    Args:
        source_datapipe: The URLs.
        timeout: Seconds of silence to wait. The default is `CACHEPIPE_TIMEOUT`.
        skip_on_error: Warn of a URL that fails, and go on without it.
        kwargs: Those of `requests.get`, such as `headers`.
    """


@method("read_from_gdrive")
class GDriveReader(Reader):
    """Give `(the name that Google Drive has for the file, stream)`.

    Args:
        source_datapipe: The URLs.
        timeout: Seconds of silence to wait. The default is `CACHEPIPE_TIMEOUT`.
        skip_on_error: Warn of a URL that fails, and go on without it.
        kwargs: Those of `requests.get`, such as `headers`.
    """

    def _is_drive(self, url: str) -> bool:
        return True


@method("read_from_remote")
class OnlineReader(Reader):
    """Read Google Drive's URLs as `GDriveReader` does, and others as `HttpReader` does.

    Args:
        source_datapipe: The URLs.
        timeout: Seconds of silence to wait. The default is `CACHEPIPE_TIMEOUT`.
        skip_on_error: Warn of a URL that fails, and go on without it.
        kwargs: Those of `requests.get`, such as `headers`.
    """

    def _is_drive(self, url: str) -> bool:
        return urlsplit(url).hostname in ("drive.google.com", "docs.google.com")
