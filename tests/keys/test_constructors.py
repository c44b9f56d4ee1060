"""Functions that name a catalog constructor."""

import pytest

import cachepipe
from cachepipe import datasets
from cachepipe.datasets import AG_NEWS, classification
from cachepipe.datasets.constructor import constructor
from cachepipe.keys import Function, key_of
from cachepipe.keys.code_walk import VERSION_ATTRIBUTE


def remade(file=(), **facts):
    changed = tuple(each._replace(**dict(file)) for each in AG_NEWS.facts.files)
    return constructor(AG_NEWS.facts._replace(files=changed, **facts), classification._bare_csv)


def key(make):
    return key_of(Function(lambda split: make(split=split)))


def test_prose_and_urls_do_not_count():
    moved = {"url": "https://example.org/a.csv", "mirrors": ("https://example.org/b.csv",)}
    assert key(remade(moved, summary="News", homepage="https://example.org")) == key(AG_NEWS)


@pytest.mark.parametrize(
    "change", [{"file": {"digest": "md5:" + "0" * 32}}, {"columns": ("a", "b")}]
)
def test_what_decides_the_rows_counts(change):
    assert key(remade(**change)) != key(AG_NEWS)


def test_a_parsers_version_counts(monkeypatch):
    before, parser = key(remade()), classification.labelled_rows
    monkeypatch.setattr(parser, VERSION_ATTRIBUTE, ("classification.labelled_rows", 2, parser))
    assert key(remade()) != before


def importing(split):
    from cachepipe.datasets import AG_NEWS

    return AG_NEWS(split=split)


@pytest.mark.parametrize(
    "fn", [lambda _: datasets.AG_NEWS(), lambda _: cachepipe.datasets.AG_NEWS(), importing]
)
def test_a_constructor_that_is_named_through_its_package_counts(monkeypatch, fn):
    before = key_of(Function(fn))
    monkeypatch.setattr(datasets, "AG_NEWS", remade(summary="News"))
    assert key_of(Function(fn)) == before
    monkeypatch.setattr(datasets, "AG_NEWS", remade({"digest": "md5:" + "0" * 32}))
    assert key_of(Function(fn)) != before


def test_prose_counts_for_a_function_that_reads_it():
    def key(make):
        return key_of(Function(lambda _: make.facts.summary))

    assert key(remade(summary="News")) != key(AG_NEWS)
