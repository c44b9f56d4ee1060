"""Which small text files give the same rows when they are read as one.

Setting a reader up takes far longer than parsing a few lines. But a reader judges each file's
start, to find its line ends, its layout or its dialect. So files are joined only where that
judgment is certain to find nothing. A fault in the joined text is left to the files' own reading.
"""

import codecs
import csv
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from cachepipe.formats.suffixes import without_suffix
from cachepipe.patterns import regex

# Takes a file's name and bytes. Returns the length of its header, or None if it must be read alone.
HeaderLength = Callable[[str, bytes], int | None]

# The options that may have any value, and those that may have only some.
_FREE_OPTIONS = {"header", "strict", "is_tsv", "usecols", "dtype", "decimal", "keep_default_na"}
_PLAIN_OPTIONS: dict[str, tuple[object, ...]] = {
    "encoding": ("utf-8",),
    "skip": (0,),
    "delimiter": (",", ";", "\t", "|"),
    "quoting": (csv.QUOTE_MINIMAL, csv.QUOTE_NONE),
}
# It cannot be taken for a value, and holds no delimiter of any dialect.
_PLAIN_NAME = regex(r'("?)((?!(?i:true|false)\b)[^\W\d][^",;\t|]*)\1')


def header_length_for(
    reader: str, options: Mapping[str, Any], *, finds_documents: bool
) -> HeaderLength | None:
    """Return None if this reader's files are never joined."""
    stated = options.keys() - _FREE_OPTIONS
    if not all(options[name] in _PLAIN_OPTIONS.get(name, ()) for name in stated):
        return None
    if reader == "read_lines":
        return lambda name, data: 0 if _is_plain(name, data) else None
    if reader == "read_jsonl":
        return functools.partial(_of_json_lines, finds_documents)
    if reader == "read_csv" and options.get("header", True):
        delimiter = options.get("delimiter", "\t" if options.get("is_tsv") else ",")
        return functools.partial(_of_table, delimiter, bool(options.get("is_tsv")))
    return None


def _is_plain(name: str, data: bytes) -> bool:
    """Whether nothing hints at compression, another encoding or other line ends."""
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return False
    return not (b"\0" in data or data.startswith(codecs.BOM_UTF8)) and without_suffix(name) == name


def _of_json_lines(finds_documents: bool, name: str, data: bytes) -> int | None:
    may_be_document = not data.startswith(b"{") or name.lower().endswith(".json")
    return 0 if _is_plain(name, data) and not (finds_documents and may_be_document) else None


def _of_table(delimiter: str, is_tsv: bool, name: str, data: bytes) -> int | None:
    length = data.find(b"\n") + 1
    # Each TSV file shows for itself what its quotes mean.
    if not _is_plain(name, data) or ((is_tsv or delimiter == "\t") and b'"' in data):
        return None
    repeated_name = _repeated_name(data[:length], delimiter)
    if repeated_name is None or repeated_name.search(data[length - 1 :].decode(errors="replace")):
        return None
    return length


@functools.lru_cache(16)
def _repeated_name(header: bytes, delimiter: str) -> re.Pattern[str] | None:
    """Return None unless the line is plainly a header. It may be a row if a field repeats it."""
    fields = header.decode(errors="replace").rstrip("\r\n").split(delimiter)
    named = fields[1:] if fields[0] == "" else fields  # an index on the left needs no name
    matches = list(map(_PLAIN_NAME.fullmatch, named))
    if len(fields) < 2 or not all(matches):
        return None
    names = "|".join(re.escape(match[2].strip()) for match in matches if match)
    edge = f"[\n{re.escape(delimiter)}]"
    return re.compile(rf'{edge}(?:"|[^\S\n])*(?:{names})["\s]*(?:{edge}|\Z)')
