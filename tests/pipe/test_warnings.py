"""Where the rows may not be what the program means, cachepipe says so and names the variable."""

from pathlib import Path

import pytest

from cachepipe import CachepipeError, CachepipeWarning, Dataset, Manifest, Pipe
from tests.support.files import tar_of

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


def test_the_category_is_a_user_warning():
    assert issubclass(CachepipeWarning, UserWarning)


@pytest.mark.parametrize(
    "stage",
    [
        lambda fn: Pipe([1]).map(fn),
        lambda fn: Pipe([1]).map(fn).cache("x"),
        lambda fn: Pipe([1]).cache("x").map(fn),
        lambda fn: Pipe([1]).cache("x").map(fn).cache("y"),
    ],
)
def test_a_loop_variable_is_named_once(stage):
    made = []
    for factor in (10, 20):
        made.append(stage(lambda n: n * factor))  # noqa: B023
    with pytest.warns(CachepipeWarning, match="reads factor.*factor=factor") as warned:
        assert [list(each) for each in made * 2] == [[20]] * 4
    assert len(warned) == 1
    made = [stage(lambda n, factor=factor: n * factor) for factor in (10, 20)]
    assert [list(each) for each in made] == [[10], [20]]


def cut(limit, key=1, sources=None):
    texts = Pipe(["abcdef"]) if sources is None else Pipe(sources).download().read_lines()
    return texts.map(lambda text: text[:limit], key=key, parallel=True).cache("x")


def test_a_hit_under_key_names_a_number_that_has_changed():
    assert list(cut(2)) == list(cut(2)) == ["ab"]
    with pytest.warns(CachepipeWarning, match="another value of limit.*into key="):
        assert list(cut(3)) == ["ab"]
    assert list(cut(3, key=3)) == ["abc"]


def test_shards_under_key_are_not_mixed_with_those_of_another_number(tmp_path):
    sources = [tmp_path / "a", tmp_path / "b"]
    for source in sources:
        source.write_text(source.name * 9)
    len(cut(2, sources=sources[:1]))
    assert list(cut(3, sources=sources)) == ["aaa", "bbb"]


def test_a_counter_under_key_gives_no_warning():
    count = 0

    def counted(n):
        nonlocal count
        count += 1
        return n

    pipe = Pipe([1, 2]).map(counted, key=1)
    assert list(pipe) == list(pipe.cache("x")) == list(pipe.cache("x")) == list(pipe.cache("y"))


@pytest.mark.parametrize(
    "stage",
    [
        lambda fn: Pipe(["a"]).map(fn),
        lambda fn: Pipe(["a"]).concat([]).filter(fn).concat([]),
        lambda fn: Pipe(["a"]).cache("parent").map(fn),
        lambda fn: Dataset.from_arrays(word=["a"]).map(fn)[:1],
    ],
)
def test_a_function_that_changes_what_it_captures_is_named_with_the_variable(stage):
    vocabulary = {}
    with pytest.warns(CachepipeWarning, match="changed a value that it captures: vocabulary"):
        len(stage(lambda word: vocabulary.setdefault(word, 1)).cache("x"))


def interrupted(pipe):
    with pytest.raises(ZeroDivisionError):
        len(pipe.map(lambda n: 1 // (n - 2)).cache("broken"))


@pytest.mark.parametrize("earlier", [interrupted, lambda pipe: next(iter(pipe)), list])
def test_state_that_an_earlier_pass_left_is_warned_of_on_the_build_and_on_hits(earlier):
    seen = set()

    def distinct():
        return Pipe(range(6)).filter(lambda n: not (n in seen or seen.add(n)), key="distinct")

    earlier(distinct())
    for _ in range(2):
        with pytest.warns(CachepipeWarning, match="changed seen.*cachepipe prune x"):
            assert len(distinct().cache("x")) < 6
    seen.clear()
    assert len(distinct().cache("y")) == 6


@pytest.mark.parametrize("use", [list, lambda pipe: list(pipe.cache("x"))])
def test_an_empty_manifest_is_refused(use, tmp_path):
    Path(tmp_path, "a.tgz").write_bytes(tar_of({"a": b""}))
    Path(tmp_path, "train.txt").write_text("\n \n")
    members = Pipe([tmp_path / "a.tgz"]).download().extract()
    with pytest.raises(CachepipeError, match=r"train\.txt lists no file"):
        use(members.filter_by_manifest(Manifest(tmp_path / "train.txt")))
