"""The built-in datasets, with torchtext's names, arguments and rows.

A dataset is its `facts` (files, columns and row counts) and a recipe, which makes a pipe for the
split of a `request`. `constructor` joins the two into the public function, and `catalog` lists
them. Parsers are versioned, so that their keys outlive edits. Each other module holds one family.
"""

from typing import TYPE_CHECKING

from cachepipe import lazy_names

if TYPE_CHECKING:
    from cachepipe.datasets.classification import (
        AG_NEWS,
        IMDB,
        AmazonReviewFull,
        AmazonReviewPolarity,
        DBpedia,
        SogouNews,
        YahooAnswers,
        YelpReviewFull,
        YelpReviewPolarity,
    )
    from cachepipe.datasets.cnndm import CNNDM
    from cachepipe.datasets.corpora import CC100, EnWik9, PennTreebank, WikiText2, WikiText103
    from cachepipe.datasets.glue import MNLI, MRPC, QNLI, QQP, RTE, SST2, STSB, WNLI, CoLA
    from cachepipe.datasets.squad import SQuAD1, SQuAD2
    from cachepipe.datasets.tagging import UDPOS, CoNLL2000Chunking
    from cachepipe.datasets.translation import IWSLT2016, IWSLT2017, Multi30k

__all__ = [
    "AG_NEWS",
    "CC100",
    "CNNDM",
    "IMDB",
    "IWSLT2016",
    "IWSLT2017",
    "MNLI",
    "MRPC",
    "QNLI",
    "QQP",
    "RTE",
    "SST2",
    "STSB",
    "UDPOS",
    "WNLI",
    "AmazonReviewFull",
    "AmazonReviewPolarity",
    "CoLA",
    "CoNLL2000Chunking",
    "DBpedia",
    "EnWik9",
    "Multi30k",
    "PennTreebank",
    "SQuAD1",
    "SQuAD2",
    "SogouNews",
    "WikiText2",
    "WikiText103",
    "YahooAnswers",
    "YelpReviewFull",
    "YelpReviewPolarity",
]

_FAMILIES = {
    "classification": (
        "AG_NEWS IMDB AmazonReviewFull AmazonReviewPolarity DBpedia SogouNews YahooAnswers "
        "YelpReviewFull YelpReviewPolarity"
    ),
    "cnndm": "CNNDM",
    "corpora": "CC100 EnWik9 PennTreebank WikiText2 WikiText103",
    "glue": "MNLI MRPC QNLI QQP RTE SST2 STSB WNLI CoLA",
    "squad": "SQuAD1 SQuAD2",
    "tagging": "UDPOS CoNLL2000Chunking",
    "translation": "IWSLT2016 IWSLT2017 Multi30k",
}

lazy_names.provide(
    globals(), {name: home for home, names in _FAMILIES.items() for name in names.split()}
)
