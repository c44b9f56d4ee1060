"""Fixtures for tests that work in an empty folder, and count calls."""

import os

import pytest


class Calls:
    """Counts calls through a file, so that those in workers are counted too."""

    def __init__(self, path):
        self.path = str(path)

    def __call__(self, label):
        with open(self.path, "a") as calls:
            calls.write(f"{label}\n")

    def taken(self):
        """Return the labels noted since the last time."""
        with open(self.path, "a+") as calls:
            calls.seek(0)
            labels = calls.read().split()
            calls.truncate(0)
        return sorted(labels)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    # On a busy machine a quick function may seem slow enough for reuse, which would spare calls.
    monkeypatch.setenv(threshold := "CACHEPIPE_REUSE_MICROSECONDS", os.getenv(threshold, "9999999"))
    return Calls(tmp_path / "calls")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
