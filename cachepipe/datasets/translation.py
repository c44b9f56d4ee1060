"""Sentence pairs, from two files with a line for each."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

from cachepipe.datasets.constructor import choose, constructor
from cachepipe.datasets.facts import Facts, File, file_at
from cachepipe.datasets.request import Request
from cachepipe.errors import CachepipeError
from cachepipe.keys import versioned
from cachepipe.pipe import Pipe

_COLUMNS = ("source", "target")
_UNCOUNTED = {"train": None, "valid": None, "test": None}
_MULTI30K = "https://raw.githubusercontent.com/neychev/small_DL_repo/{}/datasets/Multi30k/{}"
_MULTI30K_COMMIT = "1cc0d4bf4c97119c73ae93411d361c040ce1394c"
_PAIRS_2016 = [pair for other in ("ar", "cs", "de", "fr") for pair in permutations((other, "en"))]
_PAIRS_2017 = list(permutations(("de", "en", "it", "nl", "ro"), 2))
_SETS_2016 = ("dev2010", "tst2010", "tst2011", "tst2012", "tst2013", "tst2014")
_TALK_TAGS = "url keywords talkid description reviewer translator title speaker doc /doc"


def _languages(request: Request, pair: object, known: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    if not isinstance(pair, tuple | list) or tuple(pair) not in known:
        choices = ", ".join(map(str, known))
        raise ValueError(f"There is no language_pair {pair!r}. Choose from: {choices}.")
    request.variant = () if tuple(pair) == ("de", "en") else tuple(pair)
    return tuple(pair)


@versioned("multi30k.is_filled", 1)
def is_filled(pair: tuple[str, str]) -> bool:
    """Tell a pair from the blank line that ends two of the splits' files."""
    return any(pair)


def _multi30k(request: Request, *, language_pair: Sequence[str] = ("de", "en")) -> Pipe:
    stem = "val" if request.split == "valid" else request.split
    languages = _languages(request, language_pair, [("de", "en"), ("en", "de")])
    names = [f"{stem}.{language}" for language in languages]
    source, target = (
        request.member(request.download(), name, names).read_lines() for name in names
    )
    return source.zip(target).filter(is_filled)


def _multi30k_file(name: str, digest: str, size: int) -> File:
    pinned, moving = (_MULTI30K.format(ref, name) for ref in (_MULTI30K_COMMIT, "master"))
    return file_at(pinned, digest, size, moving)


@versioned("iwslt.transcript_lines", 1)
def transcript_lines(file: Any) -> Iterator[str]:
    """Yield a training file's lines, but for those that describe a talk."""
    import re

    from cachepipe.formats.text.lines import read_lines

    tag = re.compile(f"<(?:{_TALK_TAGS.replace(' ', '|')})")
    with file.open() as stream:
        for lines in read_lines(stream, file.name):
            yield from (line.strip() + "\n" for line in lines if not tag.search(line))


@versioned("iwslt.segments", 1)
def segments(file: Any) -> list[str]:
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(file.read())
    except ElementTree.ParseError as error:
        raise CachepipeError(f"{file.name} is not valid XML ({error}). Mend that line.") from None
    return [(segment.text or "").strip() + "\n" for segment in root.iterfind("*/doc/seg")]


def _talks(
    request: Request, inner: Pipe, languages: tuple[str, ...], sets: list[str], chosen: str
) -> Pipe:
    """Pair the lines of the `chosen` set, from the archive inside IWSLT's archive."""

    def names(stem: str) -> list[str]:
        suffix = "" if stem == "train.tags" else ".xml"
        return [f"{stem}.{'-'.join(languages)}.{language}{suffix}" for language in languages]

    among = [name for stem in ["train.tags", *sets] for name in names(stem)]
    stem, parse = (
        ("train.tags", transcript_lines) if request.split == "train" else (chosen, segments)
    )
    source, target = (request.member(inner, name, among).flat_map(parse) for name in names(stem))
    return source.zip(target)


def _iwslt2016(
    request: Request,
    *,
    language_pair: Sequence[str] = ("de", "en"),
    valid_set: str = "tst2013",
    test_set: str = "tst2014",
) -> Pipe:
    languages = _languages(request, language_pair, _PAIRS_2016)
    sets = [name for name in _SETS_2016 if name != "tst2014" or "cs" not in languages]
    chosen = valid_set if request.split == "valid" else test_set
    choose("valid_set", valid_set, _SETS_2016)
    choose("test_set", test_set, _SETS_2016)
    if request.split != "train":
        choose(f"{'-'.join(languages)} {request.split}_set", chosen, sets)
        if chosen != {"valid": "tst2013", "test": "tst2014"}[request.split]:
            request.variant += (chosen,)
    archives = [f"{'-'.join(pair)}.tgz" for pair in _PAIRS_2016]
    inner = request.member(request.download(), f"{'-'.join(languages)}.tgz", archives)
    stems = [f"IWSLT16.TED.{name}" for name in sets]
    return _talks(request, inner, languages, stems, f"IWSLT16.TED.{chosen}")


def _iwslt2017(request: Request, *, language_pair: Sequence[str] = ("de", "en")) -> Pipe:
    languages = _languages(request, language_pair, _PAIRS_2017)
    archive = "DeEnItNlRo-DeEnItNlRo.tgz"
    inner = request.member(request.download(), archive, [archive])
    valid, test = "IWSLT17.TED.dev2010", "IWSLT17.TED.tst2010"
    return _talks(
        request, inner, languages, [valid, test], valid if request.split == "valid" else test
    )


Multi30k = constructor(
    Facts(
        "Multi30k",
        "Image captions in German and English",
        "https://www.statmt.org/wmt16/multimodal-task.html",
        _COLUMNS,
        {"train": 29_000, "valid": 1_014, "test": 1_000},
        (
            _multi30k_file(
                "training.tar.gz",
                "sha256:20140d013d05dd9a72dfde46478663ba05737ce983f478f960c1123c6671be5e",
                1_207_136,
            ),
            _multi30k_file(
                "validation.tar.gz",
                "sha256:a7aa20e9ebd5ba5adce7909498b94410996040857154dab029851af3a866da8c",
                46_329,
            ),
            _multi30k_file(
                "mmt16_task1_test.tar.gz",
                "sha256:6d1ca1dba99e2c5dd54cae1226ff11c2551e6ce63527ebb072a1f70f72a5cd36",
                67_079,
            ),
        ),
        real_splits=("train", "valid", "test"),
    ),
    _multi30k,
)
IWSLT2016 = constructor(
    Facts(
        "IWSLT2016",
        "TED talks in English and Arabic, Czech, French or German",
        "https://wit3.fbk.eu/2016-01",
        _COLUMNS,
        _UNCOUNTED,
        (
            File(
                "2016-01.tgz",
                "https://drive.google.com/uc?id=1l5y6Giag9aRPwGtuZHswh3w5v3qEz8D8",
                "md5:c393ed3fc2a1b0f004b3331043f615ae",
            ),
        ),
        has_living_url=False,
    ),
    _iwslt2016,
)
IWSLT2017 = constructor(
    Facts(
        "IWSLT2017",
        "TED talks in any two of Dutch, English, German, Italian and Romanian",
        "https://wit3.fbk.eu/2017-01",
        _COLUMNS,
        _UNCOUNTED,
        (
            File(
                "2017-01-trnmted.tgz",
                "https://fbk.sharepoint.com/sites/MTUnit/_layouts/15/download.aspx?SourceUrl=%2Fsites%2FMTUnit%2FShared%20Documents%2Fwebsites%2FWIT3%2Dlibrary%2F2017%2D01%2Dtrnmted%2Etgz",
                "md5:aca701032b1c4411afc4d9fa367796ba",
            ),
        ),
        has_living_url=False,
    ),
    _iwslt2017,
)
