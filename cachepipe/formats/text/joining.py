"""Which small text files give the same rows when they are read as one.

Setting a reader up takes far longer than parsing a few lines. But a reader judges each file's
start, to find its line ends, its layout or its dialect. So files are joined only where that
judgment is certain to be the same. A fault in the joined text is left to the files' own reading.
"""

import codecs
import csv
import functools
import io
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cachepipe.formats.compression import codec_of, every_stream
from cachepipe.formats.suffixes import without_suffix
from cachepipe.formats.text import csv_layout, json_layouts
from cachepipe.patterns import regex

LARGEST_FILE = 2**15

# The options that may have any value, and those that may have only some.
_FREE_OPTIONS = {"header", "strict", "is_tsv", "usecols", "dtype", "decimal", "keep_default_na"}
_DELIMITERS = (",", ";", "\t", "|")
_PLAIN_OPTIONS: dict[str, tuple[object, ...]] = {
    "encoding": ("utf-8",),
    "skip": (0,),
    "delimiter": _DELIMITERS,
    "quoting": (csv.QUOTE_MINIMAL, csv.QUOTE_NONE),
}
# It cannot be taken for a value, and holds no delimiter of any dialect.
_PLAIN_NAME = regex(r'("?)((?!(?i:true|false)\b)[^\W\d][^",;\t|]*)\1')
# To JSON a tab is what a line end is: white space, which no string may hold.
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"\t\t")


class Part(NamedTuple):
    """What a file adds to the text of those with the same header."""

    header: bytes
    body: bytes


# Takes a file's name and bytes. Returns None if it must be read alone.
PartOf = Callable[[str, bytes], Part | None]


def joiner_for(
    reader: str, options: Mapping[str, Any], *, finds_layout: bool, has_columns: bool
) -> PartOf | None:
    """Return None if this reader's files are never joined. `finds_layout` is for a place's."""
    stated = options.keys() - _FREE_OPTIONS
    if not all(options[name] in _PLAIN_OPTIONS.get(name, ()) for name in stated):
        return None
    of_text: PartOf
    if reader == "read_jsonl" and finds_layout:
        of_text = functools.partial(_of_json, has_columns)
    elif reader in ("read_lines", "read_jsonl"):
        of_text = _of_lines
    elif reader == "read_json":
        of_text = _of_document
    elif reader == "read_csv" and options.get("header", True):
        of_text = functools.partial(_of_table, options, finds_layout)
    else:
        return None
    return functools.partial(_if_plain, of_text)


def _if_plain(of_text: PartOf, name: str, data: bytes) -> Part | None:
    """Pass over a file that hints at another encoding or other line ends."""
    if (own_name := without_suffix(name)) != name and (codec := codec_of(data)):
        pieces, data = every_stream(io.BytesIO(data), codec, name), b""
        for piece in pieces:
            if len(data := data + piece) >= LARGEST_FILE:
                return None
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return None
    return None if b"\0" in data or data.startswith(codecs.BOM_UTF8) else of_text(own_name, data)


def _of_lines(name: str, data: bytes) -> Part:
    return Part(b"", data)


def _of_document(name: str, data: bytes) -> Part:
    return Part(b"", data.translate(_ON_ONE_LINE))


def _of_json(has_columns: bool, name: str, data: bytes) -> Part | None:
    """A .json file is joined if it is one object that is a row, and not a whole table."""
    if not data.startswith(b"{"):
        return None
    if not name.lower().endswith(".json"):
        return _of_lines(name, data)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return None
    # A weak doubt is told only if there is no other row, or a column is missing.
    doubt = json_layouts.doubt_about(document)
    if json_layouts.certain_orient(document) or (doubt and (doubt.is_strong or has_columns)):
        return None
    return _of_document(name, data)


def _of_table(
    options: Mapping[str, Any], finds_layout: bool, name: str, data: bytes
) -> Part | None:
    length, is_tsv = data.find(b"\n") + 1, options.get("is_tsv")
    header = data[:length]
    delimiter = options.get("delimiter", "\t" if is_tsv else ",")
    text = data.decode(errors="replace")
    if finds_layout and delimiter.encode() not in header:
        if options.keys() & {"delimiter", "quoting"} or is_tsv or not options.get("strict", True):
            return None
        # The reader will find the header's delimiter, if it makes a table of the first rows.
        delimiter = next((each for each in _DELIMITERS if each.encode() in header), ",")
        widths = list(map(len, csv_layout.first_rows(text, {"delimiter": delimiter})))
        if len(widths) < 2 or len(set(widths)) > 1:
            return None
    # Each TSV file shows for itself what its quotes mean.
    if (is_tsv or delimiter == "\t") and b'"' in data:
        return None
    # A quote may be open at the end, and would take in the line end that joining adds.
    if not options.get("strict", True) and b'"' in data and not data.endswith(b"\n"):
        return None
    repeated_name = _repeated_name(header, delimiter)
    if repeated_name is None or repeated_name.search(text, text.find("\n")):
        return None
    return Part(header, data[length:])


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
