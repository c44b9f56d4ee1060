"""What an HTTP failure means: whether to try again, how long to wait, and what to tell the user."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import requests
import urllib3

from cachepipe import limits
from cachepipe.sources.net import statuses
from cachepipe.sources.net.transport import (
    Absent,
    Busy,
    CannotResume,
    Forbidden,
    Interrupted,
    NotModified,
    Refused,
)

_LASTING_AT_CLOUDFLARE = {
    525: "Cloudflare cannot make a TLS connection to the server behind it",
    526: "Cloudflare does not trust the certificate of the server behind it",
}
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # in the order that requests reads
_PROXY_LOGIN = "give its login as http://user:password@host:port"


def of_status(response: requests.Response, is_home: bool, had_headers: bool) -> Exception:
    """Explain a status. `is_home` is False if a redirect led away from the source's host."""
    status, headers = response.status_code, response.headers
    reason = f"HTTP {status} {response.reason or ''}".strip()
    if passing := statuses.passing(status, headers, reason):
        return passing
    if status in (401, 403):
        advice = _about_credentials(response, is_home, had_headers)
        return (Forbidden if status == 403 else Refused)(f"{reason}: {advice}")
    if status == 407:
        return Refused(f"{reason}, from {_proxy_for(response.url)}; {_PROXY_LOGIN}")
    if status in _LASTING_AT_CLOUDFLARE:
        return Refused(f"{reason}: {_LASTING_AT_CLOUDFLARE[status]}")
    if status == 304:
        return NotModified(reason)
    if status == 416:
        return CannotResume(reason)
    return (Absent if status in (404, 410) else Refused)(reason)


def _about_credentials(response: requests.Response, is_home: bool, had_headers: bool) -> str:
    host = urlsplit(response.url).hostname
    if response.headers.get("cf-mitigated") == "challenge":
        return "Cloudflare lets only a web browser in, whatever its credentials"
    if response.headers.get("X-Error-Code") == "GatedRepo":
        return (
            "it is gated; ask for access on its page on the Hub, and give a token of that account "
            "that may read gated repositories, in HF_TOKEN or by `hf auth login`"
        )
    if had_headers or "Authorization" in response.request.headers:
        return "the credentials were not accepted; check that they are current and allow this file"
    if not is_home:
        return (
            f"a redirect led to {host}, which wants credentials, and a source's `headers` go to "
            "its own host only; put a login for that host in ~/.netrc, or use its URL directly"
        )
    return (
        "the server wants credentials, or a signed URL has expired; give the source an "
        f"Authorization in its `headers`, or put a login for {host} in ~/.netrc"
    )


def _proxy_for(url: str, given: Mapping[str, str] | None = None) -> str:
    """Name the proxy that serves `url`, and the variable that chose it."""
    proxy = requests.utils.select_proxy(url, getproxies() | dict(given or {}))
    if not proxy:
        return "a proxy"
    names = sorted(n for n, v in os.environ.items() if v == proxy and n.upper().endswith("_PROXY"))
    wanted = f"{url.partition(':')[0].upper()}_PROXY"
    name = next((n for n in names if n.upper() == wanted), names[0] if names else "proxies=")
    return f"the proxy {proxy.rpartition('@')[2].rpartition('://')[2].rstrip('/')} in {name}"


@contextmanager
def naming_local_causes(url: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Explain the failures of a request that lie with this machine's proxy or its CA bundle."""
    bundle = next((f"{n}={os.environ[n]}" for n in _BUNDLE_VARIABLES if os.environ.get(n)), None)
    if isinstance(options.get("verify"), str):
        bundle = f"verify={options['verify']}"
    bad_bundle = f"check {bundle or 'the package certifi'}: it must be a file of PEM certificates"
    try:
        yield
    except requests.exceptions.ProxyError as error:
        proxy = _proxy_for(getattr(error.request, "url", url), options.get("proxies"))
        cause = _root_cause(error)
        bypass = "a host in NO_PROXY is reached without it"
        if not (tunnel := re.match(r"Tunnel connection failed: (\d+)", str(cause))):
            raise Interrupted(f"cannot reach {proxy}: {_described(cause)}; {bypass}") from None
        status = int(tunnel[1])
        kind = Interrupted if status in (429, 503, *statuses.PASSING) else Refused
        advice = _PROXY_LOGIN if status == 407 else bypass
        raise kind(f"{proxy} refused the connection with HTTP {status}; {advice}") from None
    except requests.exceptions.InvalidProxyURL:
        proxy = _proxy_for(url, options.get("proxies"))
        raise Refused(f"{proxy} is malformed; write it as http://host:port") from None
    except requests.exceptions.InvalidSchema as error:
        if "SOCKS" not in str(error):
            raise
        proxy = _proxy_for(url, options.get("proxies"))
        raise Refused(f'{proxy} needs a package (run: pip install "requests[socks]")') from None
    except requests.exceptions.SSLError as error:
        cause = _root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            trusted = bundle or "REQUESTS_CA_BUNDLE, a file of PEM certificates,"
            raise Refused(f"{cause.strerror}; {trusted} names whom to trust") from None
        if getattr(cause, "library", None) in ("X509", "PEM"):
            raise Refused(f"the CA bundle cannot be read; {bad_bundle}") from None
        raise
    except requests.RequestException:
        raise
    except OSError as error:  # requests looks for the files of a TLS connection by itself
        if "CA certificate bundle" in str(error):
            raise Refused(f"the CA bundle does not exist; {bad_bundle}") from None
        raise Refused(str(error)) from None


@contextmanager
def explained(own_timeout: object) -> Iterator[None]:
    """Put the libraries' errors in our own words, as theirs quote the URL and the headers."""
    try:
        yield
    except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
        if isinstance(error, requests.TooManyRedirects):
            raise Refused("the redirects do not end") from None
        if isinstance(error, ValueError):
            raise Refused(f"the URL or a header is malformed ({type(error).__name__})") from None
        if isinstance(cause := _root_cause(error), TimeoutError):
            setting = "timeout=" if own_timeout else limits.TIMEOUT.variable
            seconds = own_timeout or limits.TIMEOUT.value
            reason = f"timed out after {seconds} s of silence ({setting} sets this)"
            raise Interrupted(reason) from None
        is_before_reply = isinstance(error, requests.ConnectionError)
        raise (Busy if is_before_reply else Interrupted)(_described(cause)) from None


def _root_cause(error: BaseException) -> BaseException:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error


def _described(cause: BaseException) -> str:
    return getattr(cause, "strerror", None) or f"the connection broke ({type(cause).__name__})"
