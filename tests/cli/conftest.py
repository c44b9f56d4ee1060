import json
import sys
import textwrap
from typing import NamedTuple

import pytest

from cachepipe.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    def by_name(self, field):
        return {each["name"]: each[field] for each in self.json["datasets"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Work in an empty folder, and forget the modules that were imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cli(capsys):
    def run(*args, status=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, args)), prog_name="cachepipe")
        result = Result(exit.value.code, *capsys.readouterr())
        assert status in (None, result.status), result
        return result

    return run


@pytest.fixture
def write(folder):
    def write(name, text):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), "utf-8")
        return path

    return write


@pytest.fixture
def notes(server, write):
    """A config of one unpinned dataset of two lines, on the server."""
    url = server.add("notes.txt", b"one\ntwo\n")
    return write(
        "notes.toml",
        f"""
        [[datasets]]
        name = "notes"
        format = "lines"
        sources = {{ "notes.txt" = "{url}" }}
        """,
    )
