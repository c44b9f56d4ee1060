"""Which datasets a command line names: NAME[:SPLITS], -c, --sample and --arg."""

import ast
import functools
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from cachepipe.cli.options import Body, given_root
from cachepipe.config import lookup
from cachepipe.config.choice import COMMON_ARGUMENTS, Choice
from cachepipe.config.mistakes import WrongCall
from cachepipe.errors import did_you_mean
from cachepipe.pipe import Dataset
from cachepipe.pipe.recipe import Recipe

if TYPE_CHECKING:
    from cachepipe.config.entries import ConfigEntry


class Selection(NamedTuple):
    names: Sequence[str]
    configs: Sequence[str]
    sample: bool
    args: Sequence[str]

    @property
    def is_default(self) -> bool:
        """Whether nothing at all was said of datasets, which to some commands means the cache."""
        return not any(self)

    def choices(self) -> list[Choice]:
        """Return the datasets named, or with no names all those in the configs."""
        if not (self.names or self.configs):
            raise click.UsageError("Name a dataset, or give a config with -c.")
        entries = lookup.read_configs(self.configs)
        named = [choice for word in self.names for choice in _named(word, entries)]
        return _with_args(named or [entry.choice(lookup.find) for entry in entries], self.args)

    def datasets(self) -> list[Dataset]:
        """Return each split, and refuse any that the cache would not hold."""
        found = []
        for choice in self.choices():
            for dataset in choice.open(given_root(), self.sample).datasets:
                if dataset._recipe is None:
                    raise WrongCall(
                        f"{choice.name} gives a dataset that is not cached. "
                        "End it with .cache(name)."
                    )
                found.append(dataset)
        return found

    def recipes(self) -> list[Recipe]:
        return [dataset._recipe for dataset in self.datasets() if dataset._recipe]


config_option = click.option(
    "-c", "--config", "configs", metavar="FILE", multiple=True, help="A TOML file of datasets."
)


def names_datasets(body: Body) -> Body:
    """Give a command the ways to name datasets, gathered in its argument `selection`."""

    @click.argument("names", metavar="[NAME[:SPLITS]]...", nargs=-1)
    @config_option
    @click.option("--sample", is_flag=True, help="Use each dataset's small offline sample.")
    @click.option(
        "--arg", "args", metavar="KEY=VALUE", multiple=True, help="A dataset's own argument."
    )
    @functools.wraps(body)
    def run(**options: Any) -> Any:
        selection = Selection(*map(options.pop, Selection._fields))
        return body(selection=selection, **options)

    return run


def _named(word: str, entries: Sequence["ConfigEntry"]) -> list[Choice]:
    parts = word.split(":")
    length = 2 if len(parts) > 1 and not lookup.is_name(parts[0], entries) else 1
    name, rest = ":".join(parts[:length]), parts[length:]
    if len(rest) > 1 or "" in parts:
        raise WrongCall(f"Cannot read {word!r}. Write NAME[:SPLITS] or module:function[:SPLITS].")
    choices = lookup.find(name, entries, Path.cwd())
    if not rest:
        return choices
    splits = dict.fromkeys(split.strip() for split in rest[0].split(","))
    return [choice.with_splits(splits) for choice in choices]


def _with_args(choices: list[Choice], args: Sequence[str]) -> list[Choice]:
    """Give each argument to the datasets that take it."""
    for arg in args:
        key, equals, text = arg.partition("=")
        if not equals:
            raise WrongCall(f"--arg takes KEY=VALUE, not {arg!r}.")
        if key in COMMON_ARGUMENTS:
            raise WrongCall(
                f"--arg cannot set {key!r}. Use NAME:SPLITS, --root, --sample, or `sources` in a "
                "config."
            )
        if not any(choice.takes(key) for choice in choices):
            known = [name for choice in choices for name in choice.own_parameters]
            hint = did_you_mean(key, known) if known else "They have none of their own."
            raise WrongCall(f"None of these datasets has the argument {key!r}. {hint}")
        choices = [
            choice.with_args({key: _value(choice, key, text)}) if choice.takes(key) else choice
            for choice in choices
        ]
    return choices


def _value(choice: Choice, key: str, text: str) -> Any:
    """Read a value as its argument's default suggests: text stays text, whatever it looks like."""
    parameter = choice.parameters.get(key)
    default = parameter and parameter.default
    if isinstance(default, str) or (parameter and parameter.annotation in (str, "str")):
        return text
    if isinstance(default, tuple | list) and not text.startswith(("[", "(")):
        parts = [part.strip() for part in text.split(",")]
        is_text = all(isinstance(item, str) for item in default)
        return type(default)(parts if is_text else map(_literal, parts))
    value = _literal(text)
    if isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    if isinstance(default, int | float) and isinstance(value, str):  # "no" would count as true
        expected = "true or false" if isinstance(default, bool) else "a number"
        raise WrongCall(f"{choice.name}'s argument {key!r} is {expected}, not {text!r}.")
    return value


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
