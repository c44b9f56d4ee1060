"""Holding the files of one listing on the Hugging Face Hub to one commit.

A branch may move between the downloads of two files, and deal its rows out among them anew.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from cachepipe.patterns import regex
from cachepipe.sources import urls
from cachepipe.sources.location import Location

L = TypeVar("L", bound=Location)
# From a repository and a revision as a URL spells them, such as "datasets/o/n@v1", to a commit.
Commits = dict[str, str]

_COMMIT = regex("[0-9a-f]{40}")
_AT_COMMIT = regex(r"hf://([^/@]+/){0,2}[^/@]+@[0-9a-f]{40}(/|$)")


def is_commit(revision: str) -> bool:
    return bool(_COMMIT.fullmatch(revision))


def may_move(url: str) -> bool:
    """Whether a URL leads to a branch or a tag on the Hub."""
    link = urls.links_of(url)[-1]
    return urls.is_hub_file(link) and not _AT_COMMIT.match(link)


def root_of(link: str, path_in_repo: str) -> str:
    """Return the repository and the revision, as `link` writes them."""
    depth = len(path_in_repo.strip("/").split("/")) if path_in_repo else 0
    return link.removeprefix("hf://").rstrip("/").rsplit("/", depth)[0]


def root_in(link: str, commits: Commits) -> str | None:
    return next((root for root in commits if f"{link}/".startswith(f"hf://{root}/")), None)


def at(source: L, commits: Commits, earlier: Sequence[Commits] = ()) -> L:
    """Return the same file at its commit. A copy from its branch or an `earlier` one may serve."""
    link = urls.links_of(source.url)[-1]
    if not (root := root_in(link, commits)):
        return source

    def url_at(commit: str) -> str:
        path = link.removeprefix(f"hf://{root}")
        return f"{source.url.removesuffix(link)}hf://{root.partition('@')[0]}@{commit}{path}"

    fixed = without_revision_option(source)
    vars(fixed)["url"] = url_at(commits[root])
    if fixed.url != source.url:
        urls_before = [url_at(each[root]) for each in earlier if root in each]
        vars(fixed)["_formerly"] = (*urls_before, source.url)
    return fixed


def without_revision_option(source: L) -> L:
    def without(options: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: without(value) if name in ("hf", "target_options") else value
            for name, value in options.items()
            if name != "revision"
        }

    changed = copy.copy(source)
    vars(changed)["storage_options"] = without(source.storage_options or {}) or None
    return changed
