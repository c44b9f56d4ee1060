"""Making local files, and seeing which of them a ledger hashes."""

import os
from pathlib import Path

import pytest

from cachepipe.sources.local.files import FolderLedger


def write(folder, files):
    """`files` maps paths within `folder` to bytes."""
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that this process hashes."""
    names, real = [], FolderLedger.hash

    def noting(ledger, path, stamp):
        names.append(os.path.basename(path))
        return real(ledger, path, stamp)

    monkeypatch.setattr(FolderLedger, "hash", noting)
    return names
