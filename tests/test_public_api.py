"""What the last release's user docs showed still works, and today's docs show all that is offered.

`public_api.txt` is that release's record. Adding to the product needs no change to it.
"""

import ast
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import cachepipe
from cachepipe.config.schema import OPTIONS_BY_FORMAT
from cachepipe.formats.text.column_types import TYPES
from tests.support import promises
from tests.support.files import tar_of
from tests.support.promises import API_PAGES, DOCS, imported

RECORD = Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()
RECORDED_MODULES = sorted({line.split(":")[0] for line in RECORD if line.startswith("cachepipe")})


def recorded(heading):
    lines = [line.partition(": ")[2] for line in RECORD if line.startswith(f"{heading}: ")]
    assert lines
    return lines


def broken_calls(shown, function):
    """Yield each way in which a call that follows the parameters `shown` now goes wrong."""
    old = ast.parse(f"def function{shown}: ...").body[0].args
    now = {n: p for n, p in inspect.signature(function).parameters.items() if n != "self"}
    by_position = [each.arg for each in old.posonlyargs + old.args]
    by_keyword = [each.arg for each in old.kwonlyargs]
    defaults = dict(zip(reversed(by_position), reversed(old.defaults), strict=False))
    defaults |= dict(zip(by_keyword, old.kw_defaults, strict=True))

    positional = [name for name, each in now.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if positional[: len(by_position)] != by_position:
        yield f"its positional parameters are {positional}"
    yield from (f"{name} is gone" for name in by_keyword if name not in now)
    kinds = {each.kind.name for each in now.values()}
    for kind, star in ("VAR_POSITIONAL", old.vararg), ("VAR_KEYWORD", old.kwarg):
        if star and kind not in kinds:
            yield f"{star.arg} is gone"
    for name, each in now.items():
        default = defaults.get(name) and ast.unparse(defaults[name])
        if each.default is not each.empty:
            if default not in (None, "...", repr(each.default)):  # "..." stands for a function
                yield f"the default of {name} is {each.default!r}"
        elif not each.kind.name.startswith("VAR") and (
            default or name not in by_position + by_keyword
        ):
            yield f"{name} is needed"


@pytest.mark.parametrize("module", RECORDED_MODULES)
def test_names_and_their_arguments_still_work(module):
    broken = {}
    for line in recorded(module):
        name, parameters = re.fullmatch(r"([\w.]+)(.*)", line).groups()
        thing = attrgetter(name)(imported(module))
        if parameters and (faults := list(broken_calls(parameters, thing))):
            broken[line] = faults
    assert not broken


@pytest.mark.parametrize("listed", promises.LISTS, ids=attrgetter("__name__"))
def test_nothing_is_taken_away(listed):
    assert set(recorded(listed.__name__)) <= set(listed())


def test_the_docs_show_every_flag_and_config_key():
    pages = [
        page for page in DOCS.glob("*.md") if page.stem not in ("architecture", "contributing")
    ]
    text = "".join(page.read_text("utf-8") for page in pages)
    words = {line.split()[1] for line in (*promises.flags(), *promises.config_keys())}
    shown = set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))
    assert {word for word in words - shown if not word.isupper()} == set()


def test_the_docs_list_the_formats_types_and_variables_that_there_are():
    assert set(promises.config_values()) == {*OPTIONS_BY_FORMAT, *TYPES}
    code = "".join(path.read_text("utf-8") for path in Path(cachepipe.__path__[0]).rglob("*.py"))
    assert set(promises.variables()) == set(re.findall(r"CACHEPIPE_\w+", code))
    assert set(RECORDED_MODULES) <= API_PAGES.keys()


# The guides show these too, which have no heading in the API pages.


def test_the_attributes_of_what_calls_give(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_of({"a.txt": b"one"}))
    files = cachepipe.Pipe([tmp_path / "a.tar"]).download()
    for pipe in files, files.extract(), files.extract(layout="stream"):
        assert all(callable(each.open) and each.name and each.read() for each in pipe)
    dataset = cachepipe.Pipe([[1], [2, 3]]).map(lambda ids: {"ids": ids}).cache("rows")
    (warmed,) = cachepipe.warm(dataset)
    assert warmed._fields == ("name", "rows", "size", "seconds", "status")
    ragged = dataset.take([0, 1])["ids"]
    assert (list(ragged.values), list(ragged.offsets), ragged.axis) == ([1, 2, 3], [0, 1, 3], 0)
    buffer = cachepipe.ReservoirBuffer(1)
    buffer.update(dataset)
    assert (len(buffer.dataset), buffer.max_size, buffer.seen) == (1, 1, 2)
    batches = dataset.iter_batches(1)
    batches.load_state_dict(batches.state_dict())
    assert {"length", "shuffle", "seed", "epoch", "position"} <= batches.state_dict().keys()


def test_what_a_loader_adds_to_torchdatas():
    loader = imported("cachepipe.torch").loader(cachepipe.Dataset.from_arrays(x=[1]), 1)
    assert not list(broken_calls("(epoch)", loader.set_epoch))
    assert not list(broken_calls("(state_dict)", loader.load_state_dict))
    assert not list(broken_calls("()", loader.state_dict))
