"""Texts with a class: the eight CSV datasets of Zhang, Zhao and LeCun, and IMDB."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cachepipe.datasets.constructor import Constructor, constructor
from cachepipe.datasets.facts import Facts, File, file_at, on_drive
from cachepipe.datasets.request import Request
from cachepipe.keys import versioned
from cachepipe.pipe import Pipe

_PAPER = "https://arxiv.org/abs/1509.01626"
_AG_NEWS = "https://raw.githubusercontent.com/mhjabreel/CharCnn_Keras/master/data/ag_news_csv"
_BUCKET = "https://s3.amazonaws.com/fast-ai-nlp"
_COLUMNS = ("label", "text")
_SENTIMENTS = {"neg": 1, "pos": 2}


@versioned("classification.labelled_rows", 1)
def labelled_rows(file: Any) -> Iterator[Any]:
    from cachepipe.datasets.labelled import read_labelled

    return read_labelled(file)


def _bare_csv(request: Request) -> Pipe:
    return request.download().flat_map(labelled_rows)


def _archived_csv(folder: str, request: Request) -> Pipe:
    # Streamed: an extracted copy would double gigabytes, and take as long to write as to inflate.
    name = f"{folder}/{request.split}.csv"
    return request.member(request.download(), name, [name], "stream").flat_map(labelled_rows)


def _archived(
    name: str,
    summary: str,
    rows: tuple[int, int],
    folder: str,
    *,
    drive: tuple[str, str],
    bucket: str,
    drive_first: bool = False,
) -> Constructor:
    """The authors' archive is on Google Drive, and fast.ai's bucket has it packed anew."""
    original = File(f"{folder}.tar.gz", on_drive(drive[0]), drive[1])
    repacked = file_at(f"{_BUCKET}/{folder}.tgz", bucket)
    first, second = (original, repacked) if drive_first else (repacked, original)
    splits = {"train": rows[0], "test": rows[1]}
    facts = Facts(name, summary, _PAPER, _COLUMNS, splits, (first._replace(repack=second),))
    return constructor(facts, partial(_archived_csv, folder))


@versioned("imdb.review_path", 1)
def review_path(member: str) -> str | None:
    """Keep `<split>/<sentiment>/<file>`, and leave the unlabelled reviews and word counts."""
    path = member.split("/")[-3:]
    return "/".join(path) if len(path) == 3 and path[1] in _SENTIMENTS else None


@versioned("imdb.is_in", 1)
def is_in(split: str, review: Any) -> bool:
    return bool(review.name.partition("/")[0] == split)


@versioned("imdb.label", 1)
def label_review(named_line: tuple[str, str]) -> list[tuple[int, str]]:
    name, line = named_line
    return [(_SENTIMENTS[name.split("/")[1]], line)] if line else []


def _reviews(request: Request) -> Pipe:
    reviews = request.download().extract(review_path).filter(partial(is_in, request.split))
    return reviews.read_lines(with_name=True).flat_map(label_review)


AG_NEWS = constructor(
    Facts(
        "AG_NEWS",
        "News stories in 4 topics",
        _PAPER,
        _COLUMNS,
        {"train": 120_000, "test": 7_600},
        (
            file_at(f"{_AG_NEWS}/train.csv", "md5:b1a00f826fdfbd249f79597b59e1dc12"),
            file_at(f"{_AG_NEWS}/test.csv", "md5:d52ea96a97a2d943681189a97654912d", 1_857_427),
        ),
        real_splits=("test",),
    ),
    _bare_csv,
)
AmazonReviewFull = _archived(
    "AmazonReviewFull",
    "Product reviews with 1 to 5 stars",
    (3_000_000, 650_000),
    "amazon_review_full_csv",
    drive=("0Bz8a_Dbh9QhbZVhsUnRWRDhETzA", "md5:57d28bd5d930e772930baddf36641c7c"),
    bucket="md5:289723722b64d337a40f809edd29d0f0",
    drive_first=True,  # the bucket's digest is known from one third party only
)
AmazonReviewPolarity = _archived(
    "AmazonReviewPolarity",
    "Product reviews, negative or positive",
    (3_600_000, 400_000),
    "amazon_review_polarity_csv",
    drive=("0Bz8a_Dbh9QhbaW12WVVZS2drcnM", "md5:fe39f8b653cada45afd5792e0f0e8f9b"),
    bucket="sha256:d2a3ee7a214497a5d1b8eaed7c8d7ba2737de00ada3b0ec46243983efa100361",
)
DBpedia = _archived(
    "DBpedia",
    "Encyclopedia abstracts in 14 classes",
    (560_000, 70_000),
    "dbpedia_csv",
    drive=("0Bz8a_Dbh9QhbQ2Vic1kxMmZZQ1k", "md5:dca7b1ae12b1091090db52aa7ec5ca64"),
    bucket="sha256:42db5221ddedddb673a4cabcc5f3a7d869714c878bcfe4ba94b29d14aa38e417",
)
SogouNews = _archived(
    "SogouNews",
    "Chinese news stories, in pinyin, in 5 topics",
    (450_000, 60_000),
    "sogou_news_csv",
    drive=("0Bz8a_Dbh9QhbUkVqNEszd0pHaFE", "md5:0c1700ba70b73f964dd8de569d3fd03e"),
    bucket="sha256:6b77fc935561d339b82aa552d7e31ea59eff492a494920579b3ce70604efb5c2",
)
YahooAnswers = _archived(
    "YahooAnswers",
    "Questions and their best answers in 10 topics",
    (1_400_000, 60_000),
    "yahoo_answers_csv",
    drive=("0Bz8a_Dbh9Qhbd2JNdDBsQUdocVU", "md5:f3f9899b997a42beb24157e62e3eea8d"),
    bucket="sha256:2d4277855faf8b35259009425fa8f7fe1888b5644b47165508942d000f4c96ae",
)
YelpReviewFull = _archived(
    "YelpReviewFull",
    "Business reviews with 1 to 5 stars",
    (650_000, 50_000),
    "yelp_review_full_csv",
    drive=("0Bz8a_Dbh9QhbZlU4dXhHTFhZQU0", "md5:f7ddfafed1033f68ec72b9267863af6c"),
    bucket="sha256:56006b0a17a370f1e366504b1f2c3e3754e4a3dda17d3e718a885c552869a559",
)
YelpReviewPolarity = _archived(
    "YelpReviewPolarity",
    "Business reviews, negative or positive",
    (560_000, 38_000),
    "yelp_review_polarity_csv",
    drive=("0Bz8a_Dbh9QhbNUpYQ2N3SGlFaDg", "md5:620c8ae4bd5a150b730f1ba9a7c6a4d3"),
    bucket="sha256:528f22e286cad085948acbc3bea7e58188416546b0e364d0ae4ca0ce666abe35",
)
IMDB = constructor(
    Facts(
        "IMDB",
        "Film reviews, negative (1) or positive (2)",
        "http://ai.stanford.edu/~amaas/data/sentiment/",
        _COLUMNS,
        {"train": 25_000, "test": 25_000},
        (
            file_at(
                "http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
                "md5:7c2ac02c03563afcf9b574c7e56c153a",
            ),
        ),
    ),
    _reviews,
)
