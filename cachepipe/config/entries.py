"""Reading a TOML file's entries. A mistake is reported by file, key and nearest right spelling."""

import glob
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from cachepipe.config.choice import COMMON_ARGUMENTS, Choice
from cachepipe.config.fields import KeyMistake, explained, with_variables
from cachepipe.config.mistakes import ConfigError, WrongCall
from cachepipe.config.schema import DeclaredEntry, NamedEntry
from cachepipe.errors import did_you_mean
from cachepipe.sources import Listing, Source, urls

if TYPE_CHECKING:
    from cachepipe.config.declared import Files, Sources


class ConfigEntry(NamedTuple):
    file: Path
    position: int
    table: NamedEntry | DeclaredEntry

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def written_at(self) -> str:
        return _at(self.file, self.position)

    def sources(self) -> dict[str, Source]:
        """Return the sources that have a `url`, and so are one file or folder each."""
        return {
            name: Source(
                self.located(source.url),
                name=name,
                digest=source.digest,
                mirrors=list(map(self.located, source.mirrors)),
                headers=source.headers,
                storage_options=source.storage_options,
                key=source.key,
            )
            for name, source in self.table.sources.items()
            if source.url
        }

    def _globbed(self, pattern: str, storage_options: dict[str, Any] | None = None) -> Listing:
        located = self.located(pattern, glob.escape)
        return Source.glob(located, storage_options=storage_options)

    def _expanded(self, pattern: str, **options: Any) -> list[Source]:
        return Source.expand(self.located(pattern, _with_literal_braces), **options)

    def _declared_sources(self) -> tuple["Sources", "Sources"]:
        """Return the files of every source, and those of its sample."""
        sources: dict[str, Files] = {**self.sources()}
        samples: dict[str, Files] = {}
        for name, source in self.table.sources.items():
            options, sample = source.storage_options, source.sample
            if source.glob:
                sources[name] = self._globbed(source.glob, options)
            elif source.expand:
                sources[name] = self._expanded(
                    source.expand, headers=source.headers, storage_options=options
                )
            if sample and source.url:
                samples[name] = Source(self.located(sample), name=name)
            elif sample:
                samples[name] = (self._globbed if source.glob else self._expanded)(sample)
        return sources, samples

    def described(self) -> Choice | None:
        """Return the dataset that this entry describes, or None if it only names one."""
        if not isinstance(self.table, DeclaredEntry):
            return None
        from cachepipe.config.declared import function_of  # not needed by a built-in dataset

        function = function_of(self.table, *self._declared_sources())
        return self._with_limit(Choice(self.name, function, written_at=self.written_at))

    def _with_limit(self, choice: Choice) -> Choice:
        if self.table.max_errors is None:
            return choice
        with self.blaming("max_errors"):
            return choice.with_args({"max_errors": self.table.max_errors})

    def applied_to(self, found: Choice, is_place: bool) -> Choice:
        """Give this entry's splits, arguments and sources to the dataset that it names."""
        table = self.table
        assert isinstance(table, NamedEntry)
        if table.splits:
            with self.blaming("splits"):
                found = found.with_splits(table.splits).checked()
        with self.blaming("args"):
            if common := sorted(table.args.keys() & COMMON_ARGUMENTS):
                raise WrongCall(f"{common[0]!r} is not set here: `args` are the dataset's own.")
            args = with_variables(table.args) if is_place else table.args
            found = found.with_args(args).checked()
        if table.sources:
            with self.blaming("sources"):
                found = found.with_args({"sources": self.sources()}).checked()
        return replace(self._with_limit(found), written_at=self.written_at)

    def located(self, url: str, escape: Callable[[str], str] = str) -> str:
        """A relative path starts at the config's folder, which `escape` keeps literal."""
        if not urls.is_local(url):
            return url
        return str(Path(escape(str(self.file.absolute().parent)), os.path.expanduser(url)))

    @contextmanager
    def blaming(self, key: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except (WrongCall, KeyMistake) as error:
            raise ConfigError(f"{self.written_at}.{key}: {error} {advice}".rstrip()) from None


def _with_literal_braces(path: str) -> str:
    return re.sub(r"[{}\\]", r"\\\g<0>", path)


def read_entries(path: str | os.PathLike[str]) -> list[ConfigEntry]:
    file = Path(path).expanduser()
    return entries_in(file, read_text(file))


def read_text(file: Path) -> str:
    """Return the file as it is, with any byte order mark and carriage returns."""
    try:
        return file.read_bytes().decode()
    except OSError as error:
        raise ConfigError(f"{file}: cannot read this config: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: a TOML file must be UTF-8. Save it in that encoding.") from None


def entries_in(file: Path, text: str) -> list[ConfigEntry]:
    entries: list[ConfigEntry] = []
    for position, table in enumerate(_tables(file, text)):
        model = DeclaredEntry if "format" in table else NamedEntry
        try:
            entry = ConfigEntry(file, position, model.model_validate(table))
        except ValidationError as error:
            found = (_explain(file, position, mistake) for mistake in error.errors())
            raise ConfigError("\n".join(found)) from None
        for other in entries:
            is_declared = DeclaredEntry in (model, type(other.table))
            if is_declared and other.name.casefold() == entry.name.casefold():
                raise ConfigError(
                    f"{entry.written_at}.name: datasets[{other.position}] is called "
                    f"{other.name!r} too. Rename one."
                )
        entries.append(entry)
    return entries


def _tables(file: Path, text: str) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        advice = " Text needs straight quotes; true and false are lower case."
        advice = advice if str(error).startswith("Invalid value") else ""
        raise ConfigError(f"{file}: not valid TOML: {error}.{advice}") from None
    for key in document:
        if key != "datasets":
            hint = did_you_mean(key, ["datasets"])
            raise ConfigError(
                f"{file}: {_dotted([key])}: no such key. {hint} "
                "Each definition starts with the line [[datasets]]."
            )
    tables = document.get("datasets")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise ConfigError(
            f"{file}: datasets: expected one or more definitions. "
            "Each starts with the line [[datasets]], in double brackets."
        )
    return tables


def _explain(file: Path, position: int, mistake: Any) -> str:
    keys, message = explained(mistake)
    return f"{_at(file, position, *keys)}: {message}"


def _at(file: Path, position: int, *keys: str | int) -> str:
    return f"{file}: {_dotted(['datasets', position, *keys])}"


def _dotted(keys: Iterable[str | int]) -> str:
    def written(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return "." + (key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False))

    return "".join(map(written, keys)).removeprefix(".")
