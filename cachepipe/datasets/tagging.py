"""Sentences with tags: a token to a line, and a blank line between sentences."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby
from typing import Any

from cachepipe.datasets.constructor import constructor
from cachepipe.datasets.facts import Facts, file_at
from cachepipe.datasets.request import Request
from cachepipe.errors import CachepipeError
from cachepipe.keys import versioned
from cachepipe.pipe import Pipe

_CONLL = "https://www.clips.uantwerpen.be/conll2000/chunking"
_UDPOS_MEMBERS = {
    "train": "en-ud-tag.v2.train.txt",
    "valid": "en-ud-tag.v2.dev.txt",
    "test": "en-ud-tag.v2.test.txt",
}


@versioned("tagging.sentences", 1)
def sentences(separator: str, file: Any) -> Iterator[list[list[str]]]:
    """Yield each sentence as three lists: its words, and its tags of each kind."""
    from cachepipe.formats.text.lines import read_lines

    with file.open() as stream:
        lines = enumerate(map(str.strip, chain.from_iterable(read_lines(stream, file.name))), 1)
        for is_sentence, run in groupby(lines, lambda numbered: bool(numbered[1])):
            if is_sentence:
                tokens = [_token(line, separator, file.name, number) for number, line in run]
                yield [list(column) for column in zip(*tokens, strict=True)]


def _token(line: str, separator: str, name: str, number: int) -> list[str]:
    fields = line.split(separator)
    if len(fields) != 3:
        raise CachepipeError(
            f"{name}, line {number}: expected a word and two tags separated by {separator!r}, "
            f"but found {line[:80]!r}. The file must have this dataset's own columns."
        )
    return fields


def _chunks(request: Request) -> Pipe:
    return request.download().extract(layout="stream").flat_map(partial(sentences, " "))


def _parts_of_speech(request: Request) -> Pipe:
    file = request.member(
        request.download(), _UDPOS_MEMBERS[request.split], _UDPOS_MEMBERS.values()
    )
    return file.flat_map(partial(sentences, "\t"))


CoNLL2000Chunking = constructor(
    Facts(
        "CoNLL2000Chunking",
        "Wall Street Journal sentences with parts of speech and phrase chunks",
        "https://www.clips.uantwerpen.be/conll2000/chunking/",
        ("words", "pos_tags", "chunk_tags"),
        {"train": 8_936, "test": 2_012},
        (
            file_at(f"{_CONLL}/train.txt.gz", "md5:6969c2903a1f19a83569db643e43dcc8", 611_540),
            file_at(f"{_CONLL}/test.txt.gz", "md5:a916e1c2d83eb3004b38fc6fcd628939", 139_551),
        ),
        real_splits=("train", "test"),
    ),
    _chunks,
)
UDPOS = constructor(
    Facts(
        "UDPOS",
        "English web sentences with universal and Penn parts of speech",
        "https://universaldependencies.org/",
        ("words", "ud_tags", "ptb_tags"),
        {"train": 12_543, "valid": 2_002, "test": 2_077},
        (
            file_at(
                "https://bitbucket.org/sivareddyg/public/downloads/en-ud-v2.zip",
                "md5:bdcac7c52d934656bae1699541424545",
                688_379,
            ),
        ),
        real_splits=("train", "valid", "test"),
    ),
    _parts_of_speech,
)
