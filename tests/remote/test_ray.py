import importlib.util
import json
import os
import subprocess
import sys

import pytest

from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import prune
from tests.support.files import entries, run_python, tar_of
from tests.support.services import ray_cluster

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("ray"), reason="the extra cachepipe[ray] is not installed"
)

SHARDS = 12
# A module that only the driver can import. `parse` notes where it ran, and fails when told to.
CORPUS = """
import os, signal, time
from pathlib import Path
from cachepipe import Manifest, Pipe

NOTES = {notes!r}

def parse(members):
    shard = members[0].name.partition("-")[0]
    if os.path.exists(f"{{NOTES}}/fail-{{shard}}"):
        raise KeyError(shard)
    if os.path.exists(f"{{NOTES}}/kill-{{shard}}"):
        os.unlink(f"{{NOTES}}/kill-{{shard}}")
        os.kill(os.getpid(), signal.SIGKILL)
    with open(f"{{NOTES}}/built", "a") as notes:
        print(shard, members[0]._extraction.folder.parents[2].name, file=notes)
    time.sleep(0.2)
    return [(member.name, member.read().decode(), len(members)) for member in members]

def corpus():
    members = Pipe({urls!r}).download().extract().filter_by_manifest(Manifest({manifest!r}))
    return members.map(parse, batch_size=4, parallel=True).cache("corpus")
"""
WARM = """
import json, sys, cachepipe
from cachepipe.pipe.dataset import cached_of
sys.path.insert(0, sys.argv[1])
from corpus import corpus
dataset = corpus()
try:
    cachepipe.warm(dataset, ray=sys.argv[2] or None, jobs=1)
    counts = [[each["rows_in"], each["rows_out"]] for each in dataset.info["stages"]]
    print(json.dumps({"key": cached_of(dataset).key(), "rows": list(dataset), "counts": counts}))
except Exception as error:
    print(json.dumps({"error": repr(error), "notes": getattr(error, "__notes__", [])}))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    with ray_cluster([folder / "node-a", folder / "node-b"]) as running:
        yield running


@pytest.fixture
def warm(cluster, server, tmp_path):
    shards = [
        {f"{s}-{n}": f"{tmp_path.name} {s} {n}".encode() for n in range(3)} for s in range(SHARDS)
    ]
    urls = [server.add(f"{number}.tgz", tar_of(shard)) for number, shard in enumerate(shards)]
    names = "\n".join(name for shard in shards for name in shard if not name.endswith("-1"))
    manifest = server.add("list.txt", names.encode())
    (tmp_path / "corpus.py").write_text(
        CORPUS.format(notes=str(tmp_path), urls=urls, manifest=manifest)
    )
    address, settings = cluster

    def warm(on_ray, **env):
        (tmp_path / "built").write_text("")
        printed = run_python(WARM, tmp_path, address if on_ray else "", env=settings | env)
        built = [line.split() for line in (tmp_path / "built").read_text().splitlines()]
        return json.loads(printed.splitlines()[-1]), built  # after what Ray says of dead workers

    return warm


def test_nodes_on_separate_roots_give_the_local_build_though_a_worker_is_killed(
    warm, tmp_path, root
):
    local, _ = warm(False, CACHEPIPE_ROOT=str(tmp_path / "local"))
    assert len(local["rows"]) == 2 * SHARDS
    assert local["counts"] == [[12, 36], [36, 24], [24, 24]]
    (tmp_path / "kill-5").touch()
    on_ray, built = warm(True, CACHEPIPE_REMOTE=str(tmp_path / "team"))
    assert on_ray == local
    assert not (tmp_path / "kill-5").exists()
    assert {node for _, node in built} == {"node-a", "node-b"}
    assert not entries(root, "extractions")
    assert not list(root.rglob("*.tgz"))
    assert not entries(root, "shards") + entries(tmp_path / "team", "shards")


def test_tokenize_gives_the_local_build(warm, tmp_path):
    pytest.importorskip("tokenizers")
    code = (
        (tmp_path / "corpus.py")
        .read_text()
        .replace('.cache("corpus")', '.tokenize(DIGITS, "1").cache("corpus")')
    )
    digits = "tokenizers.Tokenizer(tokenizers.models.BPE({str(n): n for n in range(10)}, []))"
    (tmp_path / "corpus.py").write_text(f"import tokenizers\nDIGITS = {digits}\n{code}")
    on_ray, built = warm(True, CACHEPIPE_REMOTE=str(tmp_path / "team"))
    assert {node for _, node in built} <= {"node-a", "node-b"}
    assert on_ray["rows"][-1]["input_ids"][-3:] == [1, 1, 2]
    assert on_ray == warm(False, CACHEPIPE_ROOT=str(tmp_path / "local"))[0]


def test_on_a_shared_root_finished_shards_outlive_a_failure(warm, tmp_path):
    (tmp_path / "fail-9").touch()
    failed, built = warm(True)
    note = "in parse, a batch of 2 from member 9-0 of 9.tgz to member 9-2 of 9.tgz"
    assert (failed["error"], failed["notes"][0]) == ("KeyError('9')", note)
    assert {root for _, root in built} == {"cache"}
    (tmp_path / "fail-9").unlink()
    finished, rebuilt = warm(True)
    assert len(finished["rows"]) == 2 * SHARDS
    assert "9" in dict(rebuilt).keys() <= {"9", "10", "11"}


@pytest.mark.parametrize("has_remote", [False, True])
def test_a_new_source_is_the_only_one_built_after_a_prune(warm, server, tmp_path, has_remote):
    env = {"CACHEPIPE_REMOTE": str(tmp_path / "team")} if has_remote else {}
    before, _ = warm(True, **env)
    assert prune(Store()).removed or has_remote
    added = server.add("new.tgz", tar_of({"new-0": b"text", "new-1": b"left out"}))
    longer = server.add("longer.txt", b"new-0\n" + server.routes["/list.txt"])
    code = (tmp_path / "corpus.py").read_text().replace("Pipe([", f"Pipe([{added!r}, ")
    (tmp_path / "corpus.py").write_text(code.replace(f"{server.url}/list.txt", longer))
    after, built = warm(True, **env)
    assert [shard for shard, _ in built] == ["new"]
    assert after["rows"] == [["new-0", "text", 1], *before["rows"]]


def test_plain_values_are_mapped_on_the_nodes(cluster):
    code = """
    import sys, cachepipe
    def square(n):
        import ray
        return n * n, ray.get_runtime_context().get_task_id() is not None
    squares = cachepipe.Pipe(range(50)).map(square, parallel=True).cache("squares")
    cachepipe.warm(squares, ray=sys.argv[1])
    print(list(squares) == [(n * n, True) for n in range(50)])
    """
    assert run_python(code, cluster[0], env=cluster[1]) == "True\n"


def test_the_command_builds_a_built_in_dataset_on_ray(cluster, tmp_path):
    def cachepipe(*args):
        command = [sys.executable, "-m", "cachepipe", *args, "--sample"]
        done = subprocess.run(command, env=os.environ | cluster[1], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "built" in cachepipe("warm", "CNNDM", "--ray", cluster[0])
    cachepipe("warm", "CNNDM", "--check")
    local = cachepipe("head", "CNNDM:train", "-n", "99", "--root", str(tmp_path))
    assert cachepipe("head", "CNNDM:train", "-n", "99") == local


def test_a_variable_that_differs_on_a_node_stops_the_build(cluster):
    code = """
    import os, sys, cachepipe
    greet = cachepipe.Pipe([1]).map(lambda _: os.environ.get("GREETING"), parallel=True)
    try:
        cachepipe.warm(greet.cache("greeting"), ray=sys.argv[1])
    except cachepipe.CachepipeError as error:
        print(error)
    """
    assert "GREETING" in run_python(code, cluster[0], env=cluster[1] | {"GREETING": "hello"})


def test_nodes_run_under_the_callers_settings_and_keep_none(cluster):
    code = """
    import contextvars, decimal, sys, cachepipe
    unit = contextvars.ContextVar("unit", default="m")
    def third_of(n): return f"{decimal.Decimal(n) / 3} {unit.get()}"
    def rows():
        row = lambda name: (globals()[name + "_of"](1), sys.argv[-1])
        dataset = cachepipe.Pipe(["third"] * 20).map(row, parallel=True).cache("thirds")
        cachepipe.warm(dataset, ray=sys.argv[1])
        print(*set(dataset))
    def changed():
        unit.set("km")
        with decimal.localcontext(prec=2):
            rows()
    contextvars.copy_context().run(changed)
    rows()
    """
    printed = run_python(code, cluster[0], "last", env=cluster[1])
    assert printed == f"('0.33 km', 'last')\n('0.{'3' * 28} m', 'last')\n"


def test_a_file_that_a_function_reads_on_a_node_is_watched(cluster, tmp_path):
    code = """
    import sys, cachepipe
    from pathlib import Path
    folder = Path(sys.argv[2])
    files = cachepipe.Pipe([folder / "a", folder / "b"]).download()
    labels = files.map(lambda file: (folder / f"{file.name}.label").read_text(), parallel=True)
    (report,) = cachepipe.warm(dataset := labels.cache("labels"), ray=sys.argv[1])
    print(report.status, *dataset)
    """
    env = cluster[1] | {"CACHEPIPE_REMOTE": str(tmp_path / "team")}
    for name in ("a", "b", "a.label"):
        (tmp_path / name).write_text(name)
    for label, status in [("old", "built"), ("old", "hit"), ("new", "built")]:
        (tmp_path / "b.label").write_text(label)
        assert run_python(code, cluster[0], tmp_path, env=env) == f"{status} a.label {label}\n"


SPLITS_SPECIAL_TOKENS = """
import os, sys, cachepipe
from tokenizers import Tokenizer, models, pre_tokenizers
tok = Tokenizer(models.WordLevel({"?": 0, "<": 1, "b": 2, ">": 3}, "?"))
tok.pre_tokenizer = pre_tokenizers.Whitespace()
tok.add_special_tokens(["<b>"])
tok.encode_special_tokens = True
lines = cachepipe.Pipe(sys.argv[2:]).download().read_lines()
rows = lines.map(lambda line: (os.getpid(), tok.encode(line).ids), parallel=True).cache("ids")
cachepipe.warm(rows, ray=sys.argv[1], jobs=1)
print([(pid == os.getpid(), ids) for pid, ids in rows])
"""


def test_nodes_get_the_settings_that_a_tokenizers_pickle_drops(cluster, server, tmp_path):
    address, settings = cluster
    urls = [server.add(f"{n}.txt", b"<b>" + b" " * n) for n in range(2)]
    env = settings | {"CACHEPIPE_REMOTE": str(tmp_path / "team")}
    printed = run_python(SPLITS_SPECIAL_TOKENS, address, *urls, env=env)
    assert printed.splitlines()[-1] == repr([(False, [1, 2, 3])] * 2)


def test_a_file_that_native_code_opens_on_a_node_is_watched(cluster, tmp_path):
    program = """
    import sys, cachepipe
    sys.path.insert(0, sys.argv[1])
    from reader import read
    dataset = cachepipe.Pipe([sys.argv[1]] * 4).map(read, parallel=True).cache("labels")
    status = cachepipe.warm(dataset, ray=sys.argv[2], jobs=1)[0].status
    print(status, *{label.decode() for label in dataset})
    """
    source = "import pyarrow as pa\ndef read(d): return pa.OSFile(f'{d}/label.txt').read()\n"
    (tmp_path / "reader.py").write_text(source)
    address, settings = cluster
    for label in ("cat", "dog"):
        (tmp_path / "label.txt").write_text(label)
        printed = run_python(program, tmp_path, address, env=settings)
        assert printed.splitlines()[-1] == f"built {label}"


ONE_SOURCE = """
import json, os, sys, time, cachepipe
from cachepipe import Pipe

source, notes, address, keep = sys.argv[1:]

def shout(item):
    text = item if isinstance(item, str) else item.read().decode()
    time.sleep(0.02)
    with open(notes, "a") as file:
        print(text, os.getppid(), file=file)  # each node has a parent of its workers
    return text.upper()

file = Pipe([source]).download()
items = file.extract() if source.endswith(".tgz") else file.read_lines()
dataset = items.map(shout, parallel=True).cache("one")
cachepipe.warm(dataset, ray=address, keep=keep)
print(json.dumps(list(dataset)))
"""


@pytest.mark.parametrize(
    ("name", "keep", "has_remote"),
    [("a.txt", "nothing", True), ("a.tgz", "all", True), ("a.txt", "all", False)],
)
def test_one_large_source_spreads_and_an_edit_costs_its_row(
    cluster, tmp_path, name, keep, has_remote
):
    address, settings = cluster
    source, notes = tmp_path / name, tmp_path / "notes"
    env = settings | ({"CACHEPIPE_REMOTE": str(tmp_path / "team")} if has_remote else {})

    def warm(words):
        members = {str(number): word.encode() for number, word in enumerate(words)}
        source.write_bytes(tar_of(members) if name == "a.tgz" else "\n".join(words).encode())
        notes.write_text("")
        printed = run_python(ONE_SOURCE, source, notes, address, keep, env=env)
        assert json.loads(printed.splitlines()[-1]) == [word.upper() for word in words]
        return dict(line.split() for line in notes.read_text().splitlines())

    words = [f"word{number}" for number in range(200)]
    assert len(set(warm(words).values())) == 2
    assert list(warm([*words[:50], "edited", *words[51:]])) == ["edited"]
