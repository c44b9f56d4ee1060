"""Sending a source's credentials to its own host, and to no other host or log."""

import logging
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import requests

from cachepipe import limits
from cachepipe.sources import urls
from cachepipe.sources.location import Location, request_headers, request_options
from cachepipe.sources.net import http_errors

_is_our_request = ContextVar("is_our_request", default=False)


def _without_secrets(record: logging.LogRecord) -> bool:
    """urllib3 logs each URL with its query. What it logs for other callers is left as it is."""
    if _is_our_request.get():
        record.msg, record.args = urls.scrubbed(record.getMessage()), ()
    return True


for _module in ("connection", "connectionpool", "response"):
    logging.getLogger(f"urllib3.{_module}").addFilter(_without_secrets)


class Session(requests.Session):
    """Decides anew, for each request and each redirect, which credentials go with it.

    Left to itself, requests lets netrc replace an `Authorization` that it was given, drops a given
    `Cookie` at any redirect, and sends every other header on to other hosts.
    """

    def __init__(self, location: Location, url: str) -> None:
        super().__init__()
        self._home = url
        self._private = requests.structures.CaseInsensitiveDict(request_headers(location))
        self._options = {"timeout": limits.TIMEOUT.value, **request_options(location)}
        self._login = self._options.pop("auth", None)
        if not (self._login or self._private.get("Authorization")):
            login = requests.utils.get_auth_from_url(url)
            self._login = login if any(login) else None

    def has_header(self, name: str) -> bool:
        return name in self._private

    def stream_from(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        """Return a response that has a file's bytes, or raise `Refused` or `Interrupted`."""
        options = dict(self._options)
        if self._is_home(url):
            headers = {**headers, **self._private}
            options["auth"] = self._login or (_as_given if self._has_authorization else None)
        else:
            options.pop("cookies", None)
        outside = _is_our_request.set(True)
        try:
            with http_errors.naming_local_causes(url, options):
                response = self.get(url, headers=headers, stream=True, **options)
        finally:
            _is_our_request.reset(outside)
        if response.status_code not in (200, 206):
            response.close()
            is_home = self._is_home(response.url)
            raise http_errors.of_status(response, is_home, is_home and bool(self._private))
        return response

    def rebuild_auth(self, prepared_request: Any, response: requests.Response) -> None:
        headers, is_home = prepared_request.headers, self._is_home(prepared_request.url)
        served_cookies = headers.pop("Cookie", None)
        for name in self._private:
            headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]
        if is_home:
            headers.update({name: v for name, v in self._private.items() if v is not None})
            if self._login:
                prepared_request.prepare_auth(self._login)
        if served_cookies:
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), served_cookies)))

    @property
    def _has_authorization(self) -> bool:
        return bool(self._private.get("Authorization"))

    def _is_home(self, url: str) -> bool:
        return not self.should_strip_auth(self._home, url)  # type: ignore[no-untyped-call]


def _as_given(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """An `auth` that changes nothing. With any `auth`, requests does not consult netrc."""
    return request
