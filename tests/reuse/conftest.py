import pytest

from tests.support.calls import calls, folder
from tests.support.workers import eager_workers

__all__ = ["calls", "eager_workers", "folder"]


@pytest.fixture(autouse=True)
def records_everything(root, monkeypatch):
    """By default, the functions of these tests would be too cheap to record."""
    monkeypatch.setenv("CACHEPIPE_REUSE_MICROSECONDS", "1")
