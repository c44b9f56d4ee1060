"""Functions that name a catalog constructor."""

import json
from importlib.resources import files

import pytest

from cachepipe import datasets
from cachepipe.datasets import AG_NEWS, classification
from cachepipe.datasets.catalog import CATALOG
from cachepipe.datasets.constructor import constructor
from cachepipe.keys import Function, key_of
from cachepipe.keys.fingerprint import VERSION_ATTRIBUTE
from cachepipe.keys.functions import release_spelling, respellings
from cachepipe.keys.rule_triggers import IDENTITY_ATTRIBUTE


def remade(file=(), **facts):
    changed = tuple(each._replace(**dict(file)) for each in AG_NEWS.facts.files)
    return constructor(AG_NEWS.facts._replace(files=changed, **facts), classification._bare_csv)


def keys(make):
    function = Function(lambda split: make(split=split))
    with respellings() as seen:
        today = key_of(function)
    assert seen
    with release_spelling(patient=False):
        return today, key_of(function)


def test_prose_and_urls_enter_neither_spelling():
    moved = {"url": "https://example.org/a.csv", "mirrors": ("https://example.org/b.csv",)}
    today, released = keys(remade(moved, summary="News", homepage="https://example.org"))
    assert (today, released) == keys(AG_NEWS)
    assert today != released


@pytest.mark.parametrize(
    "change", [{"file": {"digest": "md5:" + "0" * 32}}, {"columns": ("a", "b")}]
)
def test_what_decides_the_rows_enters_both(change):
    assert not set(keys(remade(**change))) & set(keys(AG_NEWS))


def test_a_parsers_version_enters_both(monkeypatch):
    before, parser = keys(remade()), classification.labelled_rows
    monkeypatch.setattr(parser, VERSION_ATTRIBUTE, ("classification.labelled_rows", 2, parser))
    assert not set(keys(remade())) & set(before)


def test_a_constructor_named_through_its_package_counts_once_its_files_change(monkeypatch):
    function = Function(lambda split: datasets.AG_NEWS(split=split))
    with respellings() as seen:
        before = key_of(function)
    assert not seen
    monkeypatch.setattr(datasets, "AG_NEWS", remade(summary="News"))
    assert key_of(function) == before
    monkeypatch.setattr(datasets, "AG_NEWS", remade({"digest": "md5:" + "0" * 32}))
    assert key_of(function) != before


def test_prose_counts_for_a_function_that_reads_it():
    def key(make):
        return key_of(Function(lambda _: make.facts.summary))

    assert key(remade(summary="News")) != key(AG_NEWS)
    with release_spelling(patient=False):
        assert key(remade(summary="News")) != key(AG_NEWS)


def test_every_constructor_of_the_release_still_has_its_identity():
    """If a dataset's rows were changed on purpose, delete its line from released.json."""
    table = json.loads(files("cachepipe.datasets").joinpath("released.json").read_text())
    assert table
    for name in table:
        assert getattr(CATALOG[name], IDENTITY_ATTRIBUTE).as_released(), name
