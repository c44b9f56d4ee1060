"""Threads and workers run a function as the caller would."""

import contextvars
import csv
import decimal
import os
import sys
import threading
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

import cachepipe
from cachepipe import CachepipeWarning, Pipe, settings
from cachepipe.keys import Function
from cachepipe.plan.bind import current_binder
from cachepipe.threads import in_thread
from cachepipe.workers.executors import Processes
from cachepipe.workers.pool import Workers
from cachepipe.workers.shipping import Delivery, run_shipped, ship, ship_task
from tests.keys.programs import running
from tests.support.files import run_python


@pytest.fixture(scope="module")
def workers():
    with closing(Workers(1)) as one:
        yield one


@pytest.fixture
def in_worker(workers):
    def call(fn, argument=None):
        sent = ship_task(fn), ship(argument)
        return Delivery(workers.submit(run_shipped, sent[0].data, sent[1].data), *sent).result()

    return call


@pytest.fixture(autouse=True)
def settings_put_back():
    with settings.applied(settings.current()):
        yield


def test_default_settings_import_torch_nowhere():
    code = """
    import os, sys, time, cachepipe
    def look(_, parent=os.getpid()):
        time.sleep(0.02)
        return os.getpid() != parent, "torch" in sys.modules
    rows = cachepipe.Pipe(range(80)).map(look, parallel=True).cache("x")
    cachepipe.warm(rows, jobs=2)
    print(sorted(set(rows)), "torch" in sys.modules)
    """
    assert run_python(code) == "[(False, False), (True, False)] False\n"


def plain_settings(_):
    return (
        str(decimal.Decimal(2) / 3),
        decimal.getcontext().traps[decimal.DivisionByZero],
        np.geterr(),
        str(np.array([1 / 3, 2])),
        str(np.array([7])),
        csv.field_size_limit(),
        {name: csv.get_dialect(name).delimiter for name in csv.list_dialects()},
        sys.getrecursionlimit(),
        list(sys.argv),
    )


def test_a_worker_has_the_callers_settings_and_is_put_back(workers, in_worker):
    def untouched():
        return workers.submit(lambda: settings.current()).result()

    in_worker(plain_settings)
    before, usual = untouched(), plain_settings(None)
    decimal.setcontext(decimal.Context(prec=5, rounding=decimal.ROUND_DOWN, traps=[]))
    np.seterr(divide="raise")
    np.set_printoptions(precision=2, formatter={"int": lambda n: f"<{n}>"})
    csv.field_size_limit(77)
    csv.register_dialect("bars", delimiter="|")
    sys.setrecursionlimit(4321)
    sys.argv.append("--flag")
    assert all(old != new for old, new in zip(usual, plain_settings(None), strict=True))
    assert in_worker(plain_settings) == plain_settings(None)
    assert untouched() == before


def torch_settings(_):
    import torch

    return (
        torch.get_default_dtype(),
        torch.empty(1).device,
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.get_float32_matmul_precision(),
        torch.are_deterministic_algorithms_enabled(),
        str(torch.tensor(1 / 3, device="cpu")),
    )


def test_threads_and_workers_have_torchs_settings(workers, in_worker):
    torch = pytest.importorskip("torch")
    usual = torch_settings(None)
    with ExitStack() as stack:
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("medium")
        torch.use_deterministic_algorithms(True)
        torch.set_printoptions(precision=2)
        stack.enter_context(torch.device("meta"))
        stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.autocast("cpu", torch.float16))
        here = torch_settings(None)
        assert all(old != new for old, new in zip(usual, here, strict=True))
        assert in_thread(torch_settings, None).result() == in_worker(torch_settings) == here
        with torch.enable_grad():
            assert in_worker(torch_settings) == torch_settings(None) != here
    with torch.no_grad():
        assert in_thread(torch_settings, None).result() == torch_settings(None)
    left = workers.submit(lambda: settings.current()).result()
    assert not [label for label in left if "torch" in label]


def test_what_a_function_sets_holds_for_its_later_calls_only(in_worker):
    def limit(new):
        return csv.field_size_limit(new) if new else csv.field_size_limit()

    in_worker(limit, 55)
    assert in_worker(limit) == 55
    assert in_worker(lambda _: csv.field_size_limit()) == csv.field_size_limit()


def test_a_thread_changes_only_its_copy_of_the_context():
    variable = contextvars.ContextVar("variable")
    variable.set("caller")
    decimal.setcontext(decimal.Context(prec=5))

    def change():
        seen = variable.get(), decimal.getcontext().prec
        variable.set("thread")
        decimal.getcontext().prec = 9
        return seen

    assert in_thread(change).result() == ("caller", 5)
    assert (variable.get(), decimal.getcontext().prec) == ("caller", 5)


def test_a_librarys_plain_variable_is_sent_and_ours_is_not(in_worker):
    # Both processes add a variable to a module of the standard library.
    def define(_=None):
        import colorsys

        return vars(colorsys).setdefault("mode", contextvars.ContextVar("mode", default="usual"))

    def look(_):
        return define().get(), current_binder.get() == "ours"

    def with_value(value):
        variable.set(value)
        current_binder.set("ours")
        return in_worker(look)

    assert in_worker(look) == ("usual", False)
    variable = define()
    try:
        assert contextvars.copy_context().run(with_value, {"a": [1]}) == ({"a": [1]}, False)
        assert contextvars.copy_context().run(with_value, threading.Lock()) == ("usual", False)
    finally:
        del sys.modules["colorsys"].mode


def test_every_row_of_a_warm_is_made_once_under_the_callers_settings(calls):
    language = contextvars.ContextVar("language", default="en")
    unset = contextvars.ContextVar("unset", default=3)

    def row(n):
        calls(n)
        time.sleep(0.02)
        return language.get(), str(decimal.Decimal(1) / unset.get()), os.getpid()

    language.set("de")
    decimal.setcontext(decimal.Context(prec=3))
    dataset = Pipe(range(80)).map(row, parallel=True).cache("x")
    cachepipe.warm(dataset, jobs=2)
    assert {row[:2] for row in dataset} == {("de", "0.333")}
    assert os.getpid() in {row[2] for row in dataset} != {os.getpid()}
    assert calls.taken() == sorted(map(str, range(80)))


HELPERS = "N = 7\ndef clean_a(): return N\n"
COMPUTED = {
    "globals": "def f(x): return globals()['clean_' + x]()",
    "any global": "def f(x): return globals().get(''.join(['clean_', x]), int)()",
    "a value": "size_a = 7\ndef f(x): return globals()[f'size_{x}']",
    "eval": "def f(x): return eval(f'clean_{x}()')",
    "eval of an argument": "def g(text, x): return eval(text)\nf = functools.partial(g, 'N')",
    "own module": "def f(x): return getattr(sys.modules[__name__], 'clean_' + x)()",
    "in turn": "def step_a(x): return globals()['clean_' + x]()\n"
    "def f(x): return globals()['step_' + x](x)",
    "import": "module('helpers', 'N = 1').N = 7\n"
    "def f(x): return importlib.import_module('helpers').N",
}


@pytest.mark.parametrize("name", COMPUTED)
def test_a_helper_with_a_computed_name_reaches_a_worker(in_worker, name):
    with running(HELPERS + COMPUTED[name]) as module:
        stage = Function(module.f)
        assert in_worker(lambda x: stage.fn(x), "a") == module.f("a") == 7


def test_a_script_finds_its_helpers_through_sys_modules():
    code = """
    import os, sys, threading, time, cachepipe
    lock, N = threading.Lock(), 7
    def clean_a(): return N
    def count(): return len(rows)
    def f(x):
        time.sleep(0.02)
        return getattr(sys.modules[__name__], "clean_" + x)(), eval(x[1:] + "1"), os.getpid()
    rows = cachepipe.Pipe(["a"] * 80).map(f, parallel=True).cache("x")
    cachepipe.warm(rows, jobs=2)
    print({row[:2] for row in rows}, len({row[2] for row in rows}) > 1)
    """
    assert run_python(code) == "{(7, 1)} True\n"


def test_a_computed_global_that_cannot_be_sent_keeps_the_work_here():
    source = "held_a = threading.Lock()\nf = lambda x: globals()['held_' + x].locked()"
    with running(source) as module, closing(Processes(2)) as cores:
        cores._patience = 0
        with pytest.warns(CachepipeWarning, match="one core"):
            assert cores.prepare(module.f)("a").result() is False
