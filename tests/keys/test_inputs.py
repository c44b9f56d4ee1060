"""What is in a function's key besides its code and variables, and which fields of those are."""

import importlib.util
import os
import random
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from cachepipe import Pipe, warm
from cachepipe.keys import Function, generators, key_of, twister
from tests.keys.programs import edited, key, running

# In each, `n` is read and `lr` is not.
ARGS = "A = argparse.Namespace(n={n}, lr={lr})\n"
DICT = "C = dict(data=dict(n={n}, lr={lr}), lr={lr})\n"
HOLDER = """
class H:
    END = "."
    def __init__(s, args): s.args, s.lock = args, threading.Lock()
    def __call__(s, x): return s.cut(x) + s.END
    def cut(s, x): return x[:s.n] if x else s.cut("a")
    n = property(lambda s: s.args.n)
"""
CONFIGS = {
    "namespace": ARGS + "f = lambda x: x[:A.n]",
    "closure": ARGS + "f = (lambda a: lambda x: [a.n for _ in x] + [lambda: a.n])(A)",
    "default": ARGS + "f = lambda x, a=A: a.n",
    "partial": ARGS + "f = functools.partial(lambda x, a: a.n, a=A)",
    "helper": ARGS + "def g(x, a): return a.n\nf = lambda x: g(x, A)",
    "dict": DICT + "f = lambda x: C['data']['n']",
    "get": DICT + "f = lambda x: C.get('data').get('n', 3) + C.get('other', x)",
    "dataclass": "@dataclass\nclass C: n: int = {n}; lr: int = {lr}\nc = C()\nf = lambda x: c.n",
    "class": "class C: n = {n}; lr = {lr}\nf = lambda x: C.n",
    "method": ARGS + HOLDER + "f = H(A).__call__",
    "callable": ARGS + HOLDER + "f = H(A)",
    "object": ARGS + HOLDER + "h = H(A)\nf = lambda x: h.cut(x)",
    "named tuple": "c = collections.namedtuple('C', 'n lr')({n}, {lr})\nf = lambda x: c.n",
}
# In each, `lr` is read in a way that no field's name shows.
WHOLES = [
    ARGS + "f = lambda x: (A.n, str(A))",
    ARGS + "f = lambda x: (A.n, getattr(A, x))",
    ARGS + "f = lambda x: (A.n, A.__dict__)",
    ARGS + "f = lambda x, a=A: (a.n, locals())",
    ARGS + "f = lambda x: (A.n, eval(x + 'A.lr'))",
    ARGS + "def g(a, b): return a.n, b.lr\nf = lambda x: g(b=A, a=x)",
    ARGS + "def g(*a): return a\nf = lambda x: g(x, A)",
    ARGS + "f = lambda x: (x if x else A).lr + A.n",
    ARGS + "g = lambda: A.lr\nf = lambda x: A.n + g()",
    DICT + "f = lambda x: (C['data']['n'], C.get('l' + x))",
    DICT + "f = lambda x: (C['data']['n'], C['data'].values())",
    "class C:\n n = property(lambda s: s.lr)\nc = C(); c.lr = {lr}\nf = lambda x: c.n",
    "class C:\n def g(s, x): return s.h(x)\nc = C(); c.lr = {lr}; c.h = c.g\nf = c.g",
    "class C:\n def g(s, x): return s\n def __call__(s, x): s.g(x)\nf = C(); f.lr = {lr}",
    "class B:\n def g(s): s.lr\nclass C(B):\n def g(s): super().g()\nc = C(); c.lr = {lr}\nf = c.g",
    "class C:\n lr = {lr}\n n = classmethod(lambda c: c.lr)\nf = lambda x: C.n()",
]


@pytest.mark.parametrize("source", CONFIGS.values(), ids=CONFIGS)
def test_only_the_fields_that_are_read_count(source):
    first, other_rate, other_n = (key(source.format(n=n, lr=r)) for n, r in ["11", "12", "21"])
    assert first == other_rate != other_n


@pytest.mark.parametrize("source", WHOLES)
def test_any_other_use_counts_all_fields(source):
    assert key(source.format(n=1, lr=1)) != key(source.format(n=1, lr=2))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("T = '§'\nf = lambda x: T", "T"),
        ("T = threading.Lock()\nf = lambda x: T", "T"),
        ("A = argparse.Namespace(token=§)\nf = lambda x: A.token", "A.token"),
        ("A = argparse.Namespace(token=§)\nf = lambda x: str(A)", "A.token"),
        ("C = {'token': §}\nf = lambda x: C['token']", "C['token']"),
        ("class C:\n def __call__(s, x): return s.token\nf = C(); f.token = §", "token"),
        ("f = functools.partial(lambda x, token: x, token=§)", "token"),
        ("os.environ['A_TOKEN'] = '§'\nf = lambda x: os.environ['A_TOKEN']", "A_TOKEN"),
    ],
)
def test_what_is_ignored_is_in_no_key(source, name):
    def key_with(digit):
        with running(edited(source, digit)) as module:
            return key_of(Function(module.f, ignore=[name]))

    assert key_with(1) == key_with(2)


@pytest.mark.parametrize("cache", ["cache", "lru_cache(2)"])
def test_what_a_cached_function_holds_counts(cache):
    source = f"@functools.{cache}\ndef g(a, b=0): return []\ng(1); g(2, b=1).append(§); g(1)\n"
    source += "f = lambda x: g(x)"
    assert key(edited(source, 1)) == key(edited(source, 1)) != key(edited(source, 2))


def test_what_a_build_or_a_look_put_in_a_cached_function_does_not_count():
    with running("g = functools.cache(lambda x: [x])\nf = lambda x: g(x)") as module:
        pipe = Pipe([1, 2]).map(module.f)
        assert warm(pipe.cache("x"))[0].status == "built"
        assert pipe.cache("x").is_warm()
        module.g.cache_clear()
        pipe.head(1)
        assert pipe.cache("x").is_warm()


@pytest.mark.parametrize("seed", [0, 42, 2**70, "text"])
@pytest.mark.parametrize("draws", [0, 1, 1000, 200_000])
def test_a_seed_is_told_from_the_twisters_words(seed, draws):
    for generator, is_seeded in [(random.Random(seed), True), (random.Random(), False)]:
        generator.randbytes(4 * draws)
        assert twister.was_seeded(generator.getstate()[1][:-1]) == is_seeded


@pytest.fixture
def unseeded():
    before = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.MT19937())
    random.seed()
    yield
    np.random.set_bit_generator(before)
    random.seed()


@pytest.mark.parametrize(
    ("library", "source"),
    [
        ("random", "f = lambda x: random.choice(x)"),
        ("random", "from random import random as draw\nf = lambda x: draw()"),
        ("random", "def f(x):\n from random import shuffle\n shuffle(x)"),
        ("np.random", "f = lambda x: np.random.rand()"),
        ("np.random", "def f(x):\n import numpy.random as r\n return r.rand()"),
    ],
)
def test_a_global_generator_counts_only_if_it_was_seeded(library, source, unseeded):
    def key_after(statement):
        return key(f"import numpy as np\n{library}.{statement}\n{source}")

    assert key_after("random()") == key_after("random()")
    assert key_after("seed(1)") == key_after("seed(1)") != key_after("seed(2)")


def test_a_generator_of_its_own_is_not_the_global_one(unseeded):
    source = "import numpy as np\nrandom.seed(§); np.random.seed(§)\n"
    source += "f = lambda x: random.Random(x).random() + np.random.default_rng(x).random()"
    assert key(edited(source, 1)) == key(edited(source, 2))


def test_a_map_that_seeds_each_call_does_not_depend_on_the_programs_seed(unseeded):
    view = Pipe([0]).cache("x").map(lambda _: random.random(), rng="global")
    for seed, status in [(1, "built"), (2, "hit")]:
        random.seed(seed)
        assert warm(view.cache("y"))[0].status == status


def test_torchs_generator_counts_only_if_it_was_seeded():
    torch = pytest.importorskip("torch")
    source = "import torch\ntorch.manual_seed(§)\nf = lambda x: torch.rand(1)"
    with torch.random.fork_rng(devices=[]):
        assert key(edited(source, 1)) == key(edited(source, 1)) != key(edited(source, 2))
        torch.seed()
        assert not generators.is_seeded("torch")


def test_the_time_zone_counts_where_local_time_is_used():
    def keys(zone):
        with mock.patch.dict(os.environ, TZ=zone):
            time.tzset()
            return [key(f"f = lambda x: x.{method}()") for method in ("timestamp", "isoformat")]

    try:
        (local, plain), (other_local, other_plain) = keys("UTC"), keys("JST-9")
        assert local != other_local and plain == other_plain
        assert keys("KST-9")[0] == other_local
    finally:
        time.tzset()


@pytest.mark.parametrize(
    "definition",
    [
        "Struct): n: int = §",
        "Struct): n: list = msgspec.field(default_factory=lambda: [§])",
        "Struct): n: int = msgspec.field(name='n§')",
        "Struct, tag='t§'): n: int",
        "Struct): n: Annotated[int, msgspec.Meta(gt=§)]",
    ],
)
def test_a_msgspec_structs_definition_counts(definition):
    pytest.importorskip("msgspec")
    source = f"import msgspec\nclass R(msgspec.{definition}\nf = lambda x: msgspec.convert(x, R)"
    assert key(edited(source, 1)) == key(edited(source, 1)) != key(edited(source, 2))


@pytest.mark.parametrize(
    ("variable", "counts"),
    [("APP_MAX_LEN", True), ("app_inner__n", True), ("OTHER_NAME", True), ("MAX_LEN", False)],
)
def test_the_variables_of_a_settings_class_count(variable, counts):
    pytest.importorskip("pydantic_settings")
    source = f"""
        import pydantic, pydantic_settings
        os.environ["{variable}"] = "§"
        class S(pydantic_settings.BaseSettings, env_prefix="APP_", env_nested_delimiter="__"):
            max_len: int = 0
            inner: dict = {{}}
            named: int = pydantic.Field(0, alias="other_name")
        f = lambda x: S()
    """
    assert (key(edited(source, 1)) != key(edited(source, 2))) == counts


@pytest.mark.parametrize("use", [lambda m: m.run, lambda m: m.Step(), lambda m: lambda x: m.run(x)])
def test_a_module_under_a_librarys_name_is_the_users(use, tmp_path):
    def key_with(number):
        path = Path(tmp_path, f"{number}.py")
        path.write_text(f"run = lambda x: {number}\nclass Step:\n __call__ = lambda s, x: {number}")
        spec = importlib.util.spec_from_file_location("tokenize", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return key_of(Function(use(module)))

    assert key_with(1) == key_with(1) != key_with(2)
