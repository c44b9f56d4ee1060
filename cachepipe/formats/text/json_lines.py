"""JSON Lines: what `json.loads` makes of each line. `json_arrow` reads the chunks that it can."""

import json
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from cachepipe.formats import bad_lines
from cachepipe.formats.chunks import CHUNK_BYTES, Chunk, decodable, line_chunks
from cachepipe.formats.found import AsArrow, Found, attempts, converted, is_worth_arrow
from cachepipe.formats.text.columns import JsonColumns
from cachepipe.formats.text.json_documents import ADVICE, Documents, is_document
from cachepipe.formats.text.lines import not_json, split_lines

_SAMPLE_BYTES = 2**15
_SAMPLE_LINES = 8  # in fewer wide rows, some column is likely to hold only null


def read_jsonl(
    stream: BinaryIO,
    name: str,
    *,
    encoding: str = "utf-8",
    skip: int = 0,
    columns: JsonColumns | None = None,
    arrow: AsArrow | None = None,
    documents: Documents | None = None,
) -> Iterator[Found]:
    """Yield the value on each line that is not blank.

    With `documents`, a file that is not made of such lines gives the rows that it holds.
    """
    convert = columns and columns.converter(name)

    def with_columns(found: Found) -> Found:
        return converted(found, convert, read_jsonl, name) if convert else found

    if documents:
        is_whole = documents.field is not None or documents.orient not in (None, "row")
        if not is_whole:
            is_whole, stream = is_document(stream, name, encoding, skip)
        if is_whole:
            yield from map(with_columns, documents.read(stream, name, encoding, skip))
            return
    advice = ADVICE if documents else "If the file is one JSON document, use read_json."
    values_of = partial(_values, advice)
    chunks = decodable(line_chunks(stream, name, encoding, skip))
    if (first := next(chunks, None)) is None:
        return
    chunks = chain([first], chunks)
    if arrow is None or not is_worth_arrow(first):
        yield from map(with_columns, map(values_of, chunks))
        return

    from cachepipe.formats.text.json_arrow import JsonParser

    parser = JsonParser(columns, arrow)
    size = max(_SAMPLE_BYTES, min(_SAMPLE_LINES * first.data.find(b"\n"), CHUNK_BYTES // 4))
    sample = first.data[: first.data.find(b"\n", size) + 1 or None]
    if len(sample) < CHUNK_BYTES:  # a huge line is left to Python, and so is parsed only once
        with bad_lines.listening(lambda *_: None):  # a bad line is reported in its turn
            parser.learn(values_of(first._replace(data=sample)).rows)
    with closing(attempts(parser.parse, chunks, arrow.threads)) as parsed:
        for chunk, found in parsed:
            if found := found or parser.retry(chunk):
                yield found
            else:
                parser.learn((values := values_of(chunk)).rows)
                yield with_columns(values)


def _values(advice: str, chunk: Chunk) -> Found:
    values: list[Any] = []
    blanks = []
    for index, line in enumerate(split_lines(chunk.text())):
        if not line or line.isspace():
            blanks.append(index)
            continue
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            number = chunk.line + index
            bad_lines.skip(not_json(chunk.file, number, error, advice), number)
            blanks.append(index)
    lines = range(chunk.line - 1, chunk.line - 1 + len(values) + len(blanks))
    return Found(values, np.delete(lines, blanks) if blanks else lines)
