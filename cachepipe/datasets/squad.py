"""The Stanford Question Answering Dataset."""

from collections.abc import Iterator
from typing import Any

from cachepipe.datasets.constructor import constructor
from cachepipe.datasets.facts import Facts, file_at
from cachepipe.datasets.request import Request
from cachepipe.errors import CachepipeError
from cachepipe.keys import versioned
from cachepipe.pipe import Pipe

_SITE = "https://rajpurkar.github.io/SQuAD-explorer"
_COLUMNS = ("context", "question", "answers", "answer_starts")
_NO_ANSWER: list[Any] = [{"text": "", "answer_start": -1}]


@versioned("squad.questions", 1)
def questions(named_document: tuple[str, Any]) -> Iterator[tuple[str, str, list[str], list[int]]]:
    name, document = named_document
    try:
        for article in document["data"]:
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    answers = entry["answers"] or _NO_ANSWER
                    texts = [answer["text"] for answer in answers]
                    starts = [answer["answer_start"] for answer in answers]
                    yield paragraph["context"], entry["question"], texts, starts
    except (KeyError, TypeError) as error:
        raise CachepipeError(
            f"{name} is not laid out as SQuAD is ({error!r}). "
            "It must nest data, paragraphs, qas and answers."
        ) from None


def _questions(request: Request) -> Pipe:
    return request.download().read_json(with_name=True).flat_map(questions)


SQuAD1 = constructor(
    Facts(
        "SQuAD1",
        "Questions answered by a span of a Wikipedia paragraph",
        _SITE,
        _COLUMNS,
        {"train": 87_599, "dev": 10_570},
        (
            file_at(f"{_SITE}/dataset/train-v1.1.json", "md5:981b29407e0affa3b1b156f72073b945"),
            file_at(f"{_SITE}/dataset/dev-v1.1.json", "md5:3e85deb501d4e538b6bc56f786231552"),
        ),
    ),
    _questions,
)
SQuAD2 = constructor(
    Facts(
        "SQuAD2",
        "SQuAD1's kind of questions, and others that have no answer",
        _SITE,
        _COLUMNS,
        {"train": 130_319, "dev": 11_873},
        (
            file_at(f"{_SITE}/dataset/train-v2.0.json", "md5:62108c273c268d70893182d5cf8df740"),
            file_at(f"{_SITE}/dataset/dev-v2.0.json", "md5:246adae8b7002f8679c027697b0b7cf8"),
        ),
    ),
    _questions,
)
