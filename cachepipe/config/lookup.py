"""From a name to a dataset's function."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachepipe.config.choice import Choice
from cachepipe.config.mistakes import WrongCall
from cachepipe.datasets.catalog import CATALOG
from cachepipe.errors import CachepipeError, ProgramStopped, did_you_mean
from cachepipe.patterns import regex
from cachepipe.pipe import Dataset
from cachepipe.sources import urls

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from cachepipe.config.entries import ConfigEntry

ENTRY_POINT_GROUP = "cachepipe.datasets"

_PATH_START = regex(r"\.{0,2}/|~|\.{1,2}$")
_FUNCTION_IN_FILE = regex(r"[^:]*\.py:[^/]*")


def read_configs(paths: Sequence[str | os.PathLike[str]]) -> list["ConfigEntry"]:
    if not paths:
        return []
    from cachepipe.config.entries import read_entries  # which loads pydantic

    return [entry for path in paths for entry in read_entries(path)]


def registered() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def is_place(name: str | os.PathLike[str]) -> bool:
    """Whether `name` is a file, a folder or a pattern, as opposed to a dataset's name."""
    if not isinstance(name, str):
        return isinstance(name, os.PathLike)
    if urls.is_local(name):
        return bool(_PATH_START.match(name)) and not _FUNCTION_IN_FILE.fullmatch(name)
    return "/" in name


def at_place(place: str | os.PathLike[str]) -> Choice:
    from cachepipe.config.places.dataset import function_of

    text = os.fspath(place)
    if text.endswith(".toml") and urls.is_local(text):
        raise WrongCall(f"{text} holds no rows. If it is a config, give it as one: -c {text}")
    return Choice(urls.redacted(text), function_of(text), takes_all_splits=True)


def at_files(files: Sequence[str | os.PathLike[str]]) -> Choice:
    from cachepipe.config.places.dataset import function_of

    if not files or not all(isinstance(file, str | os.PathLike) for file in files):
        raise WrongCall(
            "A list for `load` has one or more paths or URLs, and "
            f"{'no other items' if files else 'this one is empty'}. Check what made it."
        )
    texts = [os.fspath(file) for file in files]
    return Choice(urls.redacted(texts[0]), function_of(texts), takes_all_splits=True)


def find(
    name: str, entries: Sequence["ConfigEntry"] = (), folder: Path | None = None
) -> list[Choice]:
    """Return what `name` refers to: several, if a config lists it with different arguments.

    A module is looked for in `folder` first.
    """
    if listed := [entry for entry in entries if entry.name.casefold() == name.casefold()]:
        return [choice_of(entry) for entry in listed]
    if is_place(name):
        return [at_place(name)]
    if ":" in name:
        return [Choice(name, _imported(lambda: _from_module(name, folder)))]
    if known := _spelled(name, list(CATALOG)):
        return [Choice(known, CATALOG[known])]
    points = registered()
    if known := _spelled(name, list(points)):
        return [Choice(known, _imported(lambda: _as_function(known, points[known].load())))]
    hint = did_you_mean(name, [*CATALOG, *points, *(entry.name for entry in entries)])
    if name.endswith(".toml"):
        hint = f"If that is a config, give it as one: -c {name}"
    elif os.path.exists(name) or "*" in name:
        hint = f"To read the files at that path, write ./{name}"
    elif re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        hint += (
            f" A finished build is opened by Dataset.from_cache({name!r}), or in a command as "
            f"{name}@KEY. A dataset on the Hugging Face Hub is written hf://datasets/{name}"
        )
    raise WrongCall(f"There is no dataset {name!r}. {hint}")


def choice_of(entry: "ConfigEntry") -> Choice:
    if described := entry.described():
        return described
    names_a_place = is_place(entry.name)
    with entry.blaming("name", "A dataset that this file describes needs a `format`."):
        name = entry.located(entry.name) if names_a_place else entry.name
        [found] = find(name, (), entry.file.absolute().parent)
    return entry.applied_to(found, names_a_place)


def find_one(name: Any, config: str | os.PathLike[str] | None) -> Choice:
    if isinstance(name, list | tuple):
        return at_files(name)
    if isinstance(name, os.PathLike):
        return at_place(name)
    if not isinstance(name, str):
        raise TypeError(
            f"A dataset's name is a str, a path or a list of files, not a {type(name).__name__}."
        )
    found = find(name, read_configs([] if config is None else [config]))
    if len(found) > 1:
        raise WrongCall(
            f"{config} lists {name} {len(found)} times, so it is unclear which is meant. "
            "Load it from a file that lists it once, or with no config and its arguments."
        )
    return found[0]


def is_name(word: str, entries: Sequence["ConfigEntry"]) -> bool:
    """Whether `word` is a dataset's whole name, as opposed to a module's."""
    names = [*CATALOG, *(entry.name for entry in entries)]
    return bool(_spelled(word, names) or _spelled(word, list(registered())))


def _spelled(name: str, names: list[str]) -> str | None:
    return next((known for known in names if known.casefold() == name.casefold()), None)


def _imported(load: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """If a module cannot get a dataset that it reads on import, return a function that says so.

    A command can then report on that name, and go on to the others.
    """
    try:
        return load()
    except WrongCall:
        raise
    except (ProgramStopped, CachepipeError) as error:
        stop = error

    def stopped(root: object = None, sample: bool = False, sources: object = None, **_: Any) -> Any:
        raise stop

    return stopped


def _from_module(reference: str, folder: Path | None) -> Callable[..., Any]:
    module_name, _, attribute = reference.partition(":")
    file = None
    if module_name.endswith(".py"):
        file = ((folder or Path()) / os.path.expanduser(module_name)).absolute()
        if not file.is_file():
            raise WrongCall(f"There is no file {file}.")
        folder, module_name = file.parent, file.stem
    # It stays on the path, since the module's functions may import their neighbours later.
    if folder is not None and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        if not module_name or module_name.startswith("."):
            raise ModuleNotFoundError(name=module_name)
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module is there, and one that it imports is not
        hint = did_you_mean(module_name, [*CATALOG, *registered()])
        raise WrongCall(f"There is no dataset or module {module_name!r}. {hint}") from None
    if file and not (module.__file__ and file.samefile(module.__file__)):
        raise WrongCall(f"Another module is already called {module_name!r}. Rename {file}.")
    if not hasattr(module, attribute):
        hint = did_you_mean(attribute, [name for name in vars(module) if name[0] != "_"])
        raise WrongCall(f"The module {module_name} has no function {attribute!r}. {hint}")
    return _as_function(reference, getattr(module, attribute))


def _as_function(name: str, found: Any) -> Callable[..., Any]:
    if isinstance(found, Dataset):
        return lambda: found
    if not callable(found):
        raise WrongCall(f"{name} is a {type(found).__name__}, not a function that gives a Dataset.")
    return found  # type: ignore[no-any-return]
