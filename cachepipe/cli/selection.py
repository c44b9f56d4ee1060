"""Which datasets a command line names: NAME[:SPLITS], NAME@KEY, places, and their options.

Arrow is imported only once a dataset is named, as `prune` may name none.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from cachepipe.cli.options import Body, given_root
from cachepipe.config.mistakes import WrongCall
from cachepipe.errors import CachepipeError, ProgramStopped
from cachepipe.store import Store
from cachepipe.store.upkeep.inventory import dataset_records, name_and_digits, named

if TYPE_CHECKING:
    from cachepipe.config.choice import Choice
    from cachepipe.config.entries import ConfigEntry
    from cachepipe.pipe import Dataset
    from cachepipe.pipe.cached_dataset import CachedDataset
    from cachepipe.plan.policy import Allowance
    from cachepipe.remote import Remote


class Stopped(NamedTuple):
    """A name whose code reads something cold, so the datasets that it gives are not known."""

    name: str
    at: ProgramStopped

    @property
    def reason(self) -> str:
        return f"Its code reads {self.at}."


class Selection(NamedTuple):
    names: Sequence[str]
    configs: Sequence[str]
    sample: bool
    args: Sequence[str]
    splits: Sequence[str] = ()

    @property
    def is_default(self) -> bool:
        """Whether nothing at all was said of datasets, which to some commands means the cache."""
        return not any(self)

    def choices(self) -> list[Choice]:
        """Return the datasets named, or with no names all those in the configs."""
        from cachepipe.cli.arguments import with_args
        from cachepipe.config import lookup

        if not (self.names or self.configs):
            raise click.UsageError("Name a dataset, or give a config with -c.")
        entries = lookup.read_configs(self.configs)
        given = [choice for word in self.names for choice in _named(word, entries)]
        choices = given or [lookup.choice_of(entry) for entry in entries]
        if self.splits:
            if any(choice.splits and not choice.written_at for choice in given):
                raise click.UsageError("Give splits either as NAME:SPLITS or with --split.")
            choices = [choice.with_splits(_split_names(*self.splits)) for choice in choices]
        return with_args(choices, self.args)

    def datasets(self) -> list[Dataset | Stopped]:
        """Return each split, and refuse any that the cache would not hold.

        A name is `Stopped` only after `build_nothing`.
        """
        from cachepipe.pipe.dataset import cached_of

        found: list[Dataset | Stopped] = []
        for choice in self.choices():
            try:
                splits = choice.open(given_root(), self.sample)
            except ProgramStopped as stop:
                found.append(Stopped(choice.name, stop))
                continue
            for dataset in splits.datasets:
                if cached_of(dataset) is None:
                    raise WrongCall(
                        f"{choice.name} gives a dataset that is not cached. "
                        "End it with .cache(name)."
                    )
                found.append(dataset)
        return found

    def cached_datasets(self, allowed: Allowance = "look") -> list[CachedDataset | Stopped]:
        """Run the datasets' code, but let it build nothing."""
        from cachepipe.pipe.dataset import cached_of

        build_nothing(allowed)
        found = self.datasets()
        return list(filter(None, (d if isinstance(d, Stopped) else cached_of(d) for d in found)))


def build_nothing(allowed: Allowance) -> None:
    """Keep the datasets' code from building anything, until the command ends."""
    from cachepipe.pipe.use import commanding
    from cachepipe.plan.policy import Policy

    click.get_current_context().with_resource(commanding(Policy(allowed)))


config_option = click.option(
    "-c", "--config", "configs", metavar="FILE", multiple=True, help="A TOML file of datasets."
)


def names_datasets(body: Body) -> Body:
    """Give a command the ways to name datasets, gathered in its argument `selection`."""

    @click.argument("names", metavar="[NAME[:SPLITS]|NAME@KEY|PLACE]...", nargs=-1)
    @config_option
    @click.option(
        "--split", "splits", metavar="SPLITS", multiple=True, help="Only these, as in train,test."
    )
    @click.option("--sample", is_flag=True, help="Use each dataset's small offline sample.")
    @click.option(
        "--arg", "args", metavar="KEY=VALUE", multiple=True, help="A dataset's own argument."
    )
    @functools.wraps(body)
    def run(**options: Any) -> Any:
        selection = Selection(*map(options.pop, Selection._fields))
        return body(selection=selection, **options)

    return run


def build_named(
    word: str, entries: Sequence[ConfigEntry] = (), remote: Remote | None = None
) -> tuple[str, str] | None:
    """Return the name and the whole key that NAME@KEY means, or None for any other word."""
    from cachepipe.config import lookup

    if not name_and_digits(word)[1] or lookup.is_place(word) or lookup.is_name(word, entries):
        return None
    from cachepipe.pipe.stored import as_build, key_of_build
    from cachepipe.remote import team_cache

    store, remote = Store(), remote or team_cache()
    name, digits = as_build(word, store, remote)
    if digits is None:
        return None
    if here := named(dataset_records(store), word):
        return here[0].name, here[0].id.key
    try:
        return name, key_of_build(name, digits, store, remote)
    except CachepipeError:
        if ":" not in name:
            raise
    name = name.replace(":", "/")  # NAME:SPLIT@KEY
    return name, key_of_build(name, digits, store, remote)


def _named(word: str, entries: Sequence[ConfigEntry]) -> list[Choice]:
    from cachepipe.config import lookup
    from cachepipe.config.choice import Choice
    from cachepipe.pipe import Dataset

    if build := build_named(word, entries):
        name, key = build
        return [Choice(word, lambda: Dataset.from_cache(name, key=key))]
    if lookup.is_place(word):
        return lookup.find(word, entries)
    parts = word.split(":")
    is_module = len(parts) > 1 and not lookup.is_name(parts[0], entries)
    length = 2 if is_module else 1
    name, rest = ":".join(parts[:length]), parts[length:]
    if len(rest) > 1 or "" in parts:
        raise WrongCall(f"Cannot read {word!r}. Write NAME[:SPLITS] or module:function[:SPLITS].")
    choices = lookup.find(name, entries, Path.cwd())
    if not rest:
        return choices
    return [choice.with_splits(_split_names(rest[0])) for choice in choices]


def _split_names(*lists: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for names in lists for name in names.split(",")))
