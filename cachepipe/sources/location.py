"""Where one file can be had, and the address under which the cache knows it.

What only cachepipe asks of a location is a function here, so that `Source` shows users no more than
its documented fields.
"""

import os
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, ClassVar, TypeVar

from cachepipe.frozen import frozen
from cachepipe.keys.address import address_key
from cachepipe.reads.hooks import observer
from cachepipe.sources import address, environment, urls

L = TypeVar("L", bound="Location")


@frozen
class Location:
    """A `Source` without its mirrors. See that class for the fields."""

    url: str
    digest: str | None
    name: str
    headers: Mapping[str, str] | None = field(hash=False)
    storage_options: Mapping[str, Any] | None = field(hash=False)
    key: str | None
    # Defaults for what few instances have. Each is explained by the function that reads it.
    _relative_to: ClassVar[str | None] = None
    _request_options: ClassVar[Mapping[str, Any]] = {}
    _is_listed_as_empty: ClassVar[bool] = False
    _is_final: ClassVar[bool] = False
    _formerly: ClassVar[tuple[str, ...]] = ()

    def __getstate__(self) -> dict[str, Any]:
        from cachepipe.sources.credentials import keep_out_of_saved_pickle

        keep_out_of_saved_pickle(self.url, self.headers, self.storage_options)
        return vars(self)


def working_folder_of(source: Location) -> str | None:
    """Return the working folder of that moment, if the program gave a relative path."""
    return source._relative_to


def path_as_given(source: Location) -> str:
    """Return a local file's path, relative or absolute as the program gave it."""
    return os.path.relpath(source.url, source._relative_to) if source._relative_to else source.url


def note_use(source: Location) -> None:
    """Watch a local source of a pipe that a function makes. A hit would not open the file."""
    if (watching := observer.get()) and urls.is_local(source.url):
        watching.opened(path_as_given(source))


def is_listed_as_empty(source: Location) -> bool:
    """Whether a listing gave the file with no bytes, so that an empty reply is no failure."""
    return source._is_listed_as_empty


def is_final(source: Location) -> bool:
    """Whether it is known never to change, although it has no digest, as in the catalog."""
    return source._is_final


def as_final(source: L) -> L:
    vars(source)["_is_final"] = True
    return source


def request_options(source: Location) -> Mapping[str, Any]:
    """Return the keywords for requests' `get` that compat's HttpReader set. They are in no key."""
    return source._request_options


def request_headers(source: Location) -> dict[str, str]:
    """Return the headers to send. Raises `Refused` if one needs a variable that is unset."""
    return environment.filled_in(source.headers or {})


def hub_revision(source: Location) -> str | None:
    """Return the `revision` in the storage options of a file on the Hub."""
    from cachepipe.sources import servers

    if not (source.storage_options and urls.is_hub_file(urls.links_of(source.url)[-1])):
        return None
    options = dict(servers.links_with_options(source.url, source.storage_options))["hf"]
    revision = options.get("revision")
    if isinstance(revision, environment.FromEnvironment):
        return revision.value() or f"${revision.variable}"  # the Hub says that it has none
    return None if revision is None else str(revision)


def address_of(source: Location) -> str:
    """Return a digest of all that chooses a source's file, and of none of its credentials."""
    shared = shared_address(source)
    if source.key is not None or not (
        "@" in source.url or source.headers or source.storage_options
    ):
        return shared
    caller = address.of_caller(source.url, source.headers or {}, source.storage_options or {})
    return address_key("caller", shared, *caller) if caller else shared


def shared_address(source: Location) -> str:
    """Return the address without the login's name, and without any header of unknown meaning."""
    written = _written_address(source)
    if urls.is_local(source.url) or urls.is_http(source.url):
        return written
    found, revision = servers_of(source), hub_revision(source)
    return address_key("served", written, found, revision) if found or revision else written


def servers_of(source: Location) -> list[str]:
    """Return the accounts and endpoints that the environment adds to a source's address."""
    from cachepipe.sources import servers

    if source.key is not None:
        return []
    return servers.from_environment(source.url, source.storage_options or {})


def other_addresses(source: Location) -> list[str]:
    """Return the addresses under which the cache may have the same file, or quite another.

    A Hub file that a listing gave a commit was formerly at other commits, and on its branch.
    """
    if urls.is_local(source.url):
        return []
    locations = [*(replace(source, url=url) for url in source._formerly), source]
    derivations = (address_of, shared_address, _written_address)
    found = [derive(location) for location in locations for derive in derivations]
    own = found[-3]
    return [each for each in dict.fromkeys(found) if each != own]


def _written_address(source: Location) -> str:
    """Return the part of an address that the program writes out."""
    url, options = source.url, dict(source.storage_options or {})
    chosen = address.in_headers(source.headers or {}) if urls.is_http(url) else []
    if not urls.is_local(url):
        chosen += address.in_options(options, places=source.key is None)
    # `chosen` is spread out, so that an address with none stays what it has always been.
    if source.key is not None:
        return address_key("key", source.key, *chosen)
    options |= options.get("client_kwargs") or {}
    server = [urls.without_login(str(options.get(name, ""))) for name in address.SERVER_OPTIONS]
    return address_key(
        "url", urls.without_login(url), server, *address.in_url(url, options), *chosen
    )
