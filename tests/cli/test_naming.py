import pytest

import cachepipe

MODULE = """
    from cachepipe import Pipe

    def plain():
        return Pipe([1, 2, 3]).cache("plain")

    def by_split(root=None, split=("train", "test"), scale=1, tag="a", loud=False, sample=False):
        rows = [(split, scale, tag, loud)] * (1 if sample else 2)
        return Pipe(rows, root=root).cache(f"by_split/{split}")

    def needs_split(split):
        return Pipe([split]).cache(f"needs/{split}")

    def as_dict():
        return {"a": Pipe([1]).cache("first"), "b": Pipe([2]).cache("second")}

    def as_tuple():
        return Pipe([1]).cache("pair/left"), Pipe([2]).cache("pair/right")

    def uncached():
        return Pipe([1])

    def view():
        return plain()[:1]

    def needs_size(size):
        return Pipe(range(size)).cache("sized")

    def faulty():
        return int("x")

    constant = Pipe([7]).cache("constant")
"""


@pytest.fixture(autouse=True)
def module(write):
    write("mine.py", MODULE)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("multi30k:valid,train --sample", ["Multi30k-sample/valid", "Multi30k-sample/train"]),
        ("qqp:train --sample", ["QQP-sample/train"]),
        ("mine:plain", ["plain"]),
        ("mine.py:plain", ["plain"]),
        ("mine:constant", ["constant"]),
        ("mine:by_split", ["by_split/train", "by_split/test"]),
        ("mine:by_split:test", ["by_split/test"]),
        ("mine:needs_split:x,y", ["needs/x", "needs/y"]),
        ("mine:as_dict:b", ["second"]),
        ("mine:as_tuple:right", ["pair/right"]),
        ("mine:needs_size --arg size=4 mine:plain", ["sized", "plain"]),
    ],
)
def test_ways_to_name_datasets(cli, words, names):
    assert list(cli("warm", *words.split(), "--json").by_name("status")) == names


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("warm", "Name a dataset"),
        ("wram", "Did you mean 'warm'?"),
        ("warm CNNDN", "Did you mean 'CNNDM'?"),
        ("warm CNNDN:train", "Did you mean 'CNNDM'?"),
        ("warm CNNDM:valid", "Did you mean 'val'?"),
        ("warm QQP:test", "no split 'test'"),
        ("warm CNNDM:", "Cannot read"),
        ("warm data.toml", "-c data.toml"),
        ("warm -c absent.toml", "absent.toml"),
        ("warm CNNDM --arg stile=x", "Did you mean 'style'?"),
        ("warm CNNDM --arg style=hugginface", "Did you mean 'huggingface'?"),
        ("warm CNNDM --arg style", "KEY=VALUE"),
        ("warm CNNDM --arg split=val", "NAME:SPLITS"),
        ("warm CNNDM --jobs 0", "--jobs"),
        ("warm mine:plian", "Did you mean 'plain'?"),
        ("warm mine:plain --sample", "has no sample"),
        ("warm mine:uncached", ".cache(name)"),
        ("warm mine:view", "not cached"),
        ("warm mine:needs_split", "which splits"),
        ("warm mine:needs_size", "needs the argument 'size'"),
        ("warm mine:by_split --arg loud=no", "true or false"),
        ("warm absent.py:data", "no file"),
    ],
)
def test_a_wrong_call_exits_2_and_says_what_is_right(cli, monkeypatch, words, said):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    result = cli(*words.split(), "--json", status=2)
    assert said in result.err and "Traceback" not in result.err
    assert result.json["ok"] is False and said in result.json["error"]


def test_an_argument_is_read_as_its_default_suggests(cli):
    args = ["--arg", "scale=2.5", "--arg", "tag=1", "--arg", "loud=true"]
    head = cli("head", "mine:by_split", "--sample", *args, "--json").by_name("head")
    assert head == {"by_split/train": [["train", 2.5, "1", True]]}
    cli("warm", "Multi30k:valid", "--sample", "--arg", "language_pair=en,de")
    assert cachepipe.load("Multi30k", "valid", sample=True, language_pair=("en", "de")).is_warm()


def test_root_reaches_a_function_that_takes_none(cli, root):
    cli("warm", "mine:plain", "--root", "elsewhere")
    assert list(cli("ls", "--root", "elsewhere", "--json").by_name("rows")) == ["plain"]
    assert not root.exists()


def test_a_fault_in_the_users_code_keeps_its_traceback(cli, write):
    assert 'return int("x")' in cli("warm", "mine:faulty", status=1).err
    write("needy.py", "import absent_library")
    assert "No module named 'absent_library'" in cli("warm", "needy:data", status=1).err


def test_a_config_finds_a_module_beside_it(cli, write):
    write("project/beside.py", MODULE)
    config = write(
        "project/data.toml",
        """
        [[datasets]]
        name = "beside:by_split"
        splits = ["test"]
        args = { scale = 3 }
        """,
    )
    head = cli("head", "-c", config, "-n", 1, "--json").by_name("head")
    assert head == {"by_split/test": [["test", 3, "a", False]]}


def test_a_package_registers_a_dataset(cli, write, folder, monkeypatch):
    write("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    points = "[cachepipe.datasets]\nOurs = mine:by_split\nBroken = absent:data\n"
    write("mine-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(folder)
    assert cli("warm", "ours:test", "--json").by_name("rows") == {"by_split/test": 2}
    assert cachepipe.load("Ours", "test").is_warm()
    listed = cli("datasets")
    assert listed.out.splitlines()[-1].split()[::4] == ["Ours", "test"]
    assert "Broken is left out" in listed.err
    cli("prune", "Ours")  # which is cached under another name
    assert not cachepipe.load("Ours", "test").is_warm()
