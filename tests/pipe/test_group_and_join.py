import datetime
import os
import shutil
import tracemalloc
import unicodedata
from pathlib import PurePosixPath

import numpy as np
import pytest

import cachepipe
from cachepipe import CachepipeError, Manifest, Pipe
from tests.support.files import entries, tar_of

LAYOUTS = ["packed", "files", "stream"]
VOC = {
    "VOC/JPEGImages/a.jpg": b"A",
    "VOC/JPEGImages/b.jpg": b"B",
    "VOC/JPEGImages/c.jpg": b"C",
    "VOC/Main/train.txt": b"c\r\na\r\n",
    "VOC/Annotations/c.xml": b"<c>",
    "VOC/Annotations/a.xml": b"<a>",
}


@pytest.fixture
def archives(server):
    def members(*contents, layout="packed"):
        tars = [tar_of(each, "w") for each in contents]
        sources = [server.pinned(f"{n}.tar", tar) for n, tar in enumerate(tars)]
        return Pipe(sources).download().extract(layout=layout)

    return members


def stem(member):
    return PurePosixPath(member.name).stem


@pytest.mark.parametrize("layout", LAYOUTS)
def test_samples_are_cut_as_in_webdataset_and_never_span_archives(archives, layout):
    first = {"v1.0/a.jpg": b"1", "v1.0/._a.jpg": b"", "v1.0/a.seg.png": b"2", "README": b""}
    members = archives(first | {"b.jpg": b"3"}, {"b.cls": b"4"}, layout=layout)
    expected = [
        {"__key__": "v1.0/a", "jpg": b"1", "seg.png": b"2"},
        {"__key__": "b", "jpg": b"3"},
        {"__key__": "b", "cls": b"4"},
    ]
    assert list(members.group()) == list(members.filter(lambda m: m.size).group()) == expected
    assert [row["jpg"] for row in members.group().cache("samples")] == [b"1", b"3", None]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_are_in_lower_case_and_metadata_is_no_sample(archives, layout):
    names = ["__meta__/a.json", "__a.b__", "A.JPG", "A.Seg.PNG", "d/__b__/1.x", "__c__.x"]
    assert list(archives(dict.fromkeys(names, b""), layout=layout).group()) == [
        {"__key__": "A", "jpg": b"", "seg.png": b""},
        {"__key__": "d/__b__/1", "x": b""},
        {"__key__": "__c__", "x": b""},
    ]


def test_fields_that_differ_only_in_case_are_refused_or_kept_by_a_function(archives):
    members = archives({"1.jpg": b"a", "1.JPG": b"b"})
    with pytest.raises(CachepipeError, match=r"both member 1.jpg and member 1.JPG.*a function"):
        list(members.group())
    kept = members.group(lambda name: name.split("."))
    assert list(kept) == [{"__key__": "1", "jpg": b"a", "JPG": b"b"}]


def test_nested_archives_are_grouped_apart(archives):
    inner = {f"{n}.tar": tar_of({"a.txt": b"%d" % n}, "w") for n in range(2)}
    assert [row["txt"] for row in archives(inner).extract().group()] == [b"0", b"1"]


def test_members_far_apart_are_one_sample_unless_they_are_streamed(archives):
    def by_stem(name):
        path = PurePosixPath(name)
        return None if path.suffix == ".txt" else (path.stem, path.suffix[1:])

    assert list(archives(VOC).group(by_stem)) == [
        {"__key__": "a", "jpg": b"A", "xml": b"<a>"},
        {"__key__": "b", "jpg": b"B"},
        {"__key__": "c", "jpg": b"C", "xml": b"<c>"},
    ]
    with pytest.raises(CachepipeError, match=r"'a' had ended when member \S+a.xml of 0.tar.*defau"):
        list(archives(VOC, layout="stream").group(by_stem))


def test_group_names_what_is_wrong(archives):
    with pytest.raises(CachepipeError, match=r"both member \S+a.jpg and member \S+b.jpg of 0.tar"):
        list(archives(VOC).group(lambda name: ("one", name[-3:])))
    with pytest.raises(CachepipeError, match=r"both its key and member a.__key__"):
        list(archives({"a.__key__": b""}).group())
    with pytest.raises(TypeError, match=r"returned 'VO' for member .* returns \(key, field\)"):
        list(archives(VOC).group(lambda name: name[:2]))
    with pytest.raises(TypeError, match=r"given a str. Put it after extract"):
        list(Pipe(["a"]).group())


def test_what_follows_a_group_runs_in_workers_and_in_kept_shards(archives, calls, eager_workers):
    def build(*letters):
        def size(sample):
            calls(sample["__key__"][0])
            return len(sample), os.getpid()

        shards = [{f"{c}{n}.{end}": b"x" for end in "yz" for n in range(20)} for c in letters]
        sizes = archives(*shards).group().map(size, parallel=True).cache("sizes")
        cachepipe.warm(sizes, jobs=2)
        return list(sizes)

    sizes, pids = zip(*build("a"), strict=True)
    assert (sizes, calls.taken()) == ((3,) * 20, ["a"] * 20)
    assert os.getpid() not in pids
    assert (len(build("a", "b")), calls.taken()) == (40, ["b"] * 20)


@pytest.mark.parametrize("is_stored", [False, True])
def test_join_with_each_option(is_stored):
    labels = [{"id": 2.0, "is": "dog"}, {"id": 1.0, "is": "cat"}, {"id": 2.0, "is": "pup"}]
    other = Pipe(labels).cache("labels") if is_stored else labels
    dog, cat, pup = labels

    def joined(ids, **options):
        return list(Pipe(ids).join(other, lambda n: n, "id", **options))

    assert joined([1, 1]) == [(1, cat), (1, cat)]
    assert joined([3, 1], missing="skip") == [(1, cat)]
    assert joined([3, 1], missing="keep") == [(3, None), (1, cat)]
    assert joined([2, 3, 1], many=True, missing="keep") == [(2, [dog, pup]), (3, []), (1, [cat])]
    noun = "row {} of labels" if is_stored else "item {}"
    both = f"{noun.format(0)} and {noun.format(2)}"
    with pytest.raises(CachepipeError, match=f"2 matches for item 1, whose key is 2: {both}.*many"):
        joined([1, 2])
    with pytest.raises(CachepipeError, match=r"item 0, whose key is 3\..* is 2\.0\. Pass missing"):
        joined([3])
    with pytest.raises(CachepipeError, match="The other pipe is empty"):
        list(Pipe([1]).join([], "value"))


@pytest.mark.parametrize("missing", ["error", "skip", "keep"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["1", None], [None, 1]),
        (["a"], [1.5]),
        ([np.int8(7)], ["007"]),
        ([1, "2"], [1, 2]),  # as when only a late source has text
        ([b"7"], [7]),
        (["a"], [b"a"]),
        (["2020-01-02"], [datetime.date(2020, 1, 2)]),
    ],
)
def test_keys_of_two_kinds_are_refused(ours, theirs, missing):
    rows = [{"id": key} for key in theirs]
    for other in rows, Pipe(rows).cache("other"):
        with pytest.raises(CachepipeError, match=r"keys of two kinds.*other_on="):
            list(Pipe(ours).join(other, "value", "id", missing=missing))


def test_keys_that_merely_have_no_match_are_not_refused():
    def matched(ours, theirs):
        return [key for key, _ in Pipe(ours).join(theirs, lambda key: key, missing="skip")]

    assert matched(["README", 1, None], [1.0, 2]) == [1]
    assert matched(["1", 2], ["1", 3]) == ["1"]
    assert matched(["a"], ["b"]) == matched([None], [1]) == matched(["a"], [None]) == []
    assert matched([np.array(1)], [1]) == [1]


def test_a_large_join_in_any_order_holds_none_of_the_datasets_bytes():
    images = Pipe(range(3000)).map(lambda n: {"id": n, "jpg": b"%08d" % n * 2000}).cache("images")
    assert len(images) == 3000
    ids = [n * 7919 % 3000 for n in range(5000)]
    tracemalloc.start()
    try:
        pairs = Pipe(ids).join(
            Pipe(images).filter(lambda row: row["id"]), "value", "id", missing="skip"
        )
        found = [(n, int(match["jpg"][:8])) for n, match in pairs]
        assert tracemalloc.get_traced_memory()[1] < 3000 * 16_000 / 2
    finally:
        tracemalloc.stop()
    assert found == [(n, n) for n in ids if n]


def voc_pairs(members):
    ids = members.filter(lambda m: m.name.endswith("Main/train.txt")).read_lines()
    images = members.filter_by_manifest(Manifest(ids, lambda line: f"VOC/JPEGImages/{line}.jpg"))
    pairs = images.join(members.filter(lambda m: m.name.endswith(".xml")), on=stem)
    return pairs.map(lambda pair: (pair[0].read(), pair[1].read()), parallel=True)


def test_a_list_inside_the_archive_and_a_join_fetch_once_and_hit_with_no_input(
    archives, server, root
):
    expected = [(b"A", b"<a>"), (b"C", b"<c>")]
    assert list(voc_pairs(archives(VOC)).cache("voc")) == list(voc_pairs(archives(VOC))) == expected
    assert len(entries(root, "extractions")) == 1
    for kind in ("downloads", "extractions", "manifests", "selections"):
        shutil.rmtree(root / "v1" / kind)
    assert list(voc_pairs(archives(VOC)).cache("voc")) == expected
    assert len(server.requests) == 1
    assert len(voc_pairs(archives(VOC | {"VOC/Main/train.txt": b"a"})).cache("voc")) == 1


def test_streamed_members_join_on_the_left_only(archives):
    streamed = archives({"a.jpg": b"A"}, layout="stream")
    pairs = streamed.join([{"name": "a.jpg", "is": "cat"}], "name")
    assert [(member.read(), row["is"]) for member, row in pairs] == [(b"A", "cat")]
    with pytest.raises(CachepipeError, match=r"cannot hold member a.jpg of 0.tar.*default layout"):
        list(Pipe(["a.jpg"]).join(streamed, "value", "name"))


def test_a_manifest_of_a_datasets_lines_keeps_shards(archives, calls, eager_workers):
    def chosen(*names):
        manifest = Manifest(Pipe(Pipe(names).cache("names")))
        members = archives({"a": b"", "b": b""}, {"c": b"", "d": b""}).filter_by_manifest(manifest)
        dataset = members.map(lambda m: calls(m.name) or m.name, parallel=True).cache("chosen")
        cachepipe.warm(dataset, jobs=2)
        return "".join(dataset), "".join(calls.taken())

    assert [chosen("c", "a"), chosen("a", "c", "d")] == [("ac", "ac"), ("acd", "cd")]


def test_a_manifest_takes_lines_of_text(archives, server):
    members = archives({"é": b""})
    in_utf16 = server.add("list", "é\r\n".encode("utf-16"))
    assert len(list(members.filter_by_manifest(Manifest(in_utf16, encoding="UTF-16")))) == 1
    with pytest.raises(TypeError, match=r"item 0 is a int. End the pipe with read_lines"):
        list(members.filter_by_manifest(Manifest(Pipe([1]))))


@pytest.mark.parametrize("layout", ["packed", "stream"])
@pytest.mark.parametrize("use", [list, lambda pipe: list(pipe.map(repr, parallel=True).cache("x"))])
@pytest.mark.parametrize(
    ("listed", "words", "name_fn"),
    [
        ("a/e\u0301", "Unicode form, which is NFC", lambda n: unicodedata.normalize("NFC", n)),
        ("a\\é", "backslashes", lambda n: n.replace("\\", "/")),
    ],
)
def test_a_name_that_is_only_spelled_otherwise_is_pointed_out(
    archives, layout, use, listed, words, name_fn
):
    members = archives({"a/é": b""}, layout=layout)
    with pytest.raises(CachepipeError, match=rf"holds 'a/\\xe9', which differs .* only in {words}"):
        use(members.filter_by_manifest(Manifest(Pipe([listed]))))
    assert len(use(members.filter_by_manifest(Manifest(Pipe([listed]), name_fn)))) == 1
