"""Which account or endpoint the environment chooses for a URL.

`s3://bucket/a` is another file under another `AWS_ENDPOINT_URL`. The rules here repeat those of
botocore, gcsfs, adlfs and huggingface_hub, since a hit must not import these. A service's own
endpoint counts as no choice, and no credential is ever part of the answer.
"""

import contextvars
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from cachepipe.patterns import regex
from cachepipe.sources import urls
from cachepipe.sources.environment import FromEnvironment

Options = Mapping[str, Any]

_SERVER_OPTIONS = ("endpoint_url", "endpoint", "host", "port", "account_name", "account_host")
_DEFAULT_HUB = "https://huggingface.co"
_AZURE_ACCOUNT = regex(r"(?:az|abfss?)://(?:[^/@]*@)?([^/@]+)\.(?:dfs|blob)\.core\.windows\.net")
_TRUE_TO_HUB = ("1", "ON", "YES", "TRUE")
# Each of these groups of regions has bucket names of its own.
_AWS_PARTITION = regex(r"cn|us-gov|(us|eu)-iso[a-z]?|eusc")


class _Environment(NamedTuple):
    variables: Mapping[str, str]
    aws_files: tuple[str, ...] = ()  # the config, and the credentials, which may name one too
    may_configure_fsspec: bool = False


_NONE = _Environment({})


def from_environment(url: str, options: Options) -> list[str]:
    """Return the server of each link of `url`, where the environment has a say in it."""
    # os.environ decodes on each look-up, which would double the time of a hit on many URLs.
    now = _environment(tuple(getattr(os.environ, "_data", os.environ).items()))
    found = []
    for protocol, given in links_with_options(url, options):
        rule, protocols = _RULES.get(protocol, (_any_server, (protocol,)))
        server = rule(_values({**_fsspec_settings(protocols, now), **given}), now)
        if server and server != rule(_values(given, reads_variables=False), _NONE):
            found.append(_without_secrets(server))
    return found


@functools.lru_cache(1)
def _environment(state: object) -> _Environment:
    variables = dict(os.environ)

    def path(variable: str, usual: str) -> str:
        return os.path.expanduser(os.path.expandvars(variables.get(variable, usual)))

    config = path("AWS_CONFIG_FILE", "~/.aws/config")
    credentials = path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
    is_set = any(name.startswith("FSSPEC_") for name in variables.keys() - {"FSSPEC_CONFIG_DIR"})
    has_files = os.path.isdir(path("FSSPEC_CONFIG_DIR", "~/.config/fsspec"))
    return _Environment(variables, (config, credentials), is_set or has_files)


@functools.lru_cache
def _without_secrets(server: str) -> str:
    return urls.redacted(server).partition("?")[0].rstrip("/")


def links_with_options(url: str, options: Options) -> Iterator[tuple[str, Options]]:
    """Yield the protocol of each file system that a URL is read through, with its options."""
    for position, link in enumerate(urls.links_of(url)):
        protocol = link.partition("://")[0]
        outer = options.get("target_options") if position else options
        own = {**_mapping(outer), **_mapping(options.get(protocol))}
        if account := _AZURE_ACCOUNT.match(link):
            own.setdefault("account_name", account[1])
        yield protocol, own
        for role, path in (("target", own.get("fo")), ("remote", None)):
            inner = own.get(f"{role}_protocol") or (isinstance(path, str) and path)
            if isinstance(inner, str):
                yield from links_with_options(inner, _mapping(own.get(f"{role}_options")))


def _mapping(value: object) -> Options:
    return value if isinstance(value, Mapping) else {}


def _values(options: Options, *, reads_variables: bool = True) -> dict[str, Any]:
    """Return the options that are set, with those in `client_kwargs` among them."""
    values = {}
    for name, value in (*_mapping(options.get("client_kwargs")).items(), *options.items()):
        if isinstance(value, FromEnvironment):
            value = value.value() if reads_variables else None
        if value:
            values[name] = value
    return values


def _any_server(options: Options, environment: _Environment) -> str | None:
    return " ".join(str(options[name]) for name in _SERVER_OPTIONS if name in options)


def _s3(options: Options, environment: _Environment) -> str | None:
    if "endpoint_url" in options:
        return str(options["endpoint_url"])
    variables = environment.variables
    name = options.get("profile") or _first(variables, "AWS_DEFAULT_PROFILE", "AWS_PROFILE")
    profile = _aws_profile(name or "default", environment.aws_files)
    is_ignored = variables.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or profile.get(
        "ignore_configured_endpoint_urls", ""
    )
    endpoint = _first(variables, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if (endpoint := endpoint or profile.get("endpoint_url")) and is_ignored.lower() != "true":
        return endpoint
    region = options.get("region_name") or variables.get("AWS_DEFAULT_REGION")
    partition = _AWS_PARTITION.match(region or profile.get("region", ""))
    return partition and f"aws-{partition[0]}"


def _gcs(options: Options, environment: _Environment) -> str | None:
    variables = environment.variables
    emulator = variables.get("STORAGE_EMULATOR_HOST")
    if endpoint := options.get("endpoint_url") or (emulator != "default" and emulator):
        return endpoint if "://" in endpoint else f"http://{endpoint}"
    universe = variables.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or "googleapis.com"
    return None if universe == "googleapis.com" else f"https://storage.{universe}"


def _azure(options: Options, environment: _Environment) -> str | None:
    """A connection string goes before an account's name, even one in the options or the URL."""
    variables = environment.variables
    if text := options.get("connection_string") or variables.get("AZURE_STORAGE_CONNECTION_STRING"):
        pairs = (field.strip().partition("=") for field in str(text).split(";"))
        fields = {name.lower(): value for name, _, value in pairs}
        if fields.get("usedevelopmentstorage") == "true":
            return "http://127.0.0.1:10000/devstoreaccount1"
        suffix = fields.get("endpointsuffix", "core.windows.net")
        return fields.get("blobendpoint") or f"https://{fields.get('accountname')}.blob.{suffix}"
    if "account_host" in options:
        return f"https://{options['account_host']}"
    account = options.get("account_name") or variables.get("AZURE_STORAGE_ACCOUNT_NAME")
    return account and f"https://{account}.blob.core.windows.net"


def _hub(options: Options, environment: _Environment) -> str | None:
    if "endpoint" in options or environment is _NONE:
        return options.get("endpoint")
    variables = environment.variables
    # The library reads its variables once, when it is imported.
    endpoint = getattr(sys.modules.get("huggingface_hub.constants"), "ENDPOINT", None)
    if not endpoint and variables.get("HUGGINGFACE_CO_STAGING", "").upper() in _TRUE_TO_HUB:
        return "https://hub-ci.huggingface.co"
    endpoint = endpoint or variables.get("HF_ENDPOINT", _DEFAULT_HUB).rstrip("/")
    return None if endpoint == _DEFAULT_HUB else endpoint


_RULES: dict[str, tuple[Callable[[Options, _Environment], str | None], tuple[str, ...]]] = {
    protocol: (rule, protocols)
    for rule, protocols in [
        (_s3, ("s3", "s3a")),
        (_gcs, ("gs", "gcs")),
        (_azure, ("abfs", "az", "abfss")),
        (_hub, ("hf",)),
    ]
    for protocol in protocols
}


def _first(variables: Mapping[str, str], *names: str) -> str | None:
    return next(filter(None, map(variables.get, names)), None)


def _fsspec_settings(protocols: tuple[str, ...], environment: _Environment) -> dict[str, Any]:
    """Return the default options in fsspec's variables and files, which it reads on import."""
    if not (environment.may_configure_fsspec or "fsspec.config" in sys.modules):
        return {}
    from fsspec.config import conf

    return {name: value for each in protocols for name, value in conf.get(each, {}).items()}


def _aws_profile(name: str, files: tuple[str, ...]) -> dict[str, str]:
    profile: dict[str, str] = {}
    in_config = (f"profile {name}", "default" if name == "default" else "")
    for path, sections in zip(files, (in_config, (name,)), strict=False):
        try:
            status = os.stat(path)
        except OSError:
            continue
        # In a context of its own, the file is not taken for an input of the user's function.
        found = contextvars.Context().run(_aws_file, path, status.st_size, status.st_ctime_ns)
        for section in sections:
            profile |= found.get(section, {})
    return profile


@functools.lru_cache(8)
def _aws_file(path: str, *stamp: int) -> dict[str, dict[str, str]]:
    """Return what each section says of its endpoint, and nothing else of it."""
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read(path)
    except (configparser.Error, UnicodeError):
        return {}  # botocore refuses it too, and says why
    names = ("endpoint_url", "ignore_configured_endpoint_urls", "region")
    found = {}
    for title, section in parser.items():
        found[title] = {name: section[name] for name in names if name in section}
        of_s3 = parser.get(f"services {section.get('services')}", "s3", fallback="")
        if endpoint := re.search(r"^\s*endpoint_url\s*=\s*(\S+)", of_s3, re.MULTILINE):
            found[title]["endpoint_url"] = endpoint[1]
    return found
