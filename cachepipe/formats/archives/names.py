"""Members' names, and the paths that they get in the cache."""

import os
import posixpath
from collections.abc import Callable, Sequence

from cachepipe.errors import CachepipeError
from cachepipe.patterns import regex
from cachepipe.reads.hooks import calls_user_code
from cachepipe.tracebacks import note_call

FilepathFn = Callable[[str], str | os.PathLike[str] | None]

_UNUSUAL_PART = regex(r"/[./\0]")
_LITTER = regex(r"(^|/)(__MACOSX(/|$)|\._[^/]*$|\.DS_Store$)")


@calls_user_code
def place_members(
    archive: str, names: list[str], filepath_fn: FilepathFn | None
) -> list[str | None]:
    """Return each member's path, or None for macOS litter and for what `filepath_fn` skips."""
    bare = [name.removeprefix("./") for name in names]
    clean: Sequence[str | None] = bare
    if not _all_plain(bare):
        clean = [_member_name(archive, name) for name in names]
    if filepath_fn is None:
        return list(clean)
    paths = []
    try:
        for name in clean:
            paths.append(None if name is None else filepath_fn(name))
    except Exception as error:
        note_call(error, filepath_fn, f"member {clean[len(paths)]} of {archive}")
        raise
    if _all_plain([path for path in paths if path is not None]):
        return paths  # type: ignore[return-value]
    return [_chosen_path(archive, *pair) for pair in zip(names, paths, strict=True)]


def _all_plain(paths: Sequence[object]) -> bool:
    """Tell, far sooner than by looking at each, that none of the paths needs a closer look."""
    try:
        joined = "/" + "\0/".join(paths) + "\0"  # type: ignore[arg-type]
    except TypeError:
        return False
    is_unusual = _UNUSUAL_PART.search(joined) or "__MACOSX" in joined
    return not is_unusual and joined.count("\0") == len(paths)


def _inside(path: str) -> str | None:
    normal = posixpath.normpath(path)
    return None if normal.partition("/")[0] in ("", ".", "..") or "\0" in path else normal


def _member_name(archive: str, name: str) -> str | None:
    if (path := _inside(name)) is None:
        raise CachepipeError(
            f"The member {name!r} of {archive} points outside the archive, so nothing was "
            "extracted. If you trust the archive, repack it with relative names."
        )
    return None if _LITTER.search(path) else path


def _chosen_path(archive: str, name: str, chosen: object) -> str | None:
    if chosen is None:
        return None
    if not isinstance(chosen, str | os.PathLike) or not (path := _inside(os.fspath(chosen))):
        raise CachepipeError(
            f"filepath_fn gave {chosen!r} for the member {name!r} of {archive}, which is outside "
            "the cache's entry or is no path. Return a relative path, or None to skip the member."
        )
    return path


def are_one_name(first: str, second: str) -> bool:
    return posixpath.normpath(first) == posixpath.normpath(second)


def collision(archive: str, first: str, second: str, path: str) -> CachepipeError:
    if are_one_name(first, second):  # filepath_fn sees only the name, so it cannot part them
        return CachepipeError(
            f"{archive} holds {first!r} twice, with different contents, as after `tar -u`. "
            "Unpack it with its own tool, which keeps the later one, and give the folder as the "
            "source."
        )
    return CachepipeError(
        f"The members {first!r} and {second!r} of {archive} would both need the path {path!r}. "
        "Have filepath_fn give each member a path of its own, or return None for one of them."
    )
