"""What docs/architecture.md says of the engine, beyond the layers that import-linter holds."""

import ast
import graphlib
import pickle
from pathlib import Path

import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.run.blocks import Block
from cachepipe.frozen import frozen
from cachepipe.plan import manifests, origins, pickles, stages, table_stages
from cachepipe.plan.nodes import Node, Stage
from cachepipe.plan.planner import plan
from tests.support.files import run_python

PACKAGE = Path(cachepipe.__file__).parent
RELEASED = Path(__file__).parents[1] / "released" / "release-0.1" / "pickles"
NODES = {
    name
    for module in (manifests, origins, stages, table_stages)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Node)
}


@pytest.mark.slow
def test_no_modules_import_each_other_in_a_circle():
    graph = pytest.importorskip("grimp").build_graph("cachepipe", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_no_code_tests_a_nodes_class():
    tested = [
        (path.name, name.id)
        for path in PACKAGE.rglob("*.py")
        if "compat" not in path.parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.MatchClass)
        or (isinstance(node, ast.Call) and getattr(node.func, "id", None) == "isinstance")
        for name in ast.walk(node)
        if isinstance(name, ast.Name) and name.id in NODES
    ]
    assert {"Map", "Download"} <= NODES
    assert tested == []


@frozen
class Repeat(Stage):
    times: int

    def __cachepipe_key__(self):
        return ("repeat", self.times)

    def __str__(self):
        return f"repeat({self.times})"


@runs(Repeat)
class RepeatOp(Op):
    def __init__(self, node, context):
        self.times = node.times

    def push(self, block):
        for index, item in enumerate(block.items()):
            yield Block([item] * self.times, block.trail.take([index] * self.times))


def test_a_new_stage_needs_only_a_node_and_an_op(calls):
    def repeated(names, times):
        lines = Pipe(list(names)).download().read_lines()._then(Repeat(times))
        return lines.map(lambda line: calls(line) or line, parallel=True).cache("x")

    for name in "ab":
        Path(name).write_text(name)
    assert [list(repeated(*call)) for call in [("a", 2), ("ab", 2), ("b", 1)]] == [
        ["a", "a"],
        ["a", "a", "b", "b"],
        ["b"],
    ]
    assert calls.taken() == ["a", "a", "b", "b", "b"]


FILES = Pipe(["a"]).download()


@pytest.mark.parametrize(
    ("pipe", "schedule"),
    [
        (FILES.read_lines(), "a shard for each source; in parallel: no stage"),
        (
            FILES.extract().map(list, batch_size=2, parallel=True).filter(bool, parallel=True),
            "a shard for each source; in parallel: "
            "[map(list, batch_size=2, parallel=True) | filter(bool, parallel=True)]",
        ),
        (
            FILES.map(str).map(len, parallel=True),
            "no shards, as map(str) is not parallel=True; in parallel: [map(len, parallel=True)]",
        ),
        (FILES.map(list, batch_size=2, parallel=True), "takes batches of several sources"),
        (FILES.concat(FILES), "no shards, as concat combines two pipes"),
        (Pipe([1]), "no shards, as it does not start with download()"),
    ],
)
def test_the_schedule_gives_its_reason(pipe, schedule):
    assert schedule in str(plan(pipe._chain))


def test_a_hit_does_not_import_the_engine(server):
    Path("local.txt").write_text("one")
    code = """
    import sys, cachepipe
    from cachepipe.datasets import CNNDM

    def lines():
        return cachepipe.Pipe(sys.argv[1:]).download().read_lines().map(len).cache("lines")

    CNNDM(split="val", sample=True)[0], lines()[0], lines().map(str).cache("child")[0]
    cachepipe.warm(lines(), lines(), CNNDM(split="val", sample=True))
    print([name for name in ("cachepipe.engine", "cachepipe.workers") if name in sys.modules])
    """
    arguments = ("local.txt", server.add("a.txt", b"two"))
    assert run_python(code, *arguments) == "['cachepipe.engine', 'cachepipe.workers']\n"
    assert run_python(code, *arguments) == "[]\n"


@pytest.mark.parametrize("name", ["pipe.pickle", "cold-dataset.pickle"])
def test_a_pipe_that_the_first_release_pickled_gets_a_plain_error(name):
    with pytest.raises(CachepipeError, match=r"from another release.*Make the pipe again"):
        pickle.loads((RELEASED / name).read_bytes())


@pytest.mark.parametrize("make", [lambda: Pipe([1]), lambda: Pipe([1]).cache("cold")])
def test_a_pipe_that_a_later_release_pickled_gets_it_too(make, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "_release", lambda: "9.0")
        data = pickle.dumps(make()).replace(b"Items", b"Other")
    with pytest.raises(CachepipeError, match="from another release"):
        pickle.loads(data)
