"""Making a cache's folders, each with the mode that its root asks for."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_SHARED_BY_GROUP = stat.S_ISGID | stat.S_IWGRP


def default_root() -> Path:
    home, has_own_place = (
        os.getenv("HOME"),
        os.getenv("XDG_CACHE_HOME") or os.getenv("ANDROID_ROOT"),
    )
    if sys.platform == "linux" and home and not has_own_place:
        return Path(home, ".cache", "cachepipe").absolute()
    import platformdirs  # it would give the same above, but its import is slow for a hit

    return Path(platformdirs.user_cache_dir("cachepipe")).absolute()


def make_folder(path: Path, root: Path) -> None:
    """Make a folder in the cache at `root`, and those above it, unless they are there.

    Not `mkdir(exist_ok=True)`: from Python 3.14, that reports a failed `stat` as EEXIST.
    """
    is_inside = len(path.parts) > len(root.parts)
    try:
        # The XDG rules ask for 0700. The default root holds copies of files that may be private.
        path.mkdir(0o777 if is_inside or not _is_default(root) else 0o700)
    except FileNotFoundError:
        make_folder(path.parent, root)
        make_folder(path, root)
    except OSError as error:  # on a read-only disk, a folder that exists may give EROFS
        try:
            is_there = stat.S_ISDIR(os.stat(path).st_mode)
        except FileNotFoundError:
            is_there = False
        if not is_there:
            raise error
    else:
        if is_inside:
            _share_with_group(path, root)


def _is_default(root: Path) -> bool:
    """It is told by its path, because workers and pickles are given every root by name."""
    named = os.environ.get("CACHEPIPE_ROOT")
    return not (named and Path(named).expanduser().absolute() == root) and root == default_root()


def _share_with_group(path: Path, root: Path) -> None:
    """Otherwise the first member to build, under umask 022, would lock the others out."""
    with suppress(OSError):  # some file systems have no modes
        mode = stat.S_IMODE(os.stat(root).st_mode)
        if mode & _SHARED_BY_GROUP == _SHARED_BY_GROUP:
            path.chmod(mode)
