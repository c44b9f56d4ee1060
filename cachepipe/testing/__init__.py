"""A pytest plugin. Installing cachepipe registers it, and it does nothing until a test asks."""

from pathlib import Path

import pytest

__all__ = ["cachepipe_root"]


@pytest.fixture
def cachepipe_root(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Path:
    """An empty, offline cachepipe cache, the default for this test and the processes it starts."""
    root = tmp_path_factory.mktemp("cachepipe")
    monkeypatch.setenv("CACHEPIPE_ROOT", str(root))
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    # As folders, these would still serve data that another machine's run of the test lacks.
    monkeypatch.delenv("CACHEPIPE_MIRROR", raising=False)
    monkeypatch.delenv("CACHEPIPE_REMOTE", raising=False)
    return root
