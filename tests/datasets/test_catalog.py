import csv
import inspect
import json
import pickle
import subprocess
import sys

import pytest

from cachepipe import datasets
from cachepipe.datasets import tables
from cachepipe.datasets.catalog import CATALOG
from scripts import compare_torchtext

CASES = compare_torchtext.cases()
TORCHTEXT = json.loads(compare_torchtext.RECORD.read_text())


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("samples")


@pytest.mark.parametrize("case", CASES, ids=[compare_torchtext.title(*case) for case in CASES])
def test_samples_give_the_rows_that_torchtext_gave(case, cache):
    assert compare_torchtext.ours(*case, cache) == TORCHTEXT[compare_torchtext.title(*case)]


def test_every_dataset_was_compared():
    assert len(CATALOG) == 31
    assert {title.partition("(")[0] for title in TORCHTEXT} == set(CATALOG)


@pytest.mark.parametrize(
    ("name", "split", "columns"),
    [
        ("SST2", "test", ("sentence",)),
        ("RTE", "dev", ("label", "premise", "hypothesis")),
        ("RTE", "test", ("premise", "hypothesis")),
        ("UDPOS", "test", ("words", "ud_tags", "ptb_tags")),
        ("WikiText2", "test", ("text",)),
    ],
)
def test_columns(name, split, columns, cache):
    assert CATALOG[name](cache, split, sample=True).columns == columns


def test_constructors_touch_nothing(tmp_path):
    for constructor in CATALOG.values():
        constructor(tmp_path / "cache")
        constructor(tmp_path / "cache", sample=True)
    assert not list(tmp_path.iterdir())


def test_constructors_load_no_parser():
    code = (
        "import sys; from cachepipe.datasets.catalog import CATALOG\n"
        "for constructor in CATALOG.values(): constructor()\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "cachepipe.datasets.cnndm" in loaded
    parsers = {"cachepipe.datasets.labelled", "cachepipe.datasets.stories", "xml.etree"}
    assert not loaded & {*parsers, "pyarrow.compute", "requests"}


def test_a_name_gives_a_dataset_and_names_give_a_tuple(cache):
    train, val, test = datasets.CNNDM(cache, sample=True)
    assert (len(train), len(val), len(test)) == (24, 8, 8)
    assert list(datasets.CNNDM(cache, "val", sample=True)) == list(val)
    (only,) = datasets.CNNDM(cache, split=["test"], sample=True)
    assert list(only) == list(test) != list(val)


def test_constructors_are_ordinary_functions():
    assert str(inspect.signature(datasets.CC100)) == (
        "(root=None, language_code='en', *, sources=None, sample=False)"
    )
    assert list(inspect.signature(datasets.IWSLT2016).parameters)[:5] == [
        "root",
        "split",
        "language_pair",
        "valid_set",
        "test_set",
    ]
    assert pickle.loads(pickle.dumps(datasets.IMDB)) is datasets.IMDB


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("CNNDM", {"split": "valid"}, ValueError, "Did you mean 'val'"),
        ("CNNDM", {"split": None}, TypeError, "split is a name"),
        ("CNNDM", {"style": "hugging"}, ValueError, "Did you mean 'huggingface'"),
        ("CNNDM", {"styles": "torchtext"}, TypeError, "Did you mean 'style'"),
        ("CNNDM", {"sources": {"cnn.tgz": "x"}}, ValueError, "Did you mean 'cnn_stories.tgz'"),
        ("CNNDM", {"sources": ["x"]}, TypeError, "sources is a dict"),
        ("CNNDM", {"sample": "false"}, TypeError, "True or False"),
        ("QQP", {"split": "train"}, TypeError, "no argument 'split'"),
        ("CC100", {"language_code": "zh-hans"}, ValueError, "Did you mean 'zh-Hans'"),
        ("Multi30k", {"language_pair": ("de", "fr")}, ValueError, r"\('en', 'de'\)"),
        ("IWSLT2016", {"language_pair": ("cs", "en")}, ValueError, "cs-en test_set 'tst2014'"),
    ],
)
def test_wrong_calls_say_what_is_right(name, arguments, error, message):
    with pytest.raises(error, match=message):
        CATALOG[name](**arguments)


def test_a_split_in_the_place_of_root_is_refused():
    with pytest.raises(ValueError, match="split='train'"):
        datasets.CNNDM("train")
    assert len(datasets.CNNDM(root="train")) == 3


def test_quoting_constants_are_the_csv_modules():
    assert (tables._QUOTE_MINIMAL, tables._QUOTE_NONE) == (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)


def test_the_docs_list_every_dataset_as_the_catalog_has_it():
    page = (compare_torchtext.PROJECT / "docs" / "datasets.md").read_text("utf-8")
    for name, constructor in CATALOG.items():
        facts = constructor.facts
        row = next(line for line in page.splitlines() if line.startswith(f"| [{name}]"))
        assert facts.checked in row
        assert ", ".join(facts.columns) in row
        assert all(f"{split} {rows:,}" in row for split, rows in facts.rows.items() if rows)
