"""The TOML formats whose rows are made of whole files: labelled files, and WebDataset samples."""

import functools
import re
from typing import Any

from cachepipe.config import rows
from cachepipe.config.schema import RowFormat
from cachepipe.errors import CachepipeError
from cachepipe.keys import versioned
from cachepipe.pipe import Dataset, Pipe


def labelled_files(options: RowFormat, pattern: str, files: Pipe, name: str) -> Dataset:
    encoding = options.encoding if "encoding" in options.model_fields_set else None
    row = functools.partial(labelled_row, encoding, pattern)
    return files.map(row, parallel=True).cache(name)


def webdataset(files: Pipe, name: str) -> Dataset:
    return files.group().cache(name)


@versioned("config.labelled_row", 1)
def labelled_row(encoding: str | None, pattern: str, file: Any) -> dict[str, Any]:
    if not (found := _compiled(pattern).search(file.name)):
        raise CachepipeError(
            f"The path {file.name!r} does not end like the pattern label = {pattern!r}. Mend the "
            "pattern, or leave such files out with `members`. Only the files of a folder or an "
            "archive have folders in their paths."
        )
    return {**rows.file_row(encoding, file), "label": found[1]}


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    meanings = {"{}": "([^/]+)", "*": "[^/]*"}
    pieces = re.split(r"(\{\}|\*)", pattern)
    return re.compile(rf"(?:^|/){''.join(meanings.get(p) or re.escape(p) for p in pieces)}\Z")
