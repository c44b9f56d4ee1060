"""Links in an archive, which stand for their target's bytes and are never made on disk."""

import posixpath
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import BinaryIO, cast

from cachepipe.errors import CachepipeError
from cachepipe.formats.members import Allowance, damaged

LONGEST_CHAIN = 40


def require_inside(archive: str, name: str, target: str, *, relative: bool) -> str:
    """Return the member that a link names. A symbolic link starts from its own folder."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(name) if relative else "", target))
    if path.startswith("/") or path.partition("/")[0] == "..":
        raise CachepipeError(
            f"The link {name!r} in {archive} points outside the archive, to {target!r}, so nothing "
            "was extracted. If you trust the archive, repack it with the file in the link's place."
        )
    return path


def dangling(archive: str, name: str) -> CachepipeError:
    return CachepipeError(
        f"The link {name!r} in {archive} leads to no member. "
        "Have filepath_fn return None for it, or repack the archive with its target."
    )


class TarLinks(ExitStack):
    """Random access for links and sparse files, through an inflated copy made when first needed."""

    def __init__(self, allowance: Allowance, inflate_again: Callable[[], Iterable[bytes]]) -> None:
        super().__init__()
        self._allowance = allowance
        self._inflate_again = inflate_again
        self._tar: tarfile.TarFile | None = None
        self._members: dict[str, tarfile.TarInfo] = {}
        self._folders = {"."}

    def open(self, name: str) -> BinaryIO | None:
        archive = self._allowance.archive
        try:
            tar = self._tar or self._copy()
        except tarfile.TarError as error:
            raise damaged(archive, error) from error
        path = posixpath.normpath(name)
        for _ in range(LONGEST_CHAIN):
            if path in self._folders:
                return None
            if (info := self._members.get(path)) is None:
                break
            if not (info.islnk() or info.issym()):
                self._allowance.spend(0, info.size)
                return cast(BinaryIO | None, tar.extractfile(info))
            path = require_inside(archive, info.name, info.linkname, relative=info.issym())
        raise dangling(archive, name)

    def _copy(self) -> tarfile.TarFile:
        copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(self._inflate_again())
        copy.seek(0)
        self._tar = tarfile.TarFile(fileobj=copy, encoding="utf-8")
        for info in self._tar:
            path = posixpath.normpath(info.name)
            self._members.setdefault(path, info)
            folder = path if info.isdir() else posixpath.dirname(path)
            while folder.strip("/") and folder not in self._folders:
                self._folders.add(folder)
                folder = posixpath.dirname(folder)
        return self._tar
