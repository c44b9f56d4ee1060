"""The `lazy import` statement of Python 3.15, which binds a name to a placeholder."""

import sys

import pytest

from cachepipe.keys import Function, key_of
from tests.keys.programs import edited, key, running

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

HELPERS = "module('helpers', 'def shift(x): return x + §')\n"
PROGRAMS = {
    "module": "lazy import helpers\nf = lambda x: helpers.shift(x)",
    "name": "lazy from helpers import shift\nf = lambda x: shift(x)",
    "in a module": "others = module('others', 'lazy from helpers import shift')\n"
    "f = lambda x: others.shift(x)",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_the_key_follows_the_imported_code_and_ignores_its_first_use(source):
    before = key(edited(HELPERS + source, 1))
    assert before != key(edited(HELPERS + source, 2))
    with running(edited(HELPERS + source, 1)) as module:
        assert module.f(1) == 2
        assert key_of(Function(module.f)) == before


def test_a_module_that_is_not_installed_is_no_obstacle():
    source = "lazy import not_installed\nf = lambda x: x + § or not_installed"
    assert key(edited(source, 1)) != key(edited(source, 2))
