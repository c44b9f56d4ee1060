"""A dataset's function, with the splits and arguments that were chosen for it."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cachepipe.config.mistakes import ConfigError, WrongCall
from cachepipe.errors import did_you_mean
from cachepipe.frozen import frozen_value
from cachepipe.pipe import Dataset, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.plan.tolerance import checked_limit
from cachepipe.sources import Source
from cachepipe.store import Store

if TYPE_CHECKING:
    from cachepipe.datasets.facts import Facts, File

# A function is given these if it takes them. They are not among its own arguments.
COMMON_ARGUMENTS = ("root", "split", "sample", "sources")


class Splits(NamedTuple):
    names: tuple[str, ...]
    datasets: tuple[Dataset, ...]
    is_single: bool  # whether the function, asked for no split, gives one dataset and no tuple

    def sources(self) -> list[Source]:
        all_cached = filter(None, map(cached_of, self.datasets))
        return [source for cached in all_cached for source in cached.sources()]


@frozen_value
class Choice:
    name: str
    function: Callable[..., Any]
    splits: tuple[str, ...] | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    written_at: str | None = None  # its file and entry, while it is just as a config has it
    takes_all_splits: bool = False  # whether `function` gets them at once, and gives a mapping
    max_errors: int | float | None = None  # for all its datasets, unless `function` takes that

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def own_parameters(self) -> dict[str, inspect.Parameter]:
        return {
            name: parameter
            for name, parameter in self.parameters.items()
            if name not in COMMON_ARGUMENTS
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }

    @property
    def facts(self) -> "Facts | None":
        """What the catalog knows of it, if it is built in."""
        is_built_in = getattr(self.function, "__module__", None) == "cachepipe.datasets"
        return self.function.facts if is_built_in else None  # type: ignore[attr-defined]

    @property
    def catalog_files(self) -> tuple["File", ...]:
        return self.facts.files if self.facts else ()

    @property
    def sizes_by_digest(self) -> dict[str | None, int | None]:
        packings = (each for file in self.catalog_files for each in file.packings)
        return {each.digest: each.size for each in packings if each.digest}

    def takes(self, argument: str) -> bool:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())
        return argument in self.parameters or (takes_any and argument not in COMMON_ARGUMENTS)

    def with_splits(self, splits: Iterable[str]) -> "Choice":
        return replace(self, splits=tuple(splits), written_at=None)

    def with_args(self, args: Mapping[str, Any]) -> "Choice":
        if "max_errors" in args and "max_errors" not in self.parameters:
            others = {name: value for name, value in args.items() if name != "max_errors"}
            return self.tolerating(args["max_errors"]).with_args(others)
        for name in args:
            if not self.takes(name):
                own = self.own_parameters
                hint = did_you_mean(name, own) if own else "It has none of its own."
                raise WrongCall(f"{self.name} has no argument {name!r}. {hint}")
        return replace(self, args={**self.args, **args}, written_at=None) if args else self

    def tolerating(self, max_errors: int | float) -> "Choice":
        try:
            return replace(self, max_errors=checked_limit(max_errors))
        except (TypeError, ValueError) as error:
            raise WrongCall(str(error)) from None

    def checked(self) -> "Choice":
        """Refuse now what can be told to be wrong without running any of the user's code."""
        split = self.parameters.get("split")
        if self.facts:
            self.open()
        elif split and isinstance(split.default, tuple | list):
            self._chosen_among(tuple(split.default))
        return self

    def open(self, root: str | os.PathLike[str] | None = None, sample: bool = False) -> Splits:
        """Call the function. The datasets that it gives are not built yet."""
        try:
            splits = self._open(self._arguments(root, sample))
            if self.max_errors is not None:
                self._set_limit(splits, self.max_errors)
            return splits
        except (ValueError, TypeError) as error:
            if not (self.facts or isinstance(error, WrongCall)):
                raise  # a fault in the user's own function keeps its traceback
            if self.written_at:
                raise ConfigError(f"{self.written_at}: {error}") from None
            kind = type(error) if isinstance(error, WrongCall) else WrongCall
            raise kind(str(error)) from None

    def _set_limit(self, splits: Splits, max_errors: int | float) -> None:
        for cached in map(cached_of, splits.datasets):
            if cached is None:
                raise WrongCall(
                    f"{self.name} gives a view, to which max_errors cannot apply. Pass it to the "
                    ".cache in that function."
                )
            cached.tolerate(max_errors)

    def _arguments(self, root: str | os.PathLike[str] | None, sample: bool) -> dict[str, Any]:
        arguments = dict(self.args)
        if sample:
            if not self.takes("sample"):
                raise WrongCall(
                    f"{self.name} has no sample. Give its function a `sample` argument, or in a "
                    "TOML definition give each source a `sample` file."
                )
            arguments["sample"] = True
        if root is not None:
            if self.takes("root"):
                arguments["root"] = root
            elif Store(root).root != Store().root:
                raise WrongCall(f"{self.name} takes no `root`. Add one, or set CACHEPIPE_ROOT.")
        defaults = {"root": Store().root, "sample": False, "sources": {}}
        for name, parameter in self.parameters.items():
            if parameter.default is parameter.empty and name not in arguments:
                if name in defaults:
                    arguments[name] = defaults[name]
                elif name in self.own_parameters:
                    raise WrongCall(f"{self.name} needs the argument {name!r}.")
        return arguments

    def _open(self, arguments: dict[str, Any]) -> Splits:
        parameter = self.parameters.get("split")
        if self.takes_all_splits:
            by_split = self.function(split=self.splits, **arguments)
            names = tuple(by_split) if self.splits is None else self.splits
            return Splits(names, tuple(by_split[name] for name in names), False)
        if parameter is None or (parameter.default is None and self.splits is None):
            result = self.function(**arguments)
            by_split = self._by_split(result)
            names = self._chosen_among(tuple(by_split))
            return Splits(names, tuple(by_split[n] for n in names), isinstance(result, Dataset))
        default = parameter.default
        if isinstance(default, tuple | list):
            names = self._chosen_among(tuple(default))
        elif self.splits is not None or isinstance(default, str):
            names = (default,) if self.splits is None else self.splits
        else:
            raise WrongCall(
                f"Say which splits of {self.name} you want, as in {self.name}:train, or list them "
                'all as the default of its argument: split=("train", "test").'
            )
        datasets = tuple(self._as_dataset(self.function(split=name, **arguments)) for name in names)
        return Splits(names, datasets, isinstance(default, str) and len(names) == 1)

    def _chosen_among(self, known: tuple[str, ...]) -> tuple[str, ...]:
        for name in self.splits or ():
            if name not in known:
                hint = did_you_mean(str(name), known)
                raise WrongCall(f"{self.name} has no split {name!r}. {hint}")
        return known if self.splits is None else self.splits

    def _by_split(self, result: object) -> dict[str, Dataset]:
        """Name what a function that was asked for no split gave."""
        if isinstance(result, Mapping) and result:
            return {str(name): self._as_dataset(dataset) for name, dataset in result.items()}
        if self.facts:
            return {self.facts.splits[0]: self._as_dataset(result)}
        listed = result if isinstance(result, tuple | list) and result else [result]
        datasets = list(map(self._as_dataset, listed))
        paths = [cached.name if cached else "" for cached in map(cached_of, datasets)]
        endings = [path.rpartition("/")[2] if "/" in path else "train" for path in paths]
        for names in (endings, paths):
            if len(set(names)) == len(datasets):
                return dict(zip(names, datasets, strict=True))
        return {str(position): dataset for position, dataset in enumerate(datasets)}

    def _as_dataset(self, result: object) -> Dataset:
        if isinstance(result, Dataset):
            return result
        advice = "End the pipe with .cache(name)." if isinstance(result, Pipe) else ""
        raise WrongCall(
            f"{self.name} gave a {type(result).__name__}, not a Dataset. {advice}".rstrip()
        )
