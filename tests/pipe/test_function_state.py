"""A hit leaves the program as a build would, and a look at the first items leaves no trace."""

import shutil

import pytest

from cachepipe import CachepipeError, CachepipeWarning, Pipe, warm
from cachepipe.pipe.dataset import cached_of
from cachepipe.reads import memory
from tests.keys.programs import running

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")

# Each defines `f`, which keeps state, and `state`, which shows it.
KEEPERS = {
    "dict": "V = {}\nf = lambda w: V.setdefault(w, len(V))\nstate = lambda: V",
    "defaultdict": "V = collections.defaultdict(lambda: len(V))\n"
    "f = lambda w: V[w]\nstate = lambda: dict(V)",
    "nested": """
        V = {"by": collections.defaultdict(collections.Counter), "lengths": set()}
        def f(w): V["by"][w[0]][w] += 1; V["lengths"].add((len(w), b"x")); return len(V["by"])
        state = lambda: (V["by"], sorted(V["lengths"]))
    """,
    "counter": "n = 0\ndef f(w):\n global n\n n += 1\n return n\nstate = lambda: n",
    "cell": """
        def make(n):
            def f(w):
                nonlocal n
                n += 0.5
                return n
            return f, lambda: n
        f, state = make(0)
    """,
    "default": "def f(w, seen=[]): seen.append(w); return len(seen)\n"
    "state = lambda: f.__defaults__",
    "object": """
        @dataclass
        class Word: number: int; count: int = 0
        class Vocabulary:
            __slots__ = ("words", "order")
            def __call__(self, w):
                word = self.words.setdefault(w, Word(len(self.words)))
                word.count += 1
                self.order.append(word)
                return word.number
        f = Vocabulary(); f.words, f.order = {}, collections.deque(maxlen=3)
        state = lambda: (f.words, f.order, f.order[-1] is f.words["rain"])
    """,
    "class": "class C: n = 0\ndef f(w): C.n += 1; return C.n\nstate = lambda: C.n",
    "module": """
        helpers = module("helpers", "ids = {}\\ndef number(w): return ids.setdefault(w, len(ids))")
        f, state = lambda w: helpers.number(w), lambda: helpers.ids
    """,
    "array": "import numpy as np\nH = np.zeros(5)\ndef f(w): H[len(w)] += 1; return H.sum()\n"
    "state = H.tolist",
    "generator": "rng = random.Random(1)\nf = lambda w: rng.random()\nstate = rng.random",
    "NumPy's generator": "import numpy as np\nrng = np.random.default_rng(1)\n"
    "f = lambda w: rng.random()\nstate = rng.random",
    "global generator": "random.seed(1)\nf = lambda w: random.gauss()\nstate = random.random",
    "NumPy's global generator": "import numpy as np\nnp.random.seed(1)\n"
    "f = lambda w: np.random.rand()\nstate = np.random.rand",
}
SPLITS = {"train": ["rain", "sun", "rain"], "test": ["sun", "fog", "rain"]}


def run(source, *, is_cached=True, looks_first=False, **options):
    """Return the rows and the state that a program ends with, and how its datasets came."""
    with running(source) as module:
        rows, statuses = [], []
        for name, words in SPLITS.items():
            pipe = Pipe(words).map(module.f, **options)
            if looks_first:
                pipe.head(2)
            if is_cached:
                statuses.append(warm(pipe := pipe.cache(name))[0].status)
            rows.append(list(pipe))
        return (rows, repr(module.state())), statuses


@pytest.mark.parametrize("options", [{}, {"key": 1}], ids=["", "key="])
@pytest.mark.parametrize("source", KEEPERS.values(), ids=KEEPERS)
def test_a_build_and_a_hit_end_as_an_uncached_run_does(source, options):
    right, _ = run(source, is_cached=False)
    assert run(source, looks_first=True, **options) == (right, ["built", "built"])
    assert run(source, **options) == (right, ["hit", "hit"])


def test_a_counter_that_numbers_a_vocabulary_stays_in_step_with_it():
    source = "import itertools\nV = collections.defaultdict(itertools.count().__next__)\n"
    source += "f = lambda w: V[w]\nstate = lambda: (dict(V), V['hail'])"
    right, _ = run(source, is_cached=False)
    assert run(source) == (right, ["built", "built"])
    assert run(source) == (right, ["hit", "hit"])
    assert run(source, looks_first=True)[0] == right


def numbered(vocabulary, words=("rain", "sun"), **options):
    return Pipe(words).map(lambda word: vocabulary.setdefault(word, len(vocabulary)), **options)


def test_a_hit_restores_what_its_parents_did_even_if_they_are_gone():
    def program(name):
        parent = numbered(vocabulary := {}).cache("parent")
        child = Pipe(parent).map(lambda n: vocabulary.setdefault(n, -n)).cache(name)
        return warm(child)[0].status, vocabulary, parent

    right = {"rain": 0, "sun": 1, 0: 0, 1: -1}
    assert program("first")[:2] == program("second")[:2] == ("built", right)
    status, vocabulary, parent = program("second")
    assert (status, vocabulary, list(parent)) == ("hit", right, [0, 1])
    shutil.rmtree(cached_of(parent).entry().folder)
    assert program("second")[:2] == ("hit", right)


def test_a_record_does_not_show_the_values(root):
    len(numbered({}).cache("x"))
    (path,) = root.glob("*/datasets/*/record.json")
    assert "rain" not in path.read_text()


def test_a_lazy_load_is_not_half_restored_and_the_vocabulary_beside_it_is():
    source = """
        model, is_loaded, V = None, False, {}
        def f(w):
            global model, is_loaded
            if not is_loaded:
                model, is_loaded = re.compile("[aeiou]"), True
            return V.setdefault(model.sub("", w), len(V))
    """
    for status in ("built", "hit"):
        with running(source) as module:
            assert warm(Pipe(["rain", "sun"]).map(module.f).cache("x"))[0].status == status
            assert module.V == {"rn": 0, "sn": 1}
            assert module.f("fog") == 2


def test_a_file_that_a_hit_restored_under_key_counts_for_the_next_build(tmp_path):
    source = f"""
        import pathlib
        held = []
        def f(_):
            held or held.append(pathlib.Path({str(tmp_path / "words")!r}).read_text())
            return held[0]
    """

    def program(*names):
        memory.by_holder.clear()  # as in a new process
        with running(source) as module:
            return [Pipe([0]).map(module.f, key=1).cache(name)[0] for name in names]

    (tmp_path / "words").write_text("old")
    assert program("train") + program("train", "test") == ["old"] * 3
    (tmp_path / "words").write_text("newer")
    assert program("test") == ["newer"]


def test_what_is_ignored_is_in_no_key_and_is_not_restored():
    len(numbered({}, ignore="vocabulary").cache("x"))
    for vocabulary in ({}, {"fog": 0}):
        size = len(vocabulary)
        assert warm(numbered(vocabulary, ignore=("vocabulary",)).cache("x"))[0].status == "hit"
        assert len(vocabulary) == size


def test_a_change_that_cannot_be_replayed_is_named():
    ids, seen = iter([1, 2, 3]), []
    with pytest.warns(CachepipeWarning, match=r"changed ids.*ignore=\('ids',\)"):
        len(Pipe([0]).map(lambda n: seen.append(n) or next(ids)).cache("x"))


def interrupted(pipe):
    with pytest.raises(ZeroDivisionError):
        len(pipe.map(lambda n: 1 // (n - 2)).cache("broken"))


def looked_at(pipe):
    pipe.head(2)


@pytest.mark.parametrize("earlier", [interrupted, looked_at, lambda p: next(iter(p)), list])
def test_an_earlier_pass_does_not_make_a_filter_drop_rows(earlier):
    seen = set()
    distinct = Pipe(range(6)).filter(lambda n: not (n in seen or seen.add(n)), key="distinct")
    earlier(distinct)
    if earlier is list:
        assert list(distinct) == []
    assert list(distinct.cache("x")) == list(range(6))


def test_a_filter_whose_memory_cannot_be_undone_is_refused():
    flags = iter([True, False, True, True])
    pipe = Pipe(range(3)).filter(lambda _: next(flags), key=1)
    pipe.head(1)
    with pytest.raises(CachepipeError, match="changed flags"):
        len(pipe.cache("x"))


@pytest.mark.parametrize(
    "stage",
    [
        lambda fn: Pipe([1]).map(fn),
        lambda fn: Pipe([1]).map(fn).cache("x"),
        lambda fn: Pipe([1]).cache("x").map(fn),
        lambda fn: Pipe([1]).cache("x").map(fn).cache("y"),
    ],
)
def test_a_loop_variable_is_refused_each_time(stage):
    made = []
    for factor in (10, 20):
        made.append(stage(lambda n: n * factor))  # noqa: B023
    for _ in range(2):
        with pytest.raises(CachepipeError, match=r"reads factor.*factor=factor"):
            list(made[0])
    made = [stage(lambda n, factor=factor: n * factor) for factor in (10, 20)]
    assert [list(each) for each in made] == [[10], [20]]


def asked(setting, texts=None, **options):
    def ask(text):
        return f"{setting}{text}"

    return (texts or Pipe(["?"])).map(ask, **{"key": 1} | options).cache("x")


@pytest.mark.parametrize(("old", "new"), [(2, 3), ("a", "b"), (None, 1), (["a"], ["a", "b"])])
def test_a_changed_setting_under_key_is_refused_and_both_ways_on_work(old, new):
    assert list(asked(old)) == list(Pipe(asked(old)).cache("child")) == [f"{old}?"]
    for dataset in (asked(new), Pipe(asked(new)).cache("child"), Pipe(asked(new)).cache("other")):
        with pytest.raises(CachepipeError, match=r"another key=.*ignore=\('setting',\)"):
            list(dataset)
    assert list(asked(new, ignore=("setting",))) == [f"{old}?"]
    assert list(asked(new, key=2)) == [f"{new}?"]


def test_shards_under_key_are_not_mixed_with_those_of_another_setting(tmp_path):
    sources = [tmp_path / "a", tmp_path / "b"]
    for source in sources:
        source.write_text(source.name)
    len(asked(2, Pipe(sources[:1]).download().read_lines(), parallel=True))
    assert list(asked(3, Pipe(sources).download().read_lines(), parallel=True)) == ["3a", "3b"]


def test_state_under_key_is_no_setting_however_it_is_changed():
    heap = []

    def push(n):
        import heapq

        heapq.heappush(heap, n)
        return n

    pipe = Pipe([1, 2]).map(push, key=1)
    assert list(pipe.cache("x")) == list(pipe.cache("x")) == list(pipe.cache("y"))


def test_ignore_takes_names():
    with pytest.raises(TypeError, match="names of variables"):
        Pipe([1]).map(str, ignore=[{}])
