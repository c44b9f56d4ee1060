"""Manifests and text files as people save them, from the server to the cached rows."""

import csv

import pytest

from cachepipe import CachepipeError, Manifest, Pipe
from tests.support.files import entries, tar_of


def listed(server, listing, **options):
    archives = [
        server.pinned(f"{n}.tar", tar_of(dict.fromkeys(names, b""), "w"))
        for n, names in enumerate((["a", "b"], ["c d", "é"]))
    ]
    manifest = Manifest(server.pinned("list.txt", listing), **options)
    members = Pipe(archives).download().extract().filter_by_manifest(manifest)
    return list(members.map(lambda member: member.name).cache("listed"))


@pytest.mark.parametrize(
    "text",
    [
        "é\na\nc d",
        "é\r\na\r\nc d\r\n",
        "\ufeffé\na\nc d\n",
        "\né\n\n \na\nc d\n\n",
        "é \n\ta\nc d \r\n",
        "é\na\né\nc d\na\n",
        "./é\n./a\nc d\n",
    ],
)
def test_a_manifest_as_people_save_it(server, text):
    assert listed(server, text.encode()) == ["a", "c d", "é"]


def test_a_manifest_that_names_what_no_archive_holds(server, root):
    listing = "\n".join(["a", *(f"lost{n}" for n in range(7))]).encode()
    for _ in range(2):  # the second time, from the shards that the first left
        with pytest.raises(CachepipeError, match=r"7 of 8 files .*: 'lost0', 'lost1', .* \.\.\."):
            listed(server, listing)
    assert entries(root, "datasets") == []
    assert listed(server, listing, missing="ignore") == ["a"]


def member_of(server, data):
    return Pipe([server.pinned("x.tgz", tar_of({"rows.txt": data}))]).download().extract()


def test_awkward_fields_come_back_exactly(server):
    long = "x" * 200_000
    tsv = member_of(server, f'\ufeff"open\tb\r\n{long}\t"\r\n'.encode())
    rows = tsv.read_csv(delimiter="\t", quoting=csv.QUOTE_NONE).cache("tsv")
    assert list(rows) == [['"open', "b"], [long, '"']]
    quoted = member_of(server, b'\xef\xbb\xbf"a\r\nb",c\r\n"d""",e\r\n').read_csv().cache("csv")
    assert list(quoted) == [["a\r\nb", "c"], ['d"', "e"]]


@pytest.mark.parametrize("reader", ["read_lines", "read_csv", "read_json", "read_jsonl"])
def test_bytes_in_another_encoding(server, root, reader):
    read = getattr(member_of(server, '"café"\n'.encode("cp1252")), reader)
    with pytest.raises(CachepipeError, match=r"rows\.txt.*encoding="):
        list(read().cache("rows"))
    assert entries(root, "datasets") == []
    assert "café" in str(list(read(encoding="cp1252").cache("rows")))


def test_a_line_past_the_limit(server, monkeypatch):
    lines = member_of(server, b"x" * 5000).read_lines()
    monkeypatch.setenv("CACHEPIPE_MAX_LINE_BYTES", "4999")
    with pytest.raises(CachepipeError, match=r"rows\.txt.*CACHEPIPE_MAX_LINE_BYTES"):
        list(lines)
    monkeypatch.setenv("CACHEPIPE_MAX_LINE_BYTES", "5000")
    assert list(lines) == ["x" * 5000]
