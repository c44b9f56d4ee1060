"""Builds that get an archive's members while it is inflated."""

import functools
import gzip
import logging
import threading

import pytest

from cachepipe import CachepipeError, Manifest, Pipe, warm
from cachepipe.extraction import index
from cachepipe.store.upkeep.maintenance import verify
from tests.support.archives import tar_with, write
from tests.support.calls import folder  # noqa: F401
from tests.support.files import entries, zip_of

COUNT = 1500
# They fill several of the chunks in which a tar is inflated.
STORIES = [(f"desk/{n:04}.txt", f"story {n} ".encode() * 900) for n in range(COUNT)]
ROWS = [(name, len(data), data[:12]) for name, data in STORIES]
PARSED = threading.Event()


def tgz(*members):
    return gzip.compress(tar_with(*members), 1, mtime=0)


@functools.cache
def archive(kind):
    return zip_of(dict(STORIES)) if kind == "zip" else tgz(*STORIES)


def signal(word):
    logging.getLogger("cachepipe.tests").debug(word)  # a key cannot hold an event


def on_signal(record):
    if record.msg == "parsed":
        PARSED.set()
    else:
        assert PARSED.wait(60), "no member was parsed before the last was inflated"


def last_waits(name):
    if name == STORIES[-1][0]:
        signal("last")
    return name


def row_of(member):
    data = member.read()
    return member.name, len(data), data[:12]


def parse(member):
    signal("parsed")
    return row_of(member)


def rows_of(members):
    return [row_of(member) for member in members]


@pytest.fixture(autouse=True)
def short_portions(monkeypatch, caplog, store):
    monkeypatch.setattr(index, "_BATCH_ROWS", 100)
    PARSED.clear()
    caplog.set_level(logging.DEBUG, "cachepipe")
    monkeypatch.setattr(logging.getLogger("cachepipe.tests"), "filters", [on_signal])
    yield
    assert verify(store).faults == []


def members_of(data, name="news.tgz", filepath_fn=None):
    return Pipe([write(name, data)]).download().extract(filepath_fn)


@pytest.mark.parametrize("kind", ["tgz", "zip"])
def test_the_first_members_are_parsed_before_the_last_is_inflated(kind, store):
    members = members_of(archive(kind), f"news.{kind}", last_waits)
    assert list(members.map(parse).cache("rows")) == ROWS
    assert len(entries(store.root, "extractions")) == 1
    assert [(member.name, member.read()) for member in members] == STORIES


@pytest.mark.parametrize("parallel", [False, 2])
def test_splits_that_are_warmed_together_get_their_own_members(parallel, server, store):
    members = Pipe([server.add("news.tgz", archive("tgz"))]).download().extract(last_waits)
    chosen = {"most": lambda n: n % 20, "few": lambda n: n % 20 == 0, "late": lambda n: n > 1400}
    splits, expected = [], []
    for name, is_chosen in chosen.items():
        expected.append([row for n, row in enumerate(ROWS) if is_chosen(n)])
        listed = write(f"{name}.txt", "\n".join(row[0] for row in expected[-1]).encode())
        own = members.filter_by_manifest(Manifest(listed))
        own = own.filter(lambda member: member.read(), parallel=parallel)
        splits.append(own.map(parse).cache(name))
    warm(splits)
    assert list(map(list, splits)) == expected
    assert not list(store.tmp.iterdir())


@pytest.mark.parametrize("parallel", [False, 2])
def test_batches_are_cut_as_in_a_stored_extraction(parallel):
    def sized(members):
        return [(*row, len(members)) for row in rows_of(members)]

    rows = members_of(archive("tgz")).map(sized, batch_size=64, parallel=parallel)
    first = list(rows.cache("rows"))
    assert [row[:3] for row in first] == ROWS
    assert first == list(rows)


def test_members_that_a_function_keeps_stay_readable():
    def at_the_end(members):
        return rows_of(members)

    rows = members_of(archive("tgz")).map(at_the_end, batch_size=10 * COUNT).cache("rows")
    assert list(rows) == ROWS


def test_a_sample_may_lie_in_two_portions():
    parts = [
        (f"{n:03}.{part}", data) for n, (_, data) in enumerate(STORIES[:500]) for part in "abc"
    ]
    samples = members_of(tgz(*parts)).group()
    assert list(samples.cache("samples")) == list(samples)


@pytest.mark.parametrize(
    "unusual", [STORIES[3], ("large", bytes(2**21))], ids=["a repeat", "a large member"]
)
def test_the_rest_comes_from_the_finished_entry_after_something_unusual(unusual):
    members = [*STORIES[:1000], unusual, *STORIES[1000:]]
    expected = [(name, len(data), data[:12]) for name, data in dict(members).items()]
    assert list(members_of(tgz(*members)).map(row_of).cache("rows")) == expected


def test_an_archive_in_an_archive():
    inner = [(f"{n:03}.tar", tar_with(*STORIES[5 * n : 5 * n + 5])) for n in range(COUNT // 5)]
    assert list(members_of(tgz(*inner)).extract().map(row_of).cache("rows")) == ROWS


def with_wrong_checksum(data):
    return data[:-8] + bytes(4) + data[-4:]


@pytest.mark.parametrize(
    "spoiled",
    [
        lambda: with_wrong_checksum(archive("tgz")),
        lambda: archive("tgz")[:-2000],
        lambda: tgz(*STORIES, (STORIES[0][0], b"other content")),
    ],
    ids=["checksum", "cut short", "two members of one name"],
)
def test_a_fault_at_the_end_of_the_archive_stores_nothing(spoiled, store):
    with pytest.raises(CachepipeError, match=r"news\.tgz"):
        len(members_of(spoiled()).map(row_of).cache("rows"))
    assert entries(store.root, "datasets") == entries(store.root, "extractions") == []


def test_an_archive_that_may_be_left_out_gives_no_member_unless_it_is_sound():
    files = [
        write("bad.tgz", with_wrong_checksum(archive("tgz"))),
        write("good.tgz", tgz(STORIES[7])),
    ]
    rows = Pipe(files).download().extract().map(row_of).cache("rows", max_errors=1)
    assert (list(rows), len(rows.errors)) == ([ROWS[7]], 1)


def failing(member):
    signal("parsed")
    if member.name == STORIES[150][0]:
        raise ValueError("no headline")
    return member.name


def test_a_functions_error_names_the_member_and_leaves_the_extraction(store):
    with pytest.raises(ValueError, match="no headline") as caught:
        len(members_of(archive("tgz"), filepath_fn=last_waits).map(failing).cache("rows"))
    assert STORIES[150][0] in "".join(caught.value.__notes__)
    assert len(entries(store.root, "extractions")) == 1


def test_damage_is_reported_before_an_error_that_it_may_have_caused():
    members = members_of(with_wrong_checksum(archive("tgz")), filepath_fn=last_waits)
    with pytest.raises(CachepipeError, match=r"news\.tgz"):
        len(members.map(failing).cache("rows"))


def interrupted(member):
    raise KeyboardInterrupt


def test_an_interrupt_does_not_wait_for_the_extraction(store):
    members = members_of(archive("tgz"), filepath_fn=last_waits)
    with pytest.raises(KeyboardInterrupt):
        len(members.map(interrupted).cache("rows"))
    assert entries(store.root, "extractions") == []
    PARSED.set()
