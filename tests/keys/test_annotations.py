"""Annotated classes, whose annotations Python 3.14 and later evaluate only on demand."""

import pickle
import sys
import typing
from contextlib import suppress

import pytest

from cachepipe import Pipe
from cachepipe.keys import Function, key_of
from tests.keys.programs import key, running

CLASSES = {
    "plain": "class Row:\n n: § = 1",
    "subclass": "class Base: pass\nclass Row(Base):\n n: § = 1",
    "slots": "class Row:\n __slots__ = ('n',)\n n: §",
    "abstract": "import abc\nclass Row(abc.ABC):\n n: § = 1",
    "conditional": "class Row:\n if sys.maxsize:\n  n: § = 1",
    "enum": "class Row(enum.Enum):\n n: §\n A = 1",
    "protocol": "class Row(typing.Protocol):\n n: §",
    "dataclass": "@dataclass\nclass Row:\n n: § = 1",
    "dataclass with slots": "@dataclass(slots=True, frozen=True)\nclass Row:\n n: § = 1",
    "local": "def make(kind):\n @dataclass\n class Row:\n  n: kind = 1\n return Row\nRow = make(§)",
    "make_dataclass": "Row = dataclasses.make_dataclass('Row', [('n', §)])",
    "NamedTuple": "class Row(typing.NamedTuple):\n n: § = 1\n rest: 'Row | None' = None",
    "NamedTuple by a call": "Row = typing.NamedTuple('Row', [('n', §)])",
    "TypedDict": "class Row(typing.TypedDict):\n n: §\n rest: 'list[Row]'",
    "inherited": "class Base(typing.TypedDict):\n n: §\nclass Row(Base, total=False):\n m: str",
    "attrs": "import attrs\n@attrs.define\nclass Row:\n n: § = 1",
    "pydantic": "import pydantic\nclass Row(pydantic.BaseModel):\n n: § = 1",
    "with a lock": "class Row(typing.NamedTuple):\n n: §\n m: Annotated[int, threading.Lock()]",
}
DEFERRED = {
    "undefined name": "@dataclass\nclass Row:\n n: § = 1\n frame: DataFrame = None",
    "undefined module": "class Row(typing.NamedTuple):\n n: §\n frame: pd.DataFrame | None",
    "missing attribute": "class Row:\n n: §\n m: os.Nothing",
    "itself": "@dataclass\nclass Row:\n n: § = 1\n rest: Row | None = None",
    "type parameter": "class Row[T]:\n n: §\n m: T",
}
needs_deferral = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
each_class = pytest.mark.parametrize(
    "definition",
    [
        *(pytest.param(text, id=name) for name, text in CLASSES.items()),
        *(pytest.param(text, id=name, marks=needs_deferral) for name, text in DEFERRED.items()),
    ],
)


def program(definition, kind, use="Row.__name__"):
    return f"{definition.replace('§', kind)}\nf = lambda x: {use}"


@each_class
def test_a_function_that_touches_the_class_is_cached(definition):
    for is_warm in (False, True):
        with running(program(definition, "int")) as module:
            dataset = Pipe([1]).map(module.f).cache("rows")
            assert dataset.is_warm() == is_warm
            assert list(dataset) == ["Row"]


@each_class
def test_the_key_follows_a_fields_type_and_what_an_alias_means(definition):
    assert key(program(definition, "int")) != key(program(definition, "float"))
    first, second = (key(f"N = {kind}\n{program(definition, 'N')}") for kind in ("int", "float"))
    assert first != second


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "enum"])  # it has no fields
def test_the_key_follows_all_of_a_type_that_the_function_reads(name):
    reading = program(CLASSES[name], "list[N]", "typing.get_type_hints(Row)")
    assert key(f"N = int\n{reading}") != key(f"N = float\n{reading}")


@each_class
def test_the_key_ignores_line_numbers_and_what_python_caches_in_the_class(definition):
    before = key(f"\n\n{program(definition, 'int')}")
    with running(program(definition, "int")) as module:
        with suppress(NameError, AttributeError):
            typing.get_type_hints(module.Row)
        with suppress(AttributeError, TypeError, pickle.PicklingError):
            pickle.dumps(module.Row())
        assert key_of(Function(module.f)) == before


@needs_deferral
def test_an_annotation_that_cannot_be_evaluated_is_no_obstacle():
    with running(program("class Row:\n n: list[§]", "1 / 0")) as module:
        assert list(Pipe([1]).map(module.f).cache("rows")) == ["Row"]
