"""Where the rows may not be what the program means, cachepipe says so and names the variable."""

from pathlib import Path

import pytest

from cachepipe import CachepipeError, CachepipeWarning, Manifest, Pipe
from tests.support.files import tar_of

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


def test_the_category_is_a_user_warning():
    assert issubclass(CachepipeWarning, UserWarning)


@pytest.mark.parametrize("use", [list, lambda pipe: list(pipe.cache("x"))])
def test_an_empty_manifest_is_refused(use, tmp_path):
    Path(tmp_path, "a.tgz").write_bytes(tar_of({"a": b""}))
    Path(tmp_path, "train.txt").write_text("\n \n")
    members = Pipe([tmp_path / "a.tgz"]).download().extract()
    with pytest.raises(CachepipeError, match=r"train\.txt lists no file"):
        use(members.filter_by_manifest(Manifest(tmp_path / "train.txt")))
