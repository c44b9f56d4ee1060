import pytest

import cachepipe
from cachepipe import CachepipeError, Manifest, Pipe
from tests.support.files import entries, run_python, snapshot, tar_of


@pytest.fixture
def archives(server):
    first = server.pinned("1.tgz", tar_of({"./c": b"C", "./a": b"A", "./x": b"X"}))
    return Pipe([first, server.pinned("2.tgz", tar_of({"b": b"B", "y": b"Y"}))]).download()


def texts(members):
    return members.map(lambda member: member.read().decode(), parallel=True)


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
def test_listed_members_come_in_archive_order(archives, server, layout):
    manifest = Manifest(server.add("list", b"A\nB\nC\n"), name_fn=str.lower)
    chosen = texts(archives.extract(layout=layout).filter_by_manifest(manifest))
    assert list(chosen) == list(chosen.cache("chosen")) == ["C", "A", "B"]


def test_filters_stack(archives, server):
    first, second = Manifest(server.add("1", b"a\nb\nc")), Manifest(server.add("2", b"./b\na"))
    chosen = texts(archives.extract().filter_by_manifest(first).filter_by_manifest(second))
    assert list(chosen) == list(chosen.cache("chosen")) == ["A", "B"]


@pytest.mark.parametrize("use", [list, lambda pipe: list(pipe.cache("chosen"))])
def test_missing_names(archives, server, use, root):
    def chosen(missing):
        manifest = Manifest(server.add("list", b"a\nlost\nb\ngone\n"), missing=missing)
        return use(texts(archives.extract().filter_by_manifest(manifest)))

    with pytest.raises(CachepipeError, match=r"2 of 4 files .* 'lost', 'gone'"):
        chosen("error")
    assert not entries(root, "datasets")
    with pytest.warns(UserWarning, match="2 of 4 files"):
        assert chosen("warn") == ["A", "B"]
    assert chosen("ignore") == ["A", "B"]


def test_a_selection_is_computed_once_across_epochs_and_processes(server, tmp_path, root):
    code = """
    import sys
    from cachepipe import Manifest, Pipe

    CALLS = sys.argv[3]

    def noted(name):
        with open(CALLS, "a") as calls:
            print(name, file=calls)
        return name

    members = Pipe([sys.argv[1]]).download().extract(noted)
    chosen = members.filter_by_manifest(Manifest(sys.argv[2], name_fn=noted))
    for epoch in range(int(sys.argv[4])):
        print(*(member.name for member in chosen))
    """
    calls = tmp_path / "calls"
    urls = server.add("a.tgz", tar_of({"a": b"", "b": b"", "c": b""})), server.add("list", b"c\na")
    assert run_python(code, *urls, calls, 0) == ""
    assert (calls.exists(), root.exists(), server.requests) == (False, False, [])
    assert run_python(code, *urls, calls, 3) == "a c\n" * 3
    before = snapshot(root)
    assert run_python(code, *urls, calls, 2) == "a c\n" * 2
    assert snapshot(root) == before
    assert sorted(calls.read_text().split()) == ["a", "a", "b", "c", "c"]
    assert sorted(request.path for request in server.downloads) == ["/a.tgz", "/list"]


def test_splits_and_parsers_share_one_extraction(archives, server, root):
    lists = [Manifest(server.pinned(name, name.encode())) for name in "abc"]
    splits = [archives.extract().filter_by_manifest(manifest) for manifest in lists]
    datasets = [texts(split).cache("texts") for split in splits]
    assert [report.status for report in cachepipe.warm(datasets)] == ["built"] * 3
    assert [list(dataset) for dataset in datasets] == [["A"], ["B"], ["C"]]
    shared = [snapshot(root / "v1" / kind) for kind in ("extractions", "manifests", "selections")]
    assert list(splits[0].map(lambda member: member.size).cache("sizes")) == [1]
    assert [snapshot(root / "v1" / k) for k in ("extractions", "manifests", "selections")] == shared
    assert (len(entries(root, "extractions")), len(server.requests)) == (2, 5)
