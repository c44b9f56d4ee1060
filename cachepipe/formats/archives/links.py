"""Links in an archive, which are read as their target's bytes and never made on disk."""

import posixpath
from collections.abc import Iterator
from typing import Generic, TypeVar

from cachepipe.errors import CachepipeError

Content = TypeVar("Content")

_LONGEST_CHAIN = 40


class LinkError(CachepipeError):
    """A link that leads to no file in its archive. Only a read of that member fails."""

    def __init__(self, archive: str, name: str, problem: str) -> None:
        super().__init__(archive, name, problem)
        self.archive, self.name, self.problem = archive, name, problem

    def __str__(self) -> str:
        return (
            f"The link {self.name!r} in {self.archive} {self.problem}, so it cannot be read. "
            "Leave it out with .filter, or in TOML with a `members` pattern that it does not "
            "match, or repack the archive with the file in the link's place (`tar -h`)."
        )


class NoSecondPass(Exception):
    """An archive cannot be opened again, which following a tar's links takes."""


def target_of(name: str, target: str, *, relative: bool) -> str:
    """Return the path that a link names. A symbolic link starts from its own folder."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name) if relative else "", target))


def require_inside(archive: str, link: str, path: str) -> None:
    if path.startswith("/") or path.partition("/")[0] == "..":
        raise LinkError(archive, link, f"points outside the archive, to {path!r}")


class Tree(Generic[Content]):
    """An archive's paths. Each holds a file's content, or a link's target as a string."""

    def __init__(self, archive: str) -> None:
        self._archive = archive
        self._paths: dict[str, Content | str] = {}
        self._folders = {"."}

    def add(self, name: str, held: Content | str | None) -> bool:
        """Return whether the member is new. As on a disk, it replaces an earlier one of its name.

        `None` is a folder.
        """
        path = posixpath.normpath(name)
        is_new = self._paths.get(path) != held
        if held is not None:
            self._paths[path] = held
            path = posixpath.dirname(path)
        while path.strip("/") and path not in self._folders:
            self._folders.add(path)
            path = posixpath.dirname(path)
        return is_new

    def now_at(self, path: str) -> Content | str:
        """Return what a hard link made at this point would hold."""
        return self._paths.get(path, path)

    def follow(self, link: str, held: Content | str) -> Content | None:
        """Return the content that a link leads to, or None if that is a folder."""
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(held, str):
                return held
            require_inside(self._archive, link, held)
            if held in self._paths:
                held = self._paths[held]
            elif held in self._folders:
                return None
            elif (through := next(self._through_linked_folder(held), None)) is None:
                break
            else:
                held = through
        raise LinkError(self._archive, link, "leads to no member")

    def _through_linked_folder(self, path: str) -> Iterator[str]:
        folder = path
        while folder := posixpath.dirname(folder):
            if isinstance(target := self._paths.get(folder), str):
                yield posixpath.normpath(target + path[len(folder) :])
