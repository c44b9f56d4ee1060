"""A key holds our own objects by their public names, so that moving our code rebuilds nothing."""

import re
import types

import numpy as np
import pytest

import cachepipe
from cachepipe import Dataset, Manifest, Pipe, Ragged, ReservoirBuffer, Source, lazy_names
from cachepipe.datasets import AG_NEWS
from cachepipe.keys import Function, hasher, key_of

CAPTURED = {name: lambda name=name: getattr(cachepipe, name) for name in cachepipe.__all__} | {
    "a batch": lambda: Dataset.from_arrays(ids=[[1], []]).take([0]),
    "a ragged": lambda: Ragged(np.arange(2), np.array([0, 2])),
    "a reservoir": lambda: ReservoirBuffer(2),
    "a manifest": lambda: Manifest("https://example.org/a.txt"),
    "a source": lambda: Source("https://example.org/a.txt"),
    "a method": lambda: Pipe([1]).map,
    "a constructor": lambda: AG_NEWS,
}


@pytest.mark.parametrize("name", CAPTURED)
def test_no_path_of_a_private_module_is_hashed(monkeypatch, name):
    value, hashed, write = CAPTURED[name](), [], hasher.Stream._write

    def noting(stream, data, *rest):
        hashed.append(bytes(data))
        write(stream, data, *rest)

    monkeypatch.setattr(hasher.Stream, "_write", noting)
    key_of(Function(lambda _: value))
    assert hashed
    assert set(re.findall(rb"cachepipe\.(\w+?)(?:\.|str |end )", b"".join(hashed))) <= {b"datasets"}


def test_public_objects_have_distinct_keys():
    keys = {key_of(getattr(cachepipe, name)) for name in cachepipe.__all__}
    assert len(keys) == len(cachepipe.__all__)


@pytest.mark.parametrize(
    "source",
    [
        "lambda rows: ragged.Ragged(*rows)",
        "lambda rows, own=ragged: own.Ragged(*rows)",
        "(lambda own: lambda rows: own.Ragged(*rows))(ragged)",
        "lambda rows: helpers.ragged.Ragged(*rows)",
    ],
)
def test_a_deferred_module_has_the_key_of_the_module(source):
    def key_with(ragged):
        helpers = types.ModuleType("helpers")
        helpers.ragged = ragged
        fn = eval(source, {"__name__": "program", "ragged": ragged, "helpers": helpers})
        return key_of(Function(fn))

    package = {"__name__": "cachepipe.table"}
    lazy_names.provide(package, deferred="ragged")
    stand_in = package["__getattr__"]("ragged")
    assert key_with(stand_in) == key_with(lazy_names.loaded(stand_in))
    assert lazy_names.loaded(stand_in).Ragged is Ragged
