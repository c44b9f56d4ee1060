"""Files at hf:// URLs.

huggingface_hub's file system resolves the path and finds the token. The bytes then come through our
HTTP code, since that file system lists a file's folder to open it, and the Hub limits such calls.
"""

from collections.abc import Sequence
from dataclasses import replace

from cachepipe.sources import urls
from cachepipe.sources.location import Location, request_headers
from cachepipe.sources.net import commits, filesystems


def over_http(location: Location) -> Location:
    """Return the same file as an HTTP source. Raises `Refused` or `Interrupted`."""
    with filesystems.explained(location):
        filesystem, found = filesystems.opened_on_hub(location)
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
    return replace(location, url=url, headers=headers, storage_options=None)


def etag_of(location: Location) -> str | None:
    """Return the SHA-256 of a large file, or the Git hash of a small one."""
    file = over_http(location)
    with filesystems.explained(location):
        from huggingface_hub import get_hf_file_metadata

        return get_hf_file_metadata(file.url, token=False, headers=request_headers(file)).etag


def commits_of(locations: Sequence[Location]) -> commits.Commits:
    """Ask once for each repository and revision where it stands. Raises the library's errors."""
    found: commits.Commits = {}
    for location in locations:
        link = urls.links_of(location.url)[-1]
        if urls.is_hub_file(link) and not commits.root_in(link, found):
            filesystem, resolved = filesystems.opened_on_hub(location)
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
                found[commits.root_of(link, resolved.path_in_repo)] = commit
    return found
