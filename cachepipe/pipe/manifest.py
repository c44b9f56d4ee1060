"""The public `Manifest`."""

import codecs
import os
from collections.abc import Callable
from typing import Literal

from cachepipe.frozen import frozen_value
from cachepipe.sources import Source
from cachepipe.sources.source import as_source


class PipeOfLines:
    """The base of `Pipe`, by which a manifest knows one. `Pipe` itself imports this module."""


@frozen_value
class Manifest:
    """A list of members, one a line, for `Pipe.filter_by_manifest`.

    Lines are stripped of white space. Blank and repeated ones are skipped.

    Args:
        source: A text file, as a `Source`, a URL or a path. Or a `Pipe` of lines, such as those of
            a list inside the archive.
        name_fn: Turns a line into a member's `.name`. It must keep no state, and nor may the
            functions of a pipe of lines.
        missing: What to do about names that no archive holds: "error", "warn" or "ignore".
        encoding: The text file's encoding.

    Example:
        >>> from cachepipe import Pipe
        >>> train = Manifest(Pipe(["2007_01", "2007_02"]), lambda line: f"images/{line}.jpg")
    """

    source: Source | PipeOfLines
    name_fn: Callable[[str], str] | None
    missing: Literal["error", "warn", "ignore"]
    encoding: str = "utf-8"

    def __init__(
        self,
        source: Source | str | os.PathLike[str] | PipeOfLines,
        name_fn: Callable[[str], str] | None = None,
        *,
        missing: Literal["error", "warn", "ignore"] = "error",
        encoding: str = "utf-8",
    ) -> None:
        if missing not in ("error", "warn", "ignore"):
            raise ValueError(f'missing={missing!r} is not one of "error", "warn" and "ignore".')
        given = source if isinstance(source, PipeOfLines) else as_source(source)
        vars(self).update(source=given, name_fn=name_fn, missing=missing)
        # A captured manifest is identified by its attributes, so the default is not stored.
        if (encoding := codecs.lookup(encoding).name) != "utf-8":
            if isinstance(source, PipeOfLines):
                raise ValueError("A pipe's lines are text already. Give encoding to read_lines.")
            vars(self).update(encoding=encoding)
