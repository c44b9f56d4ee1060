"""Every public name explains itself and its arguments, and every example in a docstring runs."""

import doctest
import importlib.util
import inspect
import re

import pytest

import cachepipe
from tests.support.promises import API_PAGES, imported, is_ours

OF_TORCH = {"reset", "types"}  # torch's hook, and a nested enum


def public_things(module):
    for name in module.__all__:
        if is_ours(thing := getattr(module, name)):
            yield name, thing
            bases = filter(is_ours, thing.__mro__) if inspect.isclass(thing) else ()
            for key in sorted({key for base in bases for key in vars(base)} - OF_TORCH):
                member = getattr(thing, key, None)
                if key[0] != "_" and (inspect.isroutine(member) or isinstance(member, property)):
                    yield f"{name}.{key}", member


@pytest.mark.parametrize("module", API_PAGES)
def test_each_argument_is_explained(module):
    lacking = {}
    for name, thing in public_things(imported(module)):
        text = inspect.cleandoc(thing.__doc__ or "")
        is_called = inspect.isroutine(thing) or (
            inspect.isclass(thing)
            and thing is not cachepipe.Dataset
            and not issubclass(thing, dict | Exception)
        )
        arguments = set(inspect.signature(thing).parameters) - {"self"} if is_called else set()
        explained = re.findall(r"^    (\w+): ", text.partition("Example:")[0], re.MULTILINE)
        if not text or arguments != set(explained):
            lacking[name] = arguments ^ set(explained)
    assert not lacking


@pytest.mark.parametrize("module", API_PAGES)
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    module, runner, report = imported(module), doctest.DocTestRunner(verbose=False), []
    for name, thing in public_things(module):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("CACHEPIPE_ROOT", str(tmp_path / f"cache of {name}"))
        # An example may use the public names of its module and of the package, and no others.
        names = {key: getattr(home, key) for home in (cachepipe, module) for key in home.__all__}
        names["__name__"] = "__main__"
        test = doctest.DocTestParser().get_doctest(thing.__doc__ or "", names, name, None, None)
        needed = re.findall(r"torch|(?<=to_)(?:pandas|datasets)", name)
        if all(map(importlib.util.find_spec, needed)):
            runner.run(test, out=report.append)
    assert runner.tries and not runner.failures, "".join(report)
