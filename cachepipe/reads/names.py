"""Telling which arguments of a call, or words of a command, may name files."""

import functools
import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from cachepipe.reads.digests import Stamp, stamp_of
from cachepipe.reads.hooks import declared

_LONGEST = 1024
_MOST_OPTIONS = 32  # a larger dict is data
_SUFFIX = re.compile(r"[^./]\.[A-Za-z0-9_]*[A-Za-z][A-Za-z0-9_]*$")
_QUOTED = re.compile(r"'([^'\n]+)'")
PATHS = (str, PurePath, os.DirEntry)

# What a relative path can start with. With this, a word or a sentence costs no system call.
here: set[str] = set()


def look_around(folder: str = ".") -> None:
    """Add the names in the working folder to `here`. It only grows, as other threads use it."""
    with suppress(OSError), declared():
        here.update(_names_in(os.path.abspath(folder), stamp_of(folder)))


@functools.lru_cache(maxsize=8)
def _names_in(folder: str, stamp: Stamp) -> list[str]:
    return ["", ".", "..", "~", "file:", *os.listdir(folder)]


def may_be_path(text: str) -> bool:
    if len(text) > _LONGEST:
        return False
    if text.partition("/")[0] in here:
        return bool(text.strip("/")) and "\n" not in text and "\0" not in text
    return "." in text and " " not in text and "://" not in text and looks_like_file(text)


def looks_like_file(text: str) -> bool:
    return _SUFFIX.search(text) is not None and text.isprintable()


def paths_in(value: Any) -> list[str]:
    """Return the paths that an argument may be, or hold. A list is judged by its first item."""
    kind = type(value)
    if kind is list or kind is tuple:
        if value and issubclass(type(value[0]), PATHS) and paths_in(value[0]):
            return [path for each in value for path in paths_in(each)]
    elif kind is dict:
        if len(value) <= _MOST_OPTIONS:
            return [p for each in value.values() if type(each) is not dict for p in paths_in(each)]
    elif kind is bytes:
        if len(value) <= _LONGEST:
            return paths_in(os.fsdecode(value))
    elif issubclass(kind, str):
        if may_be_path(value):
            return [os.path.expanduser(str.removeprefix(value, "file://")).rstrip("/") or "."]
    elif issubclass(kind, PATHS):
        return [os.fsdecode(value)]
    return []


def paths_in_query(text: str) -> list[str]:
    """Return the files that SQL reads as tables, as in `select * from 'labels.parquet'`."""
    return [each for each in _QUOTED.findall(text) if may_be_path(each) and looks_like_file(each)]


def paths_in_command(words: Iterable[Any], folder: str) -> list[str]:
    """Any word may be a line for a shell, or an option such as `--input=a.wav`."""
    found = []
    for word in map(os.fsdecode, words):
        parts = [word]
        with suppress(ValueError):  # an unclosed quote
            lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            parts += lexer
        for part in dict.fromkeys([*parts, *(part.partition("=")[2] for part in parts)]):
            path = os.path.join(folder, part)
            if part.strip("./") and part[0] != "-" and (paths_in(part) or os.path.exists(path)):
                found.append(os.path.expanduser(path).rstrip("/"))
    return found


def contents_of(folder: str) -> Iterator[str]:
    """Yield the listing of the folder and of each below it, and their files. None is hidden."""
    for parent, folders, files in os.walk(folder.rstrip("/")):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        yield f"{parent}/"
        yield from (f"{parent}/{name}" for name in files if name[0] != ".")


def matches_of(pattern: str) -> list[str]:
    """Return the files that match, and the listings that would show another."""
    parts = pattern.split("/")
    listed = ("/".join([*parts[:at], ""]) for at, part in enumerate(parts) if "*" in part)
    folders = [f for each in listed for f in (glob.glob(each, recursive=True) if each else ["./"])]
    return [*folders, *filter(os.path.isfile, glob.glob(pattern, recursive=True))]
