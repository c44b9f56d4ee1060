"""Making local files, and seeing which of them a ledger hashes."""

import os
from pathlib import Path

import pytest

from cachepipe.sources.local import ledger


def write(folder, files):
    """`files` maps paths within `folder` to bytes."""
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that this process hashes."""
    names, real = [], ledger._hash

    def noting(store, path, stamp):
        names.append(os.path.basename(path))
        return real(store, path, stamp)

    monkeypatch.setattr(ledger, "_hash", noting)
    return names
