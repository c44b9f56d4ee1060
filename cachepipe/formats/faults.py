"""Why an archive cannot be read: it is damaged, it is one part of several, or its disk failed."""

import errno
import io
import posixpath
import re
import shlex
from typing import BinaryIO, cast

from cachepipe.errors import CachepipeError, FatalError
from cachepipe.patterns import regex

_ZIP_PART = regex(r"(.+)\.z\d{2,}", re.IGNORECASE)
# `split` appends "aa" or "00" to the prefix that it is given, and 7-Zip appends ".001".
_NUMBERED_PART = regex(
    r"(?P<whole>.+\.(?:zip|7z|tar|tgz|gz|bz2|xz|zst)|.+?(?=[._-]part))[._-]?"
    r"(?:part[._-]?(?P<counted>\d+|[a-z]{2})|(?P<number>\d{2,}|(?![a-z]z)[a-z]{2}))",
    re.IGNORECASE,
)


class Damaged(CachepipeError):
    """A file's bytes are not those of a whole archive."""

    @property
    def is_cut_stream(self) -> bool:
        return "the compressed data ends before" in str(self)


def damaged(archive: str, reason: object) -> CachepipeError:
    if is_named_like_part(archive):
        return one_part(archive, reason)
    return Damaged(
        f"The archive {archive} is damaged or cut short: {reason}. Nothing of it was cached. "
        "Get a sound copy (`cachepipe warm --refresh` fetches a URL with no digest again). "
        "If it is one part of a split archive, join the parts first, as with `cat`."
    )


def is_named_like_part(archive: str) -> bool:
    name = posixpath.basename(archive)
    return bool(_ZIP_PART.fullmatch(name) or _NUMBERED_PART.fullmatch(name))


def one_part(archive: str, reason: object) -> CachepipeError:
    """Explain a file that `split` or 7-Zip cut from a larger one, or that is named like a .z01."""
    name = posixpath.basename(archive)
    if _ZIP_PART.fullmatch(name):
        return zip_part(archive)
    command = "cat FIRST SECOND ... > WHOLE"
    if part := _NUMBERED_PART.fullmatch(name):
        count = part["counted"] or part["number"]
        pattern = "[0-9]" * len(count) if count.isdigit() else "??"
        prefix = _quoted(name.removesuffix(count))
        command = f"cat {prefix}{pattern} > {_quoted(part['whole'])}"
    return Damaged(
        f"{archive} seems to be one part of a split archive, which cannot be read alone: {reason}. "
        f"Put all the parts in one folder, join them with `{command}`, and give that file as the "
        "source."
    )


def zip_part(archive: str) -> CachepipeError:
    """Each part of such a zip counts offsets from its own start, so `cat` does not join them."""
    stem = posixpath.splitext(posixpath.basename(archive))[0]
    last = _quoted(f"{stem}.zip")
    return Damaged(
        f"{archive} is one part of a split zip, which cannot be read alone. Put all the parts "
        f"(.z01, .z02, ... and .zip) in one folder, join them with `zip -s 0 {last} --out "
        f"joined.zip`, and give joined.zip as the source. 7-Zip can also unpack them."
    )


def tar_volume(archive: str) -> CachepipeError:
    return Damaged(
        f"{archive} is a later part of a multi-volume tar, which cannot be read alone. Unpack all "
        "the parts into a new folder with `tar -xM -f FIRST -f SECOND ...`, and give that folder "
        "as the source."
    )


def _quoted(name: str) -> str:
    return shlex.quote(f"./{name}" if name.startswith("-") else name)


def _unreadable(archive: str, error: OSError) -> CachepipeError:
    return FatalError(
        f"Cannot read {archive}: {error.strerror or error}. Check the disk or the network file "
        "system that holds it, and run again."
    )


class _Guarded(io.BufferedIOBase):
    def __init__(self, file: BinaryIO, archive: str) -> None:
        self._file, self._archive = file, archive

    def seekable(self) -> bool:
        return self._file.seekable()

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._file.read(-1 if size is None else size)
        except OSError as error:
            raise _unreadable(self._archive, error) from error

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise  # the archive gave an impossible offset
            raise _unreadable(self._archive, error) from error

    def tell(self) -> int:
        return self.seek(0, io.SEEK_CUR)


def guarded(file: BinaryIO, archive: str) -> BinaryIO:
    """Return `file`, with its I/O errors explained. `zipfile` would take them for damage."""
    return cast(BinaryIO, _Guarded(file, archive))
