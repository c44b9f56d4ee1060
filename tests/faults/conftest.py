import pytest

from cachepipe.sources.net import transfer
from cachepipe.store import Store
from tests.faults import news


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def url(server):
    return news.serve(server)


@pytest.fixture
def store(root):
    return Store(root)
