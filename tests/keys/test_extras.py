"""What decides a function's results, though no name in its code leads there."""

import csv
import sys

import pytest

from cachepipe import Pipe
from cachepipe.keys import Function, key_of
from cachepipe.keys.functions import dialect_identity
from tests.keys.programs import edited, key, running

MODEL = "from pydantic import *\nf = lambda x: Row(**x)\n"
ROW = MODEL + "class Row(BaseModel):\n "
ATTRS = "import attrs\nf = lambda x: Row(x)\n@attrs.define\nclass Row:\n "
HELPERS = "helpers = module('helpers', 'def a(x): return §\\nN = 1')\n"
DATA = "helpers = module('helpers', 'N = §')\n"
FLAGS = "sys.argv[1:] = ['--n', '§']\n"
PARSER = FLAGS + "def f(x):\n p = argparse.ArgumentParser(); p.add_argument('--n')\n return "
DIALECT = "csv.register_dialect('mine', delimiter='§')\n"
VARIABLE = "os.environ['CACHEPIPE_N'] = '§'\n"

# In each, the key must follow what replaces `§`.
CLASSES = {
    "default": ROW + "n: int = §",
    "factory": ROW + "n: int = Field(default_factory=lambda: §)",
    "alias": ROW + "n: int = Field(alias='c§')",
    "alias path": ROW + "n: int = Field(validation_alias=AliasPath('a', §))",
    "constraint": ROW + "n: int = Field(le=§)",
    "constrained type": ROW + "n: conint(le=§)",
    "excluded": ROW + "n: int = Field(exclude=§ == 1)",
    "description": ROW + "n: int = Field(description='§')",
    "item type": ROW + "n: list[[0, int, str][§]]",
    "union": ROW + "n: [0, int, str][§] | None",
    "literal": ROW + "n: Literal['§']",
    "inner constraint": ROW + "n: list[Annotated[int, Field(le=§)]]",
    "annotated validator": ROW + "n: Annotated[int, AfterValidator(lambda n: n + §)]",
    "nested model": MODEL + "class In(BaseModel):\n n: int = §\nclass Row(BaseModel):\n i: In",
    "later model": ROW + "i: 'list[In]'\nclass In(BaseModel):\n n: int = §",
    "recursive model": ROW + "n: int = §\n rest: 'Row | None' = None",
    "aliased type": MODEL + "N = [0, int, str][§]\nclass Row(BaseModel):\n n: 'N'",
    "enum field": MODEL + "class E(enum.Enum):\n A = §\nclass Row(BaseModel):\n e: E",
    "dataclass field": MODEL + "@dataclass\nclass In:\n n: list[[0, int, str][§]]\n"
    "class Row(BaseModel):\n i: In",
    "inherited": MODEL + "class B(BaseModel):\n n: int = §\nclass Row(B): pass",
    "generic": MODEL + "T = typing.TypeVar('T')\nclass G(BaseModel, typing.Generic[T]):\n n: T\n"
    "class Row(G[list[[0, int, str][§]]]): pass",
    "validated field": ROW + "n1: int\n n2: int\n @field_validator('n§')\n def v(c, n): return -n",
    "validator's mode": ROW + "n: int\n @field_validator('n', mode=['', 'before', 'after'][§])\n"
    " @classmethod\n def v(c, n): return n",
    "serializer": ROW + "n1: int\n n2: int\n @field_serializer('n§')\n def v(s, n): return -n",
    "private": ROW + "_n: int = PrivateAttr(§)",
    "created": MODEL + "Row = create_model('Row', n=(int, §))",
    "root model": MODEL + "Row = RootModel[list[[0, int, str][§]]]",
    "pydantic dataclass": MODEL + "@dataclasses.dataclass(config={'str_max_length': §})\n"
    "class Row:\n n: str",
    "pydantic 1": MODEL + "from pydantic import v1\nclass Row(v1.BaseModel):\n n: int = §",
    "pydantic 1 rule": MODEL + "from pydantic import v1\nclass Row(v1.BaseModel):\n"
    " n: int = v1.Field(le=§)",
    "adapter": MODEL + "@dataclass\nclass In:\n n: list[[0, int, str][§]]\n"
    "Row = TypeAdapter(list[In]).validate_python",
    "validated call": MODEL + "@validate_call\ndef Row(n: [0, int, str][§]): return n",
    "attrs metadata": ATTRS + "n: int = attrs.field(metadata={'a': §})",
    "metadata": "@dataclass\nclass C:\n n: int = field(metadata={'a': §})\n"
    "f = lambda x: dataclasses.fields(C)[0].metadata",
    "factory outside init": "@dataclass(init=False)\nclass C:\n"
    " n: int = field(default_factory=lambda: §)\nf = lambda x: dataclasses.fields(C)",
    "type that is read": "@dataclass\nclass C:\n n: list[[0, int, str][§]]\n"
    "f = lambda x: [each.type for each in dataclasses.fields(C)]",
    "made dataclass": "C = dataclasses.make_dataclass('C', ['n§'])\nf = lambda x: C(x)",
    "class made by a call": "import abc\nC = abc.ABCMeta('C', (), {'n': §})\nf = lambda x: C.n",
    "member's attribute": "class E(enum.Enum):\n A = 0, §\n def __new__(c, v, n):\n"
    "  m = object.__new__(c); m._value_, m.n = v, n; return m\nf = lambda x: E.A.n",
    "attribute set later": "class E(enum.Enum):\n A = 0\nE.A.n = §\nf = lambda x: E.A.n",
    "member's alias": "class E(enum.Enum):\n A = 1\n B = 2\n C = §\nf = lambda x: E.C",
    "nonmember": "class E(enum.Enum):\n A = 0\n n = enum.nonmember(§)\nf = lambda x: E.n",
    "new type": MODEL + "N = typing.NewType('N', [0, int, str][§])\nclass Row(BaseModel):\n n: N",
    "validated call's config": MODEL + "@validate_call(config={'str_max_length': §})\n"
    "def Row(n): return n",
    "made dataclass's flag": "C = dataclasses.make_dataclass('C', [('n', int, field(repr=§ == 1))])"
    "\nf = lambda x: C(x)",
    "flag's boundary": "class E(enum.Flag, boundary=[0, enum.KEEP, enum.CONFORM][§]):\n A = 1\n"
    "f = lambda x: E(x)",
    "subclass": "class B: pass\nclass C(B): n = §\nf = lambda x: B.__subclasses__()",
    "docstring": "class C:\n '§'\nf = lambda x: C.__doc__",
    "dunder": "class C:\n __table__ = '§'\nf = lambda x: C.__table__",
}
FUNCTIONS = {
    "annotation": "def g(n: [0, int, str][§]): pass\nf = lambda x: typing.get_type_hints(g)",
    "later docstring": "def g(): pass\ng.__doc__ = '§'\nf = lambda x: g.__doc__",
    "cached function's attribute": "g = functools.cache(lambda: 0); g.n = §\nf = lambda x: g.n",
    "partial's attribute": "g = functools.partial(id); g.n = §\nf = lambda x: g.n",
    "dispatched type": "f = functools.singledispatch(lambda x: 0)\n"
    "f.register([0, int, str][§], lambda x: 1)",
    "decorator's argument": "import click\n"
    "f = click.decorators.pass_meta_key('§')(lambda meta, x: meta)",
    "context's argument": "import contextlib\nclass C(contextlib.ContextDecorator):\n"
    " def __init__(s): s.n, s.calls = §, 0\n def __enter__(s): s.calls += 1\n@C()\ndef f(x): pass",
    "function's dunder": "def g(): pass\ng.__n__ = §\nf = lambda x: g.__n__",
    "versioned lambda": "T = {1: lambda x: x, 2: lambda x: -x}\ng = T[§]\n"
    "f = versioned('f', 1)(lambda x: g(x))",
    "patched library": "lib = types.ModuleType('json'); lib.loads = lambda x: §\n"
    "f = lambda x: lib.loads(x)",
}
NAMES = {
    "globals": "def a(x): return §\nf = lambda x: globals()[x](x)",
    "globals, data": "n = §\nf = lambda x: globals()[x]",
    "globals, literal": "n = §\nf = lambda x: globals()['n']",
    "globals, get": "def a(x): return §\nN = 'a'\nf = lambda x: globals().get(N)(x)",
    "globals, f-string": "def do_a(x): return §\nf = lambda x: globals()[f'do_{x}'](x)",
    "globals, format": "n = §\nf = lambda x: x.format(**globals())",
    "globals, either": "def b(x): return §\nf = lambda x: globals()['b' if x else 'a'](x)",
    "globals, default": "def b(x): return §\nf = lambda x: globals()[x or 'a'](x)",
    "globals, assigned twice": "def b(x): return §\ndef f(x):\n n = 'a'\n if x: n = 'b'\n"
    " return globals()[n](x)",
    "globals, parameter": "def b(x): return §\ndef f(x):\n if not x: x = 'a'\n"
    " return globals()[x](x)",
    "globals, sliced": "b = §\nf = lambda x: globals()[f'a{x}'[1:]]",
    "globals, replaced": "b = §\nf = lambda x: globals()['a'.replace('a', x)]",
    "globals, suffix": "b_a = §\nf = lambda x: globals()[f'{x}_a']",
    "globals, padded": "b = §\nf = lambda x: globals()[f'{\"a\":.0}{x}']",
    "getattr, default": DATA + "def f(x, m=helpers): return getattr(m, x, 'a')",
    "getattr, chosen module": DATA + "D = {'a': helpers}\nf = lambda x: getattr(D['a'], x)",
    "helper's helper": "g = lambda: §\ndef a(x): return g()\nf = lambda x: globals()[x](x)",
    "this module": "def a(x): return §\nf = lambda x: getattr(sys.modules[__name__], x)(x)",
    "getattr": HELPERS + "f = lambda x: getattr(helpers, x)(x)",
    "getattr, data": DATA + "f = lambda x: getattr(helpers, x)",
    "getattr, list": HELPERS + "L = ['a']\nf = lambda x: [getattr(helpers, n)(x) for n in L]",
    "getattr, config": HELPERS + "C = argparse.Namespace(op='a')\n"
    "f = lambda x: getattr(helpers, C.op)(x)",
    "getattr, passed on": HELPERS + "g = lambda m, n: getattr(m, n)\nf = lambda x: g(helpers, x)",
    "getattr, held": HELPERS + "L = [helpers]\nf = lambda x: [getattr(m, x) for m in L + []]",
    "getattr, imported": HELPERS + "def f(x):\n import helpers as h\n return getattr(h, x)",
    "getattr, attribute": HELPERS + "class C:\n def __call__(self, x): return getattr(self.m, x)\n"
    "f = C(); f.m = helpers",
    "vars": HELPERS + "f = lambda x: vars(helpers)[x](x)",
    "__dict__": DATA + "f = lambda x: list(helpers.__dict__.values())",
    "getmembers": HELPERS + "f = lambda x: inspect.getmembers(helpers, callable)",
    "attrgetter": HELPERS + "f = lambda x: operator.attrgetter(x)(helpers)",
    "module's __getattr__": "m = module('helpers', 'def __getattr__(n): return §')\n"
    "f = lambda x: m.n",
    "set of modules": HELPERS + "S = {helpers}\nf = lambda x: [m.a(x) for m in S]",
    "import_module": HELPERS + "f = lambda x: importlib.import_module('helpers').a(x)",
    "import_module, both": HELPERS + "from importlib import import_module as load\nN = 'helpers'\n"
    "f = lambda x: getattr(load(N), x)",
    "__import__": HELPERS + "f = lambda x: __import__('helpers').a(x)",
    "module in a path": HELPERS + "P = 'helpers.a'\ndef f(x):\n m, n = P.rsplit('.', 1)\n"
    " return getattr(importlib.import_module(m), n)(x)",
    "module by its start": HELPERS + "f = lambda x: importlib.import_module(f'help{x}').a(x)",
    "resolve_name": HELPERS + "import pkgutil\nf = lambda x: pkgutil.resolve_name('helpers:a')(x)",
    "module's dunder": "m = module('helpers', '__n__ = §')\nf = lambda x: m.__n__",
    "query": "limit = §\nf = lambda frame: frame.query('n > @limit')",
    "eval, compiled": "n = §\nC = compile('n', '', 'eval')\nf = lambda x: eval(C)",
    "eval": "def a(x): return §\nf = lambda x: eval(x)",
    "eval, known": "n = §\nE = 'x * n'\nf = lambda x: eval(E)",
    "eval, module": HELPERS + "f = lambda x: eval('helpers.a(x)')",
    "exec": "n = §\nf = lambda x: exec('print(n)')",
}
SETTINGS = {
    "argparse": PARSER + "p.parse_args().n",
    "known arguments": PARSER + "p.parse_known_args(None)",
    "namespace": PARSER + "p.parse_args(namespace=argparse.Namespace())",
    "optional list": PARSER + "p.parse_args(None if x else [])",
    "bound parser": FLAGS + "parse = argparse.ArgumentParser().parse_args\nf = lambda x: parse()",
    "variable in lower case": VARIABLE + "g = lambda n: os.environ[n.upper()]\n"
    "f = lambda x: g('cachepipe_n')",
    "formatted variable": VARIABLE + "f = lambda x: '{CACHEPIPE_N}'.format(**os.environ)",
    "optparse": FLAGS + "import optparse\nf = lambda x: optparse.OptionParser().parse_args()",
    "click": FLAGS + "import click\nf = lambda x: click.get_current_context().params",
    "dialect": DIALECT + "f = lambda x: list(csv.reader([x], 'mine'))",
    "dialect in a config": DIALECT + "from csv import reader\nC = {'dialect': 'mine'}\n"
    "f = lambda x: list(reader([x], **C))",
    "default dialect": "csv.register_dialect('excel', delimiter='§')\n"
    "f = lambda x: list(csv.DictReader([x]))",
    "sniffed dialect": "D = csv.Sniffer().sniff('a,b' if § == 1 else 'a;b')\n"
    "f = lambda x: list(csv.reader([x], D))",
    "variable in a list": VARIABLE + "L = ['CACHEPIPE_N']\nf = lambda x: [os.getenv(n) for n in L]",
    "variable in a dict": VARIABLE + "D = {'a': ['CACHEPIPE_N']}\ng = lambda n: os.environ[n]\n"
    "f = lambda x: list(map(g, D[x]))",
    "variable by its start": VARIABLE + "f = lambda x: os.environ.get(f'CACHEPIPE_{x}')",
    "variable by its end": VARIABLE + "f = lambda x: os.environ[f'{x}PIPE_N']",
    "variable that is tested": VARIABLE + "f = lambda x: f'CACHEPIPE_{x}' in os.environ",
    "variable in capitals": VARIABLE + "from os import environ as env\n"
    "f = lambda x: env[('cachepipe_%s' % x).upper()]",
    "variables that are picked": VARIABLE
    + "f = lambda x: [v for n, v in os.environ.items() if n.startswith('CACHEPIPE_')]",
    "expanded variable": VARIABLE + "f = lambda x: os.path.expandvars('${CACHEPIPE_N}/a')",
}
FOLLOWED = CLASSES | FUNCTIONS | NAMES | SETTINGS

IGNORED = {
    "literal attribute": HELPERS + "f = lambda x: getattr(helpers, 'N', None)",
    "captured name": HELPERS + "NAME = 'N'\nf = lambda x: getattr(helpers, NAME)",
    "a row's attribute": HELPERS + "f = lambda x: getattr(x, x.name) + helpers.N + len(vars(x))",
    "added prefix": "b = §\nf = lambda x: globals().get('do_' + x)",
    "template's prefix": "b = §\nf = lambda x: (globals()['a%s' % x], globals()['a{}'.format(x)])",
    "eval method": "def a(): return §\nf = lambda x: x.eval()",
    "eval in its own scope": "def a(): return §\nf = lambda x: eval(x, {})",
    "flags in a list": PARSER + "p.parse_args(['--n', x]), p.parse_args(x.split())",
    "other dialect": DIALECT + "f = lambda x: (list(csv.reader([x], 'unix')), csv.excel)",
    "variable that is set": VARIABLE + "V = ['CACHEPIPE_N']\ndef f(x): os.environ['A'] = V[0]",
    "other helper": "def do_a(x): pass\ndef b(): return §\nf = lambda x: globals()[f'do_{x}'](x)",
    "data beside called helpers": "started = §\ndef a(x): pass\ndef main(): return started\n"
    "def f(x):\n g = globals()[x]\n return g(x)",
    "data beside eval": "started = §\ndef report(): return started\nf = lambda x: eval(x)",
    "other variable": VARIABLE + "f = lambda x: os.environ[x]",
    "cached property": "class E(enum.Enum):\n A = 0\n n = functools.cached_property(lambda s: 0)\n"
    "§ == 1 and E.A.n\nf = lambda x: E.A.n",
    "model's first use": ROW + "i: 'In'\nclass In(BaseModel):\n n: int\n§ == 1 and Row(i={'n': 1})",
    "context's counter": "import contextlib\nclass C(contextlib.ContextDecorator):\n"
    " def __enter__(s): s.calls += 1\nc = C(); c.calls = §\n@c\ndef f(x): pass",
    "lock among globals": "lock = threading.Lock()\nf = lambda x: globals()[x]",
}
if sys.version_info < (3, 14):  # from then on annotations are a function of the class
    IGNORED["unread type"] = "@dataclass\nclass C:\n n: list[[0, int, str][§]]\nf = lambda x: C"


@pytest.mark.parametrize("source", FOLLOWED.values(), ids=FOLLOWED)
def test_the_key_follows(source):
    one, again, two = (key(edited(source, n)) for n in "112")
    assert one == again != two


@pytest.mark.parametrize("source", IGNORED.values(), ids=IGNORED)
def test_the_key_ignores(source):
    assert key(edited(source, 1)) == key(edited(source, 2))


@pytest.mark.parametrize("name", ["constraint", "item type", "globals", "getattr, config"])
def test_key_leaves_definitions_and_chosen_code_to_count(name):
    assert key(edited(FOLLOWED[name], 1), "a") != key(edited(FOLLOWED[name], 2), "a")


@pytest.mark.parametrize("name", ["default", "globals, data", "argparse", "dialect"])
def test_key_replaces_extras_that_are_values(name):
    assert key(edited(FOLLOWED[name], 1), "a") == key(edited(FOLLOWED[name], 2), "a")


def test_a_version_replaces_a_chosen_helpers_code_and_not_what_it_reads():
    source = "N = {}\ndef a(x): return N + {}\nf = versioned('f', 1)(lambda x: globals()[x](x))"
    assert key(source.format(1, 1)) == key(source.format(1, 2)) != key(source.format(2, 1))


def test_a_function_can_search_the_globals_that_hold_its_own_dataset():
    source = """
    def a(x): return x * 2
    def report(): return len(ds)
    f = lambda x: globals()[x](x)
    ds = Pipe(['a']).map(f).cache('x')
    """
    with running(source) as module:
        assert list(module.ds) == ["aa"]
        assert Pipe(["a"]).map(module.f).cache("x").is_warm()


def test_a_worker_checks_a_variable_that_a_computed_name_reaches(monkeypatch):
    with running(edited(SETTINGS["variable by its start"], 1)) as module:
        fixed = Function(module.f).fixed()
        fixed.check_environment()
    with pytest.raises(Exception, match="CACHEPIPE_N"):
        fixed.check_environment()


def test_a_dialects_identity_is_its_name_only_while_it_is_the_built_in_one():
    for value in ("excel", "excel-tab", "unix", "unregistered", csv.excel, None):
        assert dialect_identity(value) is value
    found = []
    for name, delimiter in [("mine", "|"), ("mine", ";"), ("excel", ":")]:
        with running(f"csv.register_dialect({name!r}, delimiter={delimiter!r})"):
            found.append(key_of(dialect_identity(name)))
            assert key_of(dialect_identity(csv.get_dialect(name))) == found[-1]
    assert len({*found, key_of("excel")}) == 4


def test_a_plain_function_imports_none_of_these_rules(monkeypatch):
    monkeypatch.setitem(sys.modules, "cachepipe.keys.rules", None)
    key("N = {'a': 1}\ndef g(x): return re.sub('a', os.sep, x)\nf = lambda x: g(x) * N['a']")
    with pytest.raises(ImportError):
        key("f = lambda x: globals()[x]")
