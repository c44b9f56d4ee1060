"""The sentence and sentence-pair tasks of the GLUE benchmark."""

from cachepipe.datasets.constructor import constructor, unsplit_constructor
from cachepipe.datasets.facts import Facts, file_at
from cachepipe.datasets.tables import Table

_GLUE = "https://dl.fbaipublicfiles.com/glue/data"
_SENTEVAL = "https://dl.fbaipublicfiles.com/senteval/senteval_data"
_PAPER = "https://arxiv.org/abs/1804.07461"
_PAIR = ((1, "text"), (2, "text"))
_ENTAILMENT = ((3, ("entailment", "not_entailment")), *_PAIR)


def _members(pattern: str, splits: str = "train dev test") -> dict[str, str]:
    return {split: pattern.format(split) for split in splits.split()}


CoLA = constructor(
    Facts(
        "CoLA",
        "Sentences judged grammatical (1) or not (0)",
        "https://nyu-mll.github.io/CoLA/",
        ("source", "label", "sentence"),
        {"train": 8_551, "dev": 527, "test": 516},
        (
            file_at(
                "https://nyu-mll.github.io/CoLA/cola_public_1.1.zip",
                "md5:9f6d88c3558ec424cd9d66ea03589aba",
                255_330,
            ),
        ),
        real_splits=("train", "dev", "test"),
    ),
    Table(
        ((0, "text"), (1, "int"), (3, "text")),
        {
            "train": "cola_public/raw/in_domain_train.tsv",
            "dev": "cola_public/raw/in_domain_dev.tsv",
            "test": "cola_public/raw/out_of_domain_dev.tsv",
        },
        header=False,
    ).recipe,
)
MNLI = constructor(
    Facts(
        "MNLI",
        "Sentence pairs: entailment (0), neutral (1) or contradiction (2)",
        "https://cims.nyu.edu/~sbowman/multinli/",
        ("label", "premise", "hypothesis"),
        {"train": 392_702, "dev_matched": 9_815, "dev_mismatched": 9_832},
        (
            file_at(
                "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
                "md5:0f70aaf66293b3c088a864891db51353",
            ),
        ),
    ),
    Table(
        ((0, ("entailment", "neutral", "contradiction")), (5, "text"), (6, "text")),
        _members("multinli_1.0_{}.txt", "train dev_matched dev_mismatched"),
        no_label="-",
    ).recipe,
)
MRPC = constructor(
    Facts(
        "MRPC",
        "Sentence pairs from the news, paraphrases (1) or not (0)",
        "https://www.microsoft.com/en-us/download/details.aspx?id=52398",
        ("label", "sentence1", "sentence2"),
        {"train": 4_076, "test": 1_725},
        (
            file_at(
                f"{_SENTEVAL}/msr_paraphrase_train.txt", "md5:793daf7b6224281e75fe61c1f80afe35"
            ),
            file_at(f"{_SENTEVAL}/msr_paraphrase_test.txt", "md5:e437fdddb92535b820fe8852e2df8a49"),
        ),
    ),
    Table(((0, "int"), (3, "text"), (4, "text"))).recipe,
)
QNLI = constructor(
    Facts(
        "QNLI",
        "Questions, each with a sentence that answers it (0) or does not (1)",
        _PAPER,
        ("label", "question", "sentence"),
        {"train": 104_743, "dev": 5_463, "test": 5_463},
        (file_at(f"{_GLUE}/QNLIv2.zip", "md5:b4efd6554440de1712e9b54e14760e82"),),
        unlabelled=("test",),
    ),
    Table(_ENTAILMENT, _members("QNLI/{}.tsv"), test_fields=_PAIR).recipe,
)
QQP = unsplit_constructor(
    Facts(
        "QQP",
        "Question pairs from Quora, duplicates (1) or not (0)",
        "https://quoradata.quora.com/First-Quora-Dataset-Release-Question-Pairs",
        ("label", "question1", "question2"),
        {"train": 404_290},
        (
            file_at(
                "http://qim.fs.quoracdn.net/quora_duplicate_questions.tsv",
                "md5:b6d5672bd9dc1e66ab2bb020ebeafb8d",
            ),
        ),
    ),
    Table(((5, "int"), (3, "lines"), (4, "lines")), quoted=True).recipe,
)
RTE = constructor(
    Facts(
        "RTE",
        "Sentence pairs: entailment (0) or not (1)",
        "https://aclweb.org/aclwiki/Recognizing_Textual_Entailment",
        ("label", "premise", "hypothesis"),
        {"train": 2_490, "dev": 277, "test": 3_000},
        (file_at(f"{_GLUE}/RTE.zip", "md5:bef554d0cafd4ab6743488101c638539"),),
        unlabelled=("test",),
    ),
    Table(_ENTAILMENT, _members("RTE/{}.tsv"), test_fields=_PAIR).recipe,
)
SST2 = constructor(
    Facts(
        "SST2",
        "Phrases from film reviews, negative (0) or positive (1)",
        "https://nlp.stanford.edu/sentiment/",
        ("sentence", "label"),
        {"train": 67_349, "dev": 872, "test": 1_821},
        (file_at(f"{_GLUE}/SST-2.zip", "md5:9f81648d4199384278b86e315dac217c"),),
        unlabelled=("test",),
    ),
    Table(
        ((0, "stripped"), (1, "int")),
        _members("SST-2/{}.tsv"),
        test_fields=((1, "stripped"),),
        quoted=True,
    ).recipe,
)
STSB = constructor(
    Facts(
        "STSB",
        "Sentence pairs with a similarity from 0 to 5",
        "https://ixa2.si.ehu.eus/stswiki/index.php/STSbenchmark",
        ("index", "score", "sentence1", "sentence2"),
        {"train": 5_749, "dev": 1_500, "test": 1_379},
        (
            file_at(
                "http://ixa2.si.ehu.es/stswiki/images/4/48/Stsbenchmark.tar.gz",
                "md5:4eb0065aba063ef77873d3a9c8088811",
            ),
        ),
    ),
    Table(
        ((3, "int"), (4, "float"), (5, "text"), (6, "text")),
        _members("stsbenchmark/sts-{}.csv"),
        header=False,
    ).recipe,
)
WNLI = constructor(
    Facts(
        "WNLI",
        "Winograd sentence pairs: entailment (1) or not (0)",
        _PAPER,
        ("label", "premise", "hypothesis"),
        {"train": 635, "dev": 71, "test": 146},
        (file_at(f"{_GLUE}/WNLI.zip", "md5:a1b4bd2861017d302d29e42139657a42"),),
        unlabelled=("test",),
    ),
    Table(((3, "int"), *_PAIR), _members("WNLI/{}.tsv"), test_fields=_PAIR, quoted=True).recipe,
)
