"""Members that lie deeper than Python's recursive functions can follow."""

import pytest
from click.testing import CliRunner

from cachepipe import CachepipeError, Pipe
from cachepipe.cli import main
from tests.support.files import entries, tar_of, zip_of


@pytest.fixture(params=[tar_of, zip_of])
def holding(request, tmp_path):
    def holding(name):
        (tmp_path / "archive").write_bytes(request.param({name: b"text"}))
        return Pipe([tmp_path / "archive"]).download()

    return holding


@pytest.mark.parametrize(("layout", "depth"), [("packed", 1500), ("stream", 1500), ("files", 500)])
def test_a_deep_member_is_read_verified_and_pruned(holding, layout, depth, root):
    lines = holding("d/" * depth + "f").extract(layout=layout).read_lines()
    assert list(lines.cache("deep")) == ["text"]
    for command in ["verify"], ["prune", "deep"]:
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert not entries(root, "extractions") and not list(root.glob("*/tmp/*"))


@pytest.mark.parametrize(
    "name", ["d/" * 1500 + "f", ("d" * 200 + "/") * 30 + "f"], ids=["deep", "long"]
)
def test_a_path_that_no_file_can_have_is_refused_with_advice_that_works(holding, name):
    with pytest.raises(CachepipeError, match="Shorten it with filepath_fn") as caught:
        list(holding(name).extract(layout="files"))
    assert len(str(caught.value)) < 400
    (member,) = holding(name).extract(lambda name: name[-1], layout="files")
    assert member.path.read_bytes() == b"text"
