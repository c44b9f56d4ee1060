"""Every key that a TOML file may hold."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from cachepipe.config.values import TYPES
from cachepipe.errors import did_you_mean
from cachepipe.sources import digests, urls

QUOTING = {"QUOTE_MINIMAL": 0, "QUOTE_NONE": 3}  # the csv module's

_CSV_OPTIONS = (
    *("encoding", "skip", "columns", "header", "decimal", "delimiter", "quoting", "quotechar"),
    *("escapechar", "doublequote", "skipinitialspace", "strict"),
)
OPTIONS_BY_FORMAT = {
    "lines": ("encoding", "skip", "blank_lines"),
    "csv": _CSV_OPTIONS,
    "tsv": _CSV_OPTIONS,
    "jsonl": ("encoding", "skip", "columns"),
    "files": ("encoding",),
}


class KeyMistake(ValueError):
    """A mistake at `keys`, below the table that is being checked."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


def _one_of(choices: Iterable[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is not known. {did_you_mean(value, choices)}")
        return value

    return AfterValidator(check)


def _text_means(expand: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: expand(value) if isinstance(value, str) else value)


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,59}", name):
        raise ValueError(f"{name!r} is not a name of up to 60 letters, digits and . _ + -")
    return name


def _file_name(name: str) -> str:
    if not urls.is_file_name(name):
        raise ValueError("a source's key is a file name, with no folder. The path goes in `url`.")
    return name


def _text_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        hint = did_you_mean(encoding, ("utf-8", "utf-16", "cp1252", "latin-1"))
        raise ValueError(f"{encoding!r} is not a text encoding. {hint}") from None
    return encoding


def _character(text: str) -> str:
    if len(text) != 1 or text in "\r\n":
        raise ValueError(f'expected one character, not {text!r}. A tab is "\\t", in double quotes.')
    return text


def _place(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError(
            "expected a URL or a path, but this is empty or holds a control character. "
            "A path with backslashes goes in single quotes."
        )
    return text.strip()


def _untyped(columns: Any) -> Any:
    if not isinstance(columns, list):
        return columns
    if len({name for name in columns if isinstance(name, str)}) < len(columns):
        raise ValueError('expected distinct names, or a table such as { stars = "int" }.')
    return dict.fromkeys(columns)


_Name = Annotated[str, AfterValidator(_plain_name)]
_Place = Annotated[str, AfterValidator(_place)]
_Character = Annotated[str, AfterValidator(_character)]
_Names = Annotated[list[str], _text_means(lambda name: [name]), Field(min_length=1)]
_ColumnType = Annotated[str, _one_of([*TYPES, *(f"{name}?" for name in TYPES)])]
_Columns = Annotated[dict[str, _ColumnType | None], BeforeValidator(_untyped), Field(min_length=1)]
# The readers' messages name it as Python does.
_Quoting = Annotated[str, _text_means(lambda name: name.removeprefix("csv.")), _one_of(QUOTING)]


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise KeyMistake(f"no such key. {cls._advice_on(key, table)}", key)
        return table

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in DeclaredEntry.model_fields:
            return (
                "A key belongs to the [table] line above it: "
                "move this one up, right under [[datasets]]."
            )
        return did_you_mean(key, cls.model_fields)


class SourceTable(Table):
    url: _Place
    digest: Annotated[str, AfterValidator(digests.normalized)] | None = None
    mirrors: Annotated[list[_Place], _text_means(lambda url: [url])] = []
    headers: dict[str, str] | None = None
    storage_options: dict[str, Any] | None = None
    key: str | None = None
    sample: _Place | None = None

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in ("sha256", "sha1", "sha512", "md5", "hash", "checksum"):
            return "Did you mean 'digest'?"
        advice = super()._advice_on(key, table)
        if "url" in table:
            return advice
        return f'{advice} A file name with a dot needs quotes, as in "train.csv" = "...".'


def _sources_alone(sources: Any) -> Any:
    """An option that is added at the end of a file lands in its last table, which is often this."""
    for key in sources if isinstance(sources, dict) else ():
        if key in (*DeclaredEntry.model_fields, *NamedEntry.model_fields):
            raise KeyMistake("this is no source. Move it up, right under [[datasets]].", key)
    return sources


_Source = Annotated[SourceTable, _text_means(lambda url: {"url": url})]
_Sources = Annotated[
    dict[Annotated[str, AfterValidator(_file_name)], _Source], BeforeValidator(_sources_alone)
]


class NamedEntry(Table):
    """A built-in dataset, a registered one, or `module:function`."""

    name: str
    splits: _Names | None = None
    args: dict[str, Any] = {}
    sources: _Sources = {}

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in DeclaredEntry.model_fields:
            return "It is for a dataset of your own, which needs a `format`."
        hint = did_you_mean(key, [*cls.model_fields, "format"])
        return f"{hint} A dataset's own arguments go in `args`."

    @model_validator(mode="after")
    def _has_no_samples(self) -> Self:
        for name, source in self.sources.items():
            if source.sample:
                raise KeyMistake(
                    "only an entry with a `format` has one.", "sources", name, "sample"
                )
        return self


class ManifestTable(Table):
    source: str
    member: str = "{}"
    missing: Annotated[str, _one_of(("error", "warn", "ignore"))] = "error"

    @model_validator(mode="after")
    def _has_place_for_line(self) -> Self:
        if "{}" not in self.member:
            raise KeyMistake('it needs {} for the line, as in "images/{}.jpg".', "member")
        return self


_Manifest = Annotated[ManifestTable, _text_means(lambda name: {"source": name})]


class SplitTable(Table):
    sources: _Names | None = None
    members: str | None = None
    manifest: _Manifest | None = None


class DeclaredEntry(Table):
    """A dataset that the file describes in full."""

    name: _Name
    format: Annotated[str, _one_of(OPTIONS_BY_FORMAT)]
    sources: Annotated[_Sources, Field(min_length=1)]
    splits: Annotated[dict[_Name, SplitTable], Field(min_length=1)] | None = None
    members: str | None = None
    manifest: _Manifest | None = None
    layout: Annotated[str, _one_of(("packed", "stream"))] = "packed"

    columns: _Columns | None = None
    encoding: Annotated[str, AfterValidator(_text_encoding)] = "utf-8"
    skip: Annotated[int, Field(ge=0)] = 0
    blank_lines: Annotated[str, _one_of(("keep", "skip"))] | None = None
    header: bool = True
    decimal: Annotated[str, _one_of((".", ","))] = "."
    # These go to the reader only if they are stated, since stating one settles a doubt.
    delimiter: _Character | None = None
    quoting: _Quoting | None = None
    quotechar: _Character | None = None
    escapechar: _Character | None = None
    doublequote: bool | None = None
    skipinitialspace: bool | None = None
    strict: bool | None = None

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in ("url", "path", "digest"):
            return 'Files go under [datasets.sources], as "train.csv" = { url = "..." }.'
        return did_you_mean("delimiter" if key == "sep" else key, cls.model_fields)

    @property
    def all_splits(self) -> dict[str, SplitTable]:
        """Each split, with all that it leaves to the entry filled in."""
        splits = self.splits or {"train": SplitTable()}
        stated = [self.manifest, *(split.manifest for split in splits.values())]
        manifests = {manifest.source for manifest in stated if manifest}
        data = [name for name in self.sources if name not in manifests]
        return {
            name: SplitTable.model_construct(
                sources=split.sources or data,
                members=self.members if split.members is None else split.members,
                manifest=split.manifest or self.manifest,
            )
            for name, split in splits.items()
        }

    @model_validator(mode="after")
    def _options_suit_format(self) -> Self:
        options = {option for each in OPTIONS_BY_FORMAT.values() for option in each}
        suitable = OPTIONS_BY_FORMAT[self.format]
        for key in sorted(self.model_fields_set & options.difference(suitable)):
            raise KeyMistake(f"the format {self.format!r} takes only {', '.join(suitable)}.", key)
        marks = {"delimiter": "\t" if self.format == "tsv" else ",", "quotechar": '"'}
        marks |= self.model_dump(include={*marks, "escapechar"}, exclude_none=True)
        if len(set(marks.values())) < len(marks):
            key = next(key for key in marks if key in self.model_fields_set)
            raise KeyMistake("delimiter, quotechar and escapechar must all differ.", key)
        says_header = self.header and "header" in self.model_fields_set
        if self.format in ("csv", "tsv") and not (self.columns or says_header):
            raise KeyMistake(
                "name the columns. Or, to take all that the first line names, set header = true.",
                "columns",
            )
        return self

    @model_validator(mode="after")
    def _splits_name_sources(self) -> Self:
        def check(name: str, *keys: str) -> None:
            if name not in self.sources:
                hint = did_you_mean(name, self.sources)
                raise KeyMistake(f"{name!r} is not among the entry's sources. {hint}", *keys)

        if self.manifest:
            check(self.manifest.source, "manifest")
        seen: list[SplitTable] = []
        for name, split in self.all_splits.items():
            if split.manifest:
                check(split.manifest.source, "splits", name, "manifest")
            if not split.sources:
                raise KeyMistake("there is a manifest, but no archive to choose from.", "sources")
            for source in split.sources:
                check(source, "splits", name, "sources")
            if split in seen:
                raise KeyMistake(
                    "it has the same rows as another split. Give each its own `sources`, "
                    "`members` or `manifest`.",
                    *("splits", name),
                )
            seen.append(split)
        return self
