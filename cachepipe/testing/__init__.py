"""A pytest plugin. Installing cachepipe registers it, and it does nothing until a test asks."""

from contextlib import suppress
from pathlib import Path

import pytest

__all__ = ["cachepipe_root"]


def pytest_configure(config: pytest.Config) -> None:
    # pytest rewrites the asserts in all of a plugin's package, and has no public way to opt out.
    # Builds import modules from several threads, and early Python 3.11 cannot parse in two at once.
    with suppress(AttributeError):
        hook = config.pluginmanager.rewrite_hook
        hook._must_rewrite.discard("cachepipe")  # type: ignore[attr-defined]
        hook._marked_for_rewrite_cache.clear()  # type: ignore[attr-defined]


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
