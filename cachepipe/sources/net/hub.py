"""Files at hf:// URLs.

huggingface_hub's file system resolves the path and finds the token. The bytes then come through our
HTTP code, since that file system lists a file's folder to open it, and the Hub limits such calls.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from cachepipe.sources import urls
from cachepipe.sources.net import commits, filesystems
from cachepipe.sources.net.transport import Refused
from cachepipe.sources.source import Source


def over_http(place: Source) -> Source:
    """Return the same file as an HTTP source. Raises `Refused` or `Interrupted`."""
    with filesystems.explained(place):
        filesystem, found = _resolved(place)
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url = hf_hub_url(
            found.repo_id,
            found.path_in_repo,
            repo_type=found.repo_type,
            revision=found.revision,
            endpoint=filesystem.endpoint,
        )
        headers = build_hf_headers(token=filesystem.token)
    return replace(place, url=url, headers=headers, storage_options=None)


def etag_of(place: Source) -> str | None:
    """Return the SHA-256 of a large file, or the Git hash of a small one."""
    file = over_http(place)
    with filesystems.explained(place):
        from huggingface_hub import get_hf_file_metadata

        return get_hf_file_metadata(file.url, token=False, headers=file._request_headers()).etag


def commits_of(places: list[Source]) -> commits.Commits:
    """Ask once for each repository and revision where it stands. Raises the library's errors."""
    found: commits.Commits = {}
    for place in places:
        link = urls.links_of(place.url)[-1]
        if urls.is_hub_file(link) and not commits.root_in(link, found):
            filesystem, resolved = _resolved(place)
            from huggingface_hub import HfApi
            from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT

            commit = resolved.revision
            if not commits.is_commit(commit):
                api = HfApi(endpoint=filesystem.endpoint, token=filesystem.token)
                commit = api.repo_info(
                    resolved.repo_id,
                    revision=commit,
                    repo_type=resolved.repo_type,
                    timeout=HF_HUB_ETAG_TIMEOUT,
                ).sha
            if commit:
                found[_root_of(link, resolved)] = commit
    return found


def with_revision_in_url(place: Source) -> Source:
    """The file system takes `revision` as an option, and then ignores it."""
    link, resolved = urls.links_of(place.url)[-1], _resolved(place)[1]
    return commits.at(place, {_root_of(link, resolved): quote(resolved.revision, safe="")})


def _root_of(link: str, resolved: Any) -> str:
    """Return the repository and the revision, as `link` spells them."""
    depth = len(resolved.path_in_repo.strip("/").split("/")) if resolved.path_in_repo else 0
    return link.removeprefix("hf://").rstrip("/").rsplit("/", depth)[0]


def _resolved(place: Source) -> tuple[Any, Any]:
    revision, place = place._hub_revision(), filesystems.innermost(place) or place
    filesystem, path = filesystems.opened(commits.without_revision_option(place))
    with suppress(FileNotFoundError):
        return filesystem, filesystem.resolve_path(path, revision=revision)
    filesystem.invalidate_cache()  # it may remember a refusal from before the user logged in
    try:
        return filesystem, filesystem.resolve_path(path, revision=revision)
    except FileNotFoundError as error:
        advice = ". The Hub says so of a private dataset too, unless HF_TOKEN gives access"
        reason = str(error).rstrip(".")
        raise Refused(reason if "private" in reason else reason + advice) from None
