"""Functions that fail for a while, as a service does, with no change to any key."""

import os
from pathlib import Path

import pytest

import cachepipe
from cachepipe.cli import main


class Outage:
    """The items that fail now. It looks at them in a way that no build watches."""

    def __init__(self, folder):
        self.link = str(Path(folder, "outage"))
        self.set()

    def __cachepipe_key__(self):
        return "outage"

    def set(self, *items):
        Path(self.link).unlink(missing_ok=True)
        os.symlink(",".join(["none", *map(str, items)]), self.link)

    def check(self, item):
        if str(item) in os.readlink(self.link).split(","):
            raise ConnectionError(f"no answer for {item}")
        return item


def command(*arguments):
    """Return the exit status."""
    with pytest.raises(SystemExit) as end:
        main(list(arguments))
    return end.value.code


def wheres(dataset):
    return [error["where"] for error in dataset.errors]


def key_of(dataset):
    return dataset.info["key"]


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def lines_of(*names):
    return cachepipe.Pipe(names).download().read_lines()
