"""What an earlier release extracted stays a hit, until it is renewed as the manual says."""

import shutil
import tarfile

import pytest

from cachepipe import Manifest, Pipe
from cachepipe.formats.archives.tar_headers import HeaderParser
from cachepipe.store import Store
from cachepipe.store.upkeep import maintenance
from tests.support.archives import tar_with
from tests.support.files import entries

TAR = tar_with(("d/", tarfile.REGTYPE, ""), ("d/a", b"1"), ("d/b", b"2"))


@pytest.fixture
def as_released(monkeypatch):
    """Run a function while an old-style folder is taken for a file, as 0.1.0 took it."""

    def run(function):
        with monkeypatch.context() as patch:
            patch.setattr(HeaderParser, "_tell_folder_from_file", lambda *_: None)
            return function()

    return run


def test_a_dataset_is_renewed_by_prune_or_by_a_new_key(server, root, as_released):
    def names(*filepath_fn):
        pipe = Pipe([server.pinned("a.tar", TAR)]).download().extract(*filepath_fn)
        return list(pipe.map(lambda member: member.name).cache("names"))

    assert as_released(names) == names() == ["d", "d/a", "d/b"]
    assert names(str) == ["d/a", "d/b"]
    maintenance.prune(Store(root), ["names"])
    assert names() == ["d/a", "d/b"]


def test_a_selection_from_the_old_extraction_is_not_used(server, root, as_released):
    def chosen():
        pipe = Pipe([server.pinned("a.tar", TAR)]).download().extract()
        listed = Manifest(server.pinned("list", b"d/a\n"))
        return [member.name for member in pipe.filter_by_manifest(listed)]

    assert as_released(chosen) == ["d/a"]
    shutil.rmtree(*entries(root, "extractions"))
    assert chosen() == ["d/a"]
