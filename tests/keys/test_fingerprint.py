import sys
import textwrap
import threading
import types

import numpy as np
import pytest

from cachepipe import CachepipeError, Pipe
from cachepipe.keys import Function, code_walk, key_of
from tests.support.files import run_python

PRELUDE = """
import collections, dataclasses, enum, functools, logging, operator
import os, re, struct, sys, types, typing
import numpy as np
from cachepipe import versioned
"""


def key(source, stage_key=None):
    """Return the key of the `f` that `source` defines."""
    module = types.ModuleType("users_module")
    sys.modules[module.__name__] = module
    try:
        exec(PRELUDE + textwrap.dedent(source), vars(module))
        return key_of(Function(module.f, stage_key))
    finally:
        del sys.modules[module.__name__]


# In each, the key must follow what stands for `@`.
CHANGES = {
    "constant": "f = lambda x: x + @",
    "global": "N = @\nf = lambda x: x + N",
    "global in a comprehension": "N = @\nf = lambda x: [N for _ in x]",
    "closure": "f = (lambda n: lambda x: x + n)(@)",
    "default": "def f(x, n=@): return x + n",
    "keyword default": "def f(x, *, n=@): return x + n",
    "helper": "def g(x): return x + @\nf = lambda x: g(x)",
    "mutual recursion": "def g(x): return f(x - @)\ndef f(x): return g(x)",
    "partial": "f = functools.partial(round, ndigits=@)",
    "attribute of the function": "def f(x): return f.n\nf.n = @",
    "bound built-in": "f = {'a': @}.get",
    "pattern": "f = re.compile('@').findall",
    "array": "A = np.arange(5000); A[2500] = @\nf = lambda x: A[x]",
    "set": "S = {'a', ('b', @)}\nf = lambda x: x in S",
    "cycle": "L = [@]; L.append(L)\nf = lambda x: L",
    "defaultdict": "D = collections.defaultdict(lambda: @)\nf = lambda x: D[x]",
    "instance": "class C:\n def __call__(s, x): return s.n\nf = C(); f.n = @",
    "slots": "class C:\n __slots__ = ('n',)\nc = C(); c.n = @\nf = lambda x: c.n",
    "method": "class C:\n def g(s): return @\n def h(s, x): return s.g()\nf = C().h",
    "base class": "class B: n = @\nclass C(B): pass\nf = lambda x: C.n",
    "property": "class C:\n @@property\n def n(s): return @\nf = lambda x: C().n",
    "dataclass": "@@dataclasses.dataclass\nclass C:\n n: int = @\nf = lambda x: C()",
    "named tuple": "class C(typing.NamedTuple):\n n: int = @\nf = lambda x: C()",
    "enum": "class E(enum.Enum):\n A = @\nf = lambda x: E.A.value",
    "cached helper": "@@functools.cache\ndef g(x): return @\nf = lambda x: g(x)",
    "library's decorator": "g = np.vectorize(lambda x: @)\nf = lambda x: g(x)",
    "dispatch": "f = functools.singledispatch(lambda x: 0)\nf.register(int, lambda x: @)",
    "environment": "os.environ['CACHEPIPE_N'] = '@'\nf = lambda x: os.environ['CACHEPIPE_N']",
    "getenv": "g = os.getenv\nos.environ['CACHEPIPE_N'] = '@'\nf = lambda x: g('CACHEPIPE_N')",
    "version": "@@versioned('f', @)\ndef f(x): return x",
    "versioned global": "N = @\n@@versioned('f', 1)\ndef f(x): return N",
    "versioned helper's global": "N = @\ng = lambda: N\n@@versioned('f', 1)\ndef f(x): return g()",
    "versioned closure": "f = (lambda g: versioned('f', 1)(lambda x: g(x)))(lambda x: @)",
    "wrapper": "g = versioned('g', 1)(lambda x: x)\nf = functools.wraps(g)(lambda x: g(@))",
    "module as an argument": "m = types.ModuleType('m'); m.a = @\ng = lambda c: c.a\n"
    "f = lambda x: g(m)",
    "module in a partial": "m = types.ModuleType('m'); m.a = @\n"
    "f = functools.partial(lambda c, x: c.a, m)",
    "variable named by a global": "N = 'CACHEPIPE_N'; os.environ[N] = '@'\n"
    "f = lambda x: os.environ[N]",
    "variable named by a caller": "os.environ['CACHEPIPE_N'] = '@'\ng = lambda n: os.getenv(n)\n"
    "f = lambda x: g('CACHEPIPE_N')",
    "variable after an import": "os.environ['CACHEPIPE_N'] = '@'\n"
    "def f(x):\n import os\n return os.environ['CACHEPIPE_N']",
    "variable in a tuple": "os.environ['CACHEPIPE_N'] = '@'\n"
    "f = lambda x: [os.getenv(name) for name in ('CACHEPIPE_M', 'CACHEPIPE_N')]",
    "variable with a dot": "os.environ['cachepipe.n'] = '@'\n"
    "f = lambda x: os.getenv('cachepipe.n')",
    "setting in a list": "m = types.ModuleType('m'); m.a = @\n"
    "f = lambda x: [getattr(m, name, 0) for name in ['a', 'b', 'c']]",
    "own module's version": "m = types.ModuleType('m'); m.__version__ = @\n"
    "f = lambda x: m.__version__",
    "enum's property": "class E(enum.Enum):\n A = 0\n n = enum.property(lambda s: @)\n"
    "f = lambda x: E.A.n",
    "partial's subclass": "class P(functools.partial):\n def __call__(s, x): return @\nf = P(id)",
    "its state": "class P(functools.partial):\n def __call__(s, x): return s.n\nf = P(id); f.n = @",
    "set's slot": "class S(set):\n __slots__ = ('n',)\ns = S(); s.n = @\nf = lambda x: s.n",
    "compiled namesake": "f = [0, np.outer, np.linalg.outer][@]",
    "generator of numbers": "R = np.random.default_rng(@)\nf = lambda x: R.random()",
    "setter": "class C:\n n = property(None, lambda s, v: @)\nf = lambda x: C()",
    "metaclass": "class M(type):\n n = @\nclass C(metaclass=M): pass\nf = lambda x: C.n",
    "field's name": "class C(typing.TypedDict):\n n@: int\nf = lambda x: list(C.__annotations__)",
    "field's type": "class C:\n n: [0, int, str][@]\nf = lambda x: C.__annotations__['n'](x)",
    "listed function's name": "def g@(): pass\nG = [g@]\nf = lambda x: [g.__name__ for g in G]",
    "subclass of set": "class S(set): n = @\ns = S()\nf = lambda x: s.n",
    "dict's keys": "K = {@: 0}.keys()\nf = lambda x: x in K",
    "struct": "f = struct.Struct('@i').unpack",
    "beside stderr": "def f(x, out=sys.stderr): print(@, file=out)",
    "schema's metadata": "import pyarrow as pa\nS = pa.schema([], {'n': '@'})\nf = lambda x: S",
    "versioned type": "T = [0, np.int8, np.int64][@]\nf = versioned('f', 1)(lambda x: T(x))",
    "versioned table": "T = {'a': [0, min, max][@]}\nf = versioned('f', 1)(lambda x: T['a'](x))",
}


@pytest.mark.parametrize("source", CHANGES.values(), ids=CHANGES)
def test_the_key_follows(source):
    one, again, two = (source.replace("@@", "\0").replace("@", n).replace("\0", "@") for n in "112")
    assert key(one) == key(again) != key(two)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("def f(x): return x", "\n\n# moved\ndef f(x):\n    return x"),
        ("N = 1\nf = lambda x: x", "N = 2\nf = lambda x: x"),
        ("f = versioned('f', 1)(lambda x: x + 1)", "f = versioned('f', 1)(lambda y: 1 + y)"),
        (
            "log = logging.getLogger('a')\nf = lambda x: log.info(x)",
            "log = logging.getLogger('a'); log.setLevel(1)\nf = lambda x: log.info(x)",
        ),
        ("A = np.ones((3, 2)).T\nf = lambda x: A", "A = np.ones((2, 3))\nf = lambda x: A"),
    ],
)
def test_the_key_ignores(first, second):
    assert key(first) == key(second)


def test_values_that_python_calls_equal_are_told_apart():
    values = [
        1,
        1.0,
        True,
        "1",
        b"1",
        [1],
        (1,),
        {1},
        np.int8(1),
        np.array(1, np.int8),
        np.array([1]),
        [[1], []],
        [[], [1]],
    ]
    values += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, 0.0, -0.0, None, np.ma.array([1], mask=[True])]
    assert len({key_of(value) for value in values}) == len(values)


def test_key_replaces_the_captured_values_and_not_the_code():
    source = "import threading\nL = [threading.Lock(), {}]\ng = lambda: {}\nf = lambda x: (L, g())"
    assert key(source.format(1, 1), "a") == key(source.format(2, 1), "a")
    assert key(source.format(1, 1), "a") != key(source.format(1, 2), "a")
    assert key(source.format(1, 1), "a") != key(source.format(1, 1), "b")


@pytest.mark.parametrize(
    "source",
    [
        "class C:\n def g(s): return @\nc = C()\nf = lambda x: c.g()",
        "T = {'a': lambda x: @}\nf = lambda x: T['a'](x)",
        "f = np.vectorize(lambda x: @)",
        "f = operator.itemgetter(@)",
        "f = [0, str.lower, str.upper][@]",
        "f = [0, np.sin, np.cos][@]",
        "f = [0, np.mean, np.sum][@]",
        "f = [0, 'a'.__add__, 'a'.__eq__][@]",
        "f = functools.partial([0, np.mean, np.sum][@], axis=0)",
        "import pyarrow as pa\nf = [0, pa.array, pa.scalar][@]",
        "g = [0, str.lower, str.upper][@]\nf = lambda x: g(x)",
    ],
)
def test_key_leaves_the_code_in_captured_values_to_count(source):
    one, again, two = (key(source.replace("@", n), "a") for n in "112")
    assert one == again != two


@pytest.mark.parametrize("stage_key", [None, "a"])
def test_a_compiled_function_counts_by_its_librarys_version(monkeypatch, stage_key):
    source = "from pyarrow import scalar\nf = lambda x: scalar(x)"
    before = key(source, stage_key)
    installed = code_walk.library_version
    monkeypatch.setattr(
        code_walk,
        "library_version",
        lambda module: "next" if module.startswith("pyarrow") else installed(module),
    )
    assert key(source, stage_key) != before


def test_key_covers_an_object_that_is_made_on_first_use():
    source = "class C: pass\nc = None\ndef f(x):\n global c\n c = c or C()\n"
    assert key(source, "a") == key(source + "f(0)", "a")


def test_arguments_of_the_program_count_only_if_they_are_read(monkeypatch):
    def keys(argument):
        monkeypatch.setattr(sys, "argv", ["script", argument])
        return key("f = lambda x: sys.argv[1]"), key("f = lambda x: sys.stderr")

    first, second = keys("a"), keys("b")
    assert first[0] != second[0] and first[1] == second[1]


def test_a_versioned_function_that_reads_the_environment_outlives_edits():
    source = "f = versioned('f', 1)(lambda x: os.environ.get('CACHEPIPE_N', x).{}())"
    assert key(source.format("strip")) == key(source.format("rstrip"))


def test_what_cannot_be_fingerprinted_is_named_with_the_remedies():
    guard = threading.Lock()
    pipe = Pipe([1]).map(lambda n: guard and n)
    assert list(pipe) == [1]
    with pytest.raises(CachepipeError, match=r"lock in .*guard.*key=.*versioned"):
        len(pipe.cache("n"))


def test_a_value_changed_between_two_uses_of_a_pipe_is_seen():
    settings = {"add": 1}
    pipe = Pipe([1]).map(lambda n: n + settings["add"])
    assert list(pipe.cache("n")) == [2]
    settings["add"] = 2
    assert list(pipe.cache("n")) == [3]


@pytest.mark.parametrize(
    "use",
    [
        "import helper\nf = lambda x: helper.g(x)",
        "from helper import g as f",
        "def f(x):\n    from helper import g\n    return g(x)",
    ],
)
def test_the_users_modules_count_by_code_and_libraries_by_version(tmp_path, use):
    code = f"import sys\nsys.path[:0] = sys.argv[1:]\nfrom cachepipe.keys import *\n{use}\n"

    def key_with(folder, body, version):
        info = tmp_path / folder / "helper.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Name: helper\nVersion: {version}\n")
        (info.parent / "helper.py").write_text(f"def g(x): return {body}")
        env = {"PYTHONDONTWRITEBYTECODE": "1"}
        return run_python(code + "print(key_of(Function(f)))", info.parent, env=env)

    assert key_with("here", 1, 1) == key_with("moved", 1, 2) != key_with("here", 2, 1)
    assert key_with("site-packages", 1, 1) != key_with("site-packages", 1, 2)


def test_keys_do_not_depend_on_the_hash_seed_or_on_addresses():
    code = """
    import dataclasses, enum, typing
    from cachepipe.keys import Function, key_of

    class Colour(enum.Enum):
        RED, BLUE = "r", "b"

    @dataclasses.dataclass(frozen=True)
    class Rule(typing.Generic[typing.AnyStr]):
        words: frozenset

    RULES = {Rule(frozenset("abcdef")), Rule(frozenset("ghi")), Colour.RED, Colour.BLUE, object}
    print(key_of(Function(lambda x: x in RULES or x in {"one", "two", "three"})))
    """
    assert len({run_python(code, env={"PYTHONHASHSEED": seed}) for seed in "123"}) == 1


def test_tensors_and_modules_count_by_their_weights():
    torch = pytest.importorskip("torch")

    def model(seed):
        torch.manual_seed(seed)
        return key_of(Function(torch.nn.Linear(2, 2).to(torch.bfloat16)))

    assert model(1) == model(1) != model(2)
