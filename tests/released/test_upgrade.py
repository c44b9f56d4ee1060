"""What release 0.2.0 may have got wrong is built again, and is never served in silence."""

import pickle
import shutil
import sys
import warnings

import pytest

from cachepipe import CachepipeWarning, Dataset, warm
from tests.released import release_0_2 as release
from tests.released.release_0_2 import FROM_PARQUET, ONLY_AT_REMOTE, RECORDED, recorded, stored
from tests.released.workplace import ROOT, read_json

NAMES = sorted(read_json(RECORDED / "datasets.json").keys() - {ONLY_AT_REMOTE})
PLAIN_TEXT = {"lines", "csv", "globbed"}


@pytest.fixture
def programs(tmp_path, monkeypatch):
    with release.workplace(tmp_path, remote=False):
        monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
        yield release.datasets()


def test_only_plain_text_is_still_a_hit(programs):
    is_same_python = sys.version_info[:2] == (3, 11)  # as made the recorded cache
    reason = "cachepipe 0.2.0 made that build" if is_same_python else "Python was 3.11"
    assert reason in programs["structs"].explain()
    warm(*(programs[name] for name in NAMES))
    records = [read_json(path) for path in ROOT.glob("v1/datasets/*/record.json")]
    rebuilt = {each["name"] for each in records if each["key"] != recorded(each["name"])["key"]}
    assert rebuilt == set(NAMES) - PLAIN_TEXT


def test_a_rebuild_mends_the_rows_and_takes_the_name(programs):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warm(*(programs[name] for name in NAMES))
        for name in NAMES:
            assert repr(list(Dataset.from_cache(name))) == repr(list(programs[name]))
    assert list(programs["structs"]) == list(stored("json-column")) != list(stored("structs"))


@pytest.mark.parametrize("place", ["cache", "remote"])
@pytest.mark.parametrize("name", NAMES)
def test_what_came_from_parquet_opens_with_a_warning(tmp_path, name, place):
    with (
        release.workplace(tmp_path, cache=place == "cache", remote=place == "remote"),
        warnings.catch_warnings(record=True) as warned,
    ):
        warnings.simplefilter("always")
        assert len(stored(name))
    said = [str(each.message) for each in warned]
    assert any("may be wrong" in each and "Parquet" in each for each in said) == (
        name in FROM_PARQUET
    )


def test_a_build_whose_parent_is_gone_opens_with_a_warning(programs):
    shutil.rmtree(ROOT / "v1" / "datasets" / recorded("parquet")["key"])
    with pytest.warns(CachepipeWarning, match="may be wrong"):
        assert len(stored("from-parquet"))


def test_a_pickle_of_such_a_build_warns_too(programs):
    with pytest.warns(CachepipeWarning):
        pickled = pickle.dumps(stored("parquet"))
    with pytest.warns(CachepipeWarning, match="may be wrong"):
        assert len(pickle.loads(pickled))
