"""The functions in the pipes that TOML definitions describe.

Users' keys hold these names and versions, so raise a version whenever its results change.
"""

import fnmatch
import io
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.formats import chunks
from cachepipe.keys import versioned


@versioned("config.matches", 1)
def matches(pattern: str, member: Any) -> bool:
    return bool(member.name == pattern or fnmatch.fnmatchcase(member.name, pattern))


@versioned("config.member_name", 1)
def member_name(template: str, line: str) -> str:
    return template.replace("{}", line)


@versioned("config.is_not_blank", 1)
def is_not_blank(line: str) -> bool:
    return bool(line.strip())


@versioned("config.is_not_blank_pair", 1)
def is_not_blank_pair(pair: tuple[str, str]) -> bool:
    return is_not_blank(pair[1])


@versioned("config.lines_with_no_blanks", 1)
def lines_with_no_blanks(records: list[tuple[str, str]]) -> list[str]:
    for file, line in records:
        if not line.strip():
            raise CachepipeError(
                f'{file} has a blank line. Set blank_lines = "skip" to drop such lines, or "keep" '
                "if they are rows, as between paragraphs or in files that pair up line by line."
            )
    return [line for _, line in records]


@versioned("config.file_row", 1)
def file_row(encoding: str | None, file: Any) -> dict[str, Any]:
    if encoding is None:
        return {"name": file.name, "data": file.read()}
    text = "".join(
        text for _, text, _ in chunks.decoded(io.BytesIO(file.read()), file.name, encoding)
    )
    return {"name": file.name, "text": text.replace("\r\n", "\n").replace("\r", "\n")}
