"""JSON Lines: what `json.loads` makes of each line. `json_arrow` reads the chunks that it can."""

import json
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from cachepipe.formats.chunks import Chunk, line_chunks
from cachepipe.formats.compression import without_suffix
from cachepipe.formats.found import AsArrow, Found, attempts, converted, is_worth_arrow
from cachepipe.formats.text.columns import JsonColumns
from cachepipe.formats.text.compressed import peeked
from cachepipe.formats.text.json_array import opens_one_array, read_items
from cachepipe.formats.text.lines import not_json, split_lines

_SAMPLE_BYTES = 2**15


def read_jsonl(
    stream: BinaryIO,
    name: str,
    *,
    encoding: str = "utf-8",
    skip: int = 0,
    columns: JsonColumns | None = None,
    arrow: AsArrow | None = None,
    opens_arrays: bool = False,
) -> Iterator[Found]:
    """Yield the value on each line that is not blank.

    With `opens_arrays`, a file that is named *.json and is one array gives the array's items.
    """
    convert = columns and columns.converter(name)

    def with_columns(found: Found) -> Found:
        return converted(found, convert, read_jsonl, name) if convert else found

    if opens_arrays and not skip and without_suffix(name).lower().endswith(".json"):
        start, stream = peeked(stream, _SAMPLE_BYTES)
        if opens_one_array(start.decode(encoding, "replace")):
            yield from map(with_columns, read_items(stream, name, encoding))
            return
    chunks = line_chunks(stream, name, encoding, skip)
    if (first := next(chunks, None)) is None:
        return
    chunks = chain([first], chunks)
    if arrow is None or not is_worth_arrow(first):
        yield from map(with_columns, map(_values, chunks))
        return

    from cachepipe.formats.text.json_arrow import JsonParser

    parser = JsonParser(columns, arrow)
    sample = first.data[: first.data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    parser.learn(_values(first._replace(data=sample)).rows)
    with closing(attempts(parser.parse, chunks, arrow.threads)) as parsed:
        for chunk, found in parsed:
            if found := found or parser.retry(chunk):
                yield found
            else:
                parser.learn((values := _values(chunk)).rows)
                yield with_columns(values)


def _values(chunk: Chunk) -> Found:
    values: list[Any] = []
    blanks = []
    for index, line in enumerate(split_lines(chunk.text())):
        if not line or line.isspace():
            blanks.append(index)
            continue
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            advice = "If the file is one JSON document, use read_json."
            raise not_json(chunk.file, chunk.line + index, error, advice) from None
    lines = range(chunk.line - 1, chunk.line - 1 + len(values) + len(blanks))
    return Found(values, np.delete(lines, blanks) if blanks else lines)
