import pickle

import pytest

import cachepipe
from cachepipe import CachepipeError, load
from cachepipe.datasets import CNNDM
from tests.support.files import entries, tar_of, zip_of

MEMBERS = {
    "./set/README": b"about\n",
    "set/train/b.txt": b"b\n",
    "set/train/a.txt": b"a\n",
    "set/test/[c].txt": b"c\n",
}
SPLITS = """
format = "lines"
splits.train.members = "*/train/*.txt"
splits.test.members = "./set/test/[c].txt"
"""


@pytest.mark.parametrize("archive", [tar_of, zip_of])
def test_splits_choose_members_of_one_extraction(config_of, root, archive):
    config = config_of(SPLITS, {"download": archive(MEMBERS)})
    train, test = load("own", config=config)
    assert not root.exists()
    assert (list(train), list(test)) == (["b", "a"], ["c"])
    assert len(entries(root, "extractions")) == 1
    assert load("OWN", split="test", config=config).is_warm()
    assert [list(each) for each in load("own", ("test",), config=config)] == [["c"]]


def test_a_pattern_that_matches_nothing_is_an_error(config_of):
    config = config_of('format = "lines"\nmembers = "train/*"', {"x.tgz": tar_of(MEMBERS)})
    with pytest.raises(CachepipeError, match=r"No member matches 'train/\*'"):
        len(load("own", config=config))


@pytest.mark.parametrize("layout", ["packed", "stream"])
def test_manifests_choose_members(config_of, layout):
    keys = f"""
        format = "files"
        layout = "{layout}"
        splits.whole.manifest = "paths.txt"
        splits.ids.manifest = {{ source = "ids.txt", member = "set/train/{{}}.txt" }}
        splits.lax.manifest = {{ source = "ids.txt", member = "set/{{}}", missing = "ignore" }}
    """
    files = {"x.tgz": tar_of(MEMBERS), "paths.txt": "set/README\r\n", "ids.txt": "a\nREADME\n"}
    whole, ids, lax = load("own", config=config_of(keys, files))
    assert list(whole) == list(lax) == [{"name": "set/README", "data": b"about\n"}]
    with pytest.raises(CachepipeError, match=r"1 of 2 files .* 'set/train/README\.txt'"):
        len(ids)


def test_splits_choose_sources_and_paths_start_at_the_config(config_of, tmp_path, monkeypatch):
    keys = 'format = "lines"\nsplits.train.sources = ["b", "a"]\nsplits.test.sources = "a"'
    config_of(keys, {"a": "a\n", "b": "b\n"})
    monkeypatch.chdir(tmp_path.parent)
    train, test = load("own", config=f"{tmp_path.name}/own.toml", root=tmp_path / "cache")
    monkeypatch.chdir("/")
    assert list(pickle.loads(pickle.dumps(train))) == ["b", "a"] and list(test) == ["a"]
    assert len(entries(tmp_path / "cache", "datasets")) == 2


def test_a_change_of_option_is_another_dataset(config_of):
    def rows(kind):
        keys = f'format = "csv"\ncolumns = {{ a = "{kind}" }}'
        return list(load("own", config=config_of(keys, {"x": "a\n1\n"})))

    assert (rows("int"), rows("string"), rows("bool")) == ([{"a": 1}], [{"a": "1"}], [{"a": True}])


def test_many_rows_keep_their_order_across_workers(config_of):
    files = {
        f"{n}.csv": "a\n" + "".join(f"{n * 40_000 + i}\n" for i in range(40_000)) for n in range(3)
    }
    dataset = load("own", config=config_of('format = "csv"\ncolumns = { a = "int" }', files))
    cachepipe.warm(dataset, jobs=2)
    assert dataset.to_numpy("a").tolist() == list(range(120_000))


def test_a_sources_settings_reach_its_server(tmp_path, server):
    server.add("mirror", b"x\n")
    config = tmp_path / "x.toml"
    config.write_text(f"""
        [[datasets]]
        name = "x"
        format = "lines"
        [datasets.sources."x.txt"]
        url = "{server.url}/gone"
        headers = {{ X-Token = "t" }}
        mirrors = ["{server.url}/mirror"]
    """)
    assert list(load("x", config=config)) == ["x"]
    assert [request.headers.get("X-Token") for request in server.requests] == ["t", None]


def test_a_built_in_is_the_one_that_its_constructor_gives(tmp_path):
    config = tmp_path / "x.toml"
    config.write_text('[[datasets]]\nname="cnndm"\nsplits=["val"]\nargs={style="huggingface"}')
    [val] = load("CNNDM", config=config, sample=True)
    assert len(val) and CNNDM(split="val", style="huggingface", sample=True).is_warm()
    assert not load("CNNDM", "val", config=config, sample=True, style="torchtext").is_warm()
    assert len(load("CNNDM")) == 3 and isinstance(load("QQP"), cachepipe.Dataset)


def test_wrong_calls(config_of, tmp_path):
    config = config_of('format = "lines"', {"x": "x\n"})
    for arguments, said in [
        ({"name": "onw"}, "Did you mean 'own'"),
        ({"name": "own", "split": "test"}, "no split 'test'"),
        ({"name": "own", "sample": True}, "no sample"),
        ({"name": "own", "size": 1}, "no argument 'size'"),
    ]:
        with pytest.raises(ValueError, match=said):
            load(config=config, **arguments)
    config.write_text('[[datasets]]\nname="CNNDM"\n' * 2)
    with pytest.raises(ValueError, match="2 times"):
        load("CNNDM", config=config)


def test_the_name_of_a_build_is_told_how_to_be_opened():
    assert len(cachepipe.Pipe([1, 2]).cache("news/train")) == 2
    with pytest.raises(ValueError, match=r"from_cache\('news/train'\).* news/train@KEY"):
        load("news/train")
