"""What a `Function` can tell about itself, for warnings and explanations."""

import pickle
from unittest import mock

import cloudpickle
import numpy as np
import pytest

from cachepipe.keys import Function, key_of
from cachepipe.keys.fingerprint import Fingerprint
from tests.keys.programs import running, visits

PROGRAM = """
import numpy as np
max_len, rng = {max_len}, random.Random({seed})
os.environ['CACHEPIPE_N'], sys.argv[1:] = '{variable}', ['{flag}']

@dataclass
class Row:
    n: int = {default}

@versioned('words.shout', {version})
def shout(word): return word.upper()

def parse(text, width={width}): return {parse}
def other(): return max_len

def f(x):
    return parse(x), other(), shout(x), Row(), rng, os.getenv('CACHEPIPE_N'), sys.argv, np.e
"""
CHANGES = {
    "max_len": "the variable max_len",
    "seed": "the variable rng (a random generator)",
    "variable": "the environment variable CACHEPIPE_N",
    "flag": "the command-line arguments",
    "default": "the class Row",
    "version": "the version of words.shout",
    "width": "the variable width",
    "parse": "the code of parse",
}


def parts(stage_key=None, **changes):
    with running(PROGRAM.format(**dict.fromkeys(CHANGES, 1) | changes)) as module:
        return Function(module.f, stage_key).fixed().parts


def differences(first, second):
    return {label for label in first | second if first.get(label) != second.get(label)}


@pytest.mark.parametrize(("name", "label"), CHANGES.items())
def test_a_change_shows_in_its_own_part_alone(name, label):
    assert differences(parts(), parts(**{name: 2})) == {label}


def test_a_new_use_of_other_things_leaves_their_parts():
    assert differences(parts(), parts(parse="Row(max_len), other()")) == {"the code of parse"}


def test_parts_are_short_and_name_only_what_the_user_wrote():
    found = parts()
    assert found.pop("the library numpy") == np.__version__
    assert found.keys() == {*CHANGES.values(), "the code of f", "the code of other"}
    for label, digest in found.items():
        assert len(digest) == (4 if "variable" in label or "arguments" in label else 8)


def test_a_key_is_a_part_in_place_of_the_variables():
    assert differences(parts("a"), parts("b", max_len=2)) == {"key="}


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        ("N, seen = 1, []\nf = lambda x: seen.append(N)", ["seen"]),
        ("n = 0\ndef g():\n global n\n n += 1\nf = lambda x: g()", ["n"]),
        ("def f(x, memo={}): memo[x] = 1", ["memo"]),
        ("def f(x):\n global made\n made = 1\n return made", ["made"]),
        ("def g(seen, x): seen.add(x)\nf = functools.partial(g, set())", ["seen"]),
        ("class C:\n def __call__(s, x): s.n += s.by\nf = C(); f.n = f.by = 1", ["self.n"]),
        ("class C: n = 0\ndef f(x): C.n += 1", ["C.n"]),
        ("seen = set()\nf = seen.add", ["self"]),
        ("rng = random.Random(0)\nf = lambda x: rng.random()", ["rng"]),
        ("held = []\nf = lambda x: held.append(threading.Lock())", ["held"]),
        ("g = functools.cache(lambda x: x)\nN = [1]\nf = lambda x: g(x) + N[0]", []),
    ],
)
def test_changed_variables(source, changed):
    with running(source) as module:
        fixed, keyed = Function(module.f).fixed(), Function(module.f, "a").fixed()
        assert fixed.changed_variables() == []
        module.f(1)
        assert fixed.changed_variables() == changed
        assert keyed.changed_variables() == []


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("N, ON, TEXT = §, True, 'a'\nf = lambda x: (N, ON, TEXT)", ["N", "ON", "TEXT"]),
        ("f = (lambda n: lambda x: n)(§)", ["n"]),
        ("N = §\ndef g(x, by=0.5): return N\nf = lambda x: g(x)", ["N", "by"]),
        ("f = functools.partial(lambda n, x, m: x, §, m=3)", ["m", "n"]),
        ("import numpy as np\nN = np.int8(§)\nf = lambda x: N", ["N"]),
        ("N = §; calls = 0\ndef f(x):\n global calls\n calls += N", ["N"]),
        ("def make(n, calls):\n def f(x):\n  nonlocal calls\n  calls += n\n return f\n"
         "f = make(§, 0)", ["n"]),
        ("def f(x): f.calls += f.by\nf.calls, f.by = 0, §", ["f.by"]),
        ("class C:\n def __init__(s): s.n, s.calls, s.unused = §, 0, 0\n"
         " def __call__(s, x): s.calls += s.n\nf = C(); del f.unused", ["self.n"]),
        ("class C:\n N = §\n made = 0\n def __init__(s): C.made += 1\nf = lambda x: C()", ["C.N"]),
        ("A = argparse.Namespace(n=§, epochs=3)\nf = lambda x: A.n", ["A.n"]),
        ("C, S = {'n': §, 'epochs': 3}, {'rows': 0}\n"
         "def f(x): S[x] = S['rows'] + C['n']", ["C['n']"]),
        ("import tqdm\nN, bar = §, tqdm.tqdm(disable=True)\nf = lambda x: bar.n + N", ["N"]),
    ],
)  # fmt: skip
def test_settings(source, names):
    def settings(digit):
        with running(source.replace("§", digit)) as module:
            assert Function(module.f).settings == {}
            return Function(module.f, "a").settings

    assert list(settings("1")) == names
    assert settings("1") == settings("1") != settings("2")


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        ("seen, lock = set(), threading.Lock()\nf = lambda x: lock and seen.add(x)", {"seen"}),
        ("seen = set(range(2, 10**6))\nf = lambda x: seen.add(x)", {"seen"}),
        ("D = {'a': list(range(10**6))}\nf = lambda x: D['a'].append(x)", {"D['a']"}),
        ("import numpy as np\nA = np.zeros(10**7)\nf = lambda x: A.fill(x)", {"A"}),
        ("class C:\n def g(s, x): s.seen.add(x)\n"
         "c = C(); c.seen, c.lock = set(), threading.Lock()\nf = lambda x: c.g(x)", {"c.seen"}),
        ("class C:\n def __call__(s, x): s.n += x\nf = C(); f.n = 0", {"self.n"}),
        ("log, N = logging.getLogger('a'), [1]\nf = lambda x: log.debug(N)", set()),
    ],
)  # fmt: skip
def test_state(source, changed):
    with running(source) as module:
        function = Function(module.f, "a").fixed()
        assert visits(function.state) < 100_000
        before = function.state()
        module.f(1)
        assert differences(before, function.state()) == changed
    assert "lock" not in before


LOOP = "made = []\nfor n in (10, 20):\n"


@pytest.mark.parametrize(
    ("source", "rebound"),
    [
        (LOOP + " made.append(F(lambda x: x * n))", ["n"]),
        ("def g():\n return [F(lambda x: x * n) for n in (10, 20)]\nmade = g()", ["n"]),
        (LOOP + " def g(x): return [n for _ in x]\n made.append(F(g))", ["n"]),
        ("def g(x): return x * n\n" + LOOP + " made.append(F(lambda x: g(x)))", ["n"]),
        (LOOP + " def g(x, n=n): return n\n made.append(F(lambda x: g(x)))", ["g"]),
        (LOOP + " made.append(F(functools.partial(lambda a, x: n, 1)))", ["n"]),
        ("class C:\n def __call__(s, x): return n\n" + LOOP + " made.append(F(C()))", ["n"]),
        ("made = [F(lambda x: op(x)) for op in (min, max)]", ["op"]),
        ("made = [F(lambda x: ds[x]) for ds in [Pipe([n]).cache('a') for n in (1, 2)]]", ["ds"]),
        ("C = {}\n" + LOOP + " C['n'] = n; made.append(F(lambda x: C['n']))", ["C['n']"]),
        ("C = {}\n" + LOOP + " C['n'] = n; made.append(F(lambda x, c=C: g(**c)))", ["c['n']"]),
        ("A = argparse.Namespace()\n" + LOOP + " A.n = n; made.append(F(lambda x: A.n))", ["A.n"]),
        ("C = {'m': 1}\n" + LOOP + " C['n'] = n; made.append(F(lambda x: C['m']))", []),
        ("V = {}\nmade = [F(lambda x: V[x]) for _ in 'ab']\nV['a'] = 1", []),
        ("S = {'n': 0}\ndef g(x): S['n'] += 1\n" + LOOP + " made.append(F(g)); g(0)", []),
        ("later = None\nmade = [F(lambda x: later)]\nlater = 1", []),
        (LOOP + " made.append(F(lambda x: x * n, ignore='n'))", []),
        (LOOP + " made.append(F(lambda x, n=n: x * n))", []),
        (LOOP + " made.append(F(lambda x: x.n))", []),
        ("made = [F(lambda x: later)]\nlater = 1", []),
        ("L = [1]\nmade = [F(lambda x: L)]\nL = [1]", []),
        ("import numpy as np\nA = np.ones(3)\nmade = [F(lambda x: A)]\nA = np.ones(3)", []),
        ("n = 0\ndef g():\n global n\n n += 1\nmade = [F(lambda x: n + g())]\ng()", []),
        ("def g(x): return 1\nmade = [F(lambda x: g(x))]\ndef g(x): return 2", []),
        ("class C: n = 1\nmade = [F(lambda x: C())]\nclass C: n = 2", []),
        ("g = lambda x: len(ds)\nds = Pipe([1]).cache('a')\nmade = [F(g)]\nds = ds.map(g)[:1]", []),
    ],
)  # fmt: skip
def test_rebound(source, rebound):
    with running("from cachepipe.keys import Function as F\n" + source) as module:
        assert module.made[0].rebound() == rebound


def test_making_a_function_hashes_nothing():
    table = [1]
    with mock.patch.object(Fingerprint, "add", side_effect=AssertionError):
        assert Function(lambda: table).rebound() == []


def test_a_fixed_function_keeps_its_facts_in_a_worker():
    limit = 3
    fixed = Function(lambda x: x[:limit], "a").fixed()
    copy = pickle.loads(cloudpickle.dumps(fixed))
    assert (key_of(copy), copy.parts, copy.state()) == (key_of(fixed), fixed.parts, fixed.state())
    assert copy.settings == fixed.settings != {}
    assert copy.rebound() == []
