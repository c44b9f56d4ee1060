"""What the user docs promise, as lines of text that a release can record.

`python -m tests.support.promises > tests/public_api.txt` records them. Run it at each release.
"""

import importlib
import re
from pathlib import Path

import click
import pytest

import cachepipe
from cachepipe.cli import main
from cachepipe.config import schema

DOCS = Path(cachepipe.__file__).parent.parent / "docs"
API_PAGES = {
    re.match(r"# `(.*)`", text)[1]: text
    for text in (page.read_text("utf-8") for page in sorted((DOCS / "api").glob("*.md")))
}


def imported(module):
    if "torch" in module or "compat" in module:
        pytest.importorskip("torch")
    if module == "cachepipe.torch":
        pytest.importorskip("torchdata")
    return importlib.import_module(module)


def is_ours(thing):
    return thing.__module__.startswith("cachepipe")


def names(module):
    """Return each name on a module's API page, with its parameters if the page shows them."""
    sections = re.findall(r"^###? ([\w.]+)\n(?:\n`\w+(\(.*\))`$)?", API_PAGES[module], re.MULTILINE)
    # compat also offers torch's own classes, which have no section.
    shown = dict.fromkeys(imported(module).__all__, "") | dict(sections)
    return [name + parameters for name, parameters in sorted(shown.items())]


def datapipe_methods():
    functions = imported("cachepipe.compat.datapipes").IterDataPipe.functions
    return sorted(name for name, made in functions.items() if is_ours(made.args[0]))


def flags():
    """Return lines such as "warm --check"."""
    context = click.Context(main)
    commands = [main, *(main.get_command(context, name) for name in main.list_commands(context))]
    return [
        f"{command.name} {flag if isinstance(parameter, click.Option) else flag.upper()}"
        for command in commands
        for parameter in command.params
        for flag in parameter.opts
    ]


def config_keys():
    """Return lines such as "source url"."""
    tables = {
        "named": schema.NamedEntry,
        "described": schema.DeclaredEntry,
        "source": schema.SourceTable,
        "split": schema.SplitTable,
        "manifest": schema.ManifestTable,
    }
    return [f"{label} {key}" for label, table in tables.items() for key in table.known_keys()]


def config_values():
    """Return the formats and the column types, each of which opens a row of a table."""
    cells = re.findall(r'^\| (`"[^|]*)\|', (DOCS / "config.md").read_text("utf-8"), re.M)
    return re.findall(r'`"(\w+)"`', "".join(cells))


def variables():
    return re.findall(r"^\| `(CACHEPIPE_\w+)`", (DOCS / "variables.md").read_text("utf-8"), re.M)


LISTS = (datapipe_methods, flags, config_keys, config_values, variables)

if __name__ == "__main__":
    for module in API_PAGES:
        print(*(f"{module}: {line}" for line in names(module)), sep="\n")
    for listed in LISTS:
        print(*(f"{listed.__name__}: {line}" for line in listed()), sep="\n")
