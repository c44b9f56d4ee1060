"""Every key that a TOML file may hold."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from cachepipe.config.fields import (
    Character,
    Columns,
    Digest,
    Encoding,
    FileName,
    Headers,
    KeyMistake,
    Label,
    Name,
    Names,
    Options,
    Place,
    Quoting,
    one_of,
    text_means,
)
from cachepipe.config.formats import TABLE_OPTIONS, Reading
from cachepipe.errors import did_you_mean

_CSV_OPTIONS = (
    *("encoding", "skip", "columns", "header", "decimal", "delimiter", "quoting", "quotechar"),
    *("escapechar", "doublequote", "skipinitialspace", "strict"),
)
OPTIONS_BY_FORMAT = {
    "lines": ("encoding", "skip", "blank_lines"),
    "csv": _CSV_OPTIONS,
    "tsv": _CSV_OPTIONS,
    "jsonl": ("encoding", "skip", "columns", "json", "field", "orient"),
    "parquet": ("columns", "json"),
    "files": ("encoding", "label"),
    "webdataset": (),
}
_WHERE = ("url", "glob", "expand")


class TomlTable(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.known_keys():
                raise KeyMistake(f"no such key. {cls._advice_on(key, table)}", key)
        return table

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in DeclaredEntry.known_keys():
            return (
                "A key belongs to the [table] line above it: "
                "move this one up, right under [[datasets]]."
            )
        return did_you_mean(key, cls.known_keys())


class SourceTable(TomlTable):
    url: Place | None = None
    glob: Place | None = None
    expand: Place | None = None
    digest: Digest | None = None
    mirrors: Annotated[list[Place], text_means(lambda url: [url])] = []
    headers: Headers | None = None
    storage_options: Options | None = None
    key: str | None = None
    sample: Place | None = None

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in ("sha256", "sha1", "sha512", "md5", "hash", "checksum"):
            return "Did you mean 'digest'?"
        advice = super()._advice_on(key, table)
        if table.keys() & _WHERE:
            return advice
        return f'{advice} A file name with a dot needs quotes, as in "train.csv" = "...".'

    @model_validator(mode="after")
    def _says_where_once(self) -> Self:
        stated = [key for key in _WHERE if key in self.model_fields_set]
        if not stated:
            raise KeyMistake("this key is needed, or `glob` or `expand` in its place.", "url")
        if len(stated) > 1:
            raise KeyMistake(f"it replaces `{stated[0]}`, so give only one of the two.", stated[1])
        for key in ("digest", "mirrors", "key") if self.url is None else ():
            if key in self.model_fields_set:
                raise KeyMistake(f"it is for one file, and `{stated[0]}` gives several.", key)
        if self.glob and self.headers:
            raise KeyMistake("`glob` takes `storage_options`. For HTTP, use `expand`.", "headers")
        return self


def _sources_alone(sources: Any) -> Any:
    """An option that is added at the end of a file lands in its last table, which is often this."""
    for key in sources if isinstance(sources, dict) else ():
        if key in (*DeclaredEntry.known_keys(), *NamedEntry.known_keys()):
            raise KeyMistake("this is no source. Move it up, right under [[datasets]].", key)
    return sources


_Source = Annotated[SourceTable, text_means(lambda url: {"url": url})]
_Sources = Annotated[dict[FileName, _Source], BeforeValidator(_sources_alone)]


class NamedEntry(TomlTable):
    """A built-in dataset, a registered one, or `module:function`."""

    name: str
    splits: Names | None = None
    args: dict[str, Any] = {}
    max_errors: int | float | None = None
    sources: _Sources = {}

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in DeclaredEntry.known_keys():
            return "It is for a dataset of your own, which needs a `format`."
        hint = did_you_mean(key, [*cls.known_keys(), "format"])
        return f"{hint} A dataset's own arguments go in `args`."

    @model_validator(mode="after")
    def _has_plain_sources(self) -> Self:
        for name, source in self.sources.items():
            for key in sorted(source.model_fields_set & {"sample", "glob", "expand"}):
                raise KeyMistake("only a definition with a `format` has one.", "sources", name, key)
        return self


class ManifestTable(TomlTable):
    source: str
    member: str = "{}"
    missing: Annotated[str, one_of(("error", "warn", "ignore"))] = "error"

    @model_validator(mode="after")
    def _has_place_for_line(self) -> Self:
        if "{}" not in self.member:
            raise KeyMistake('it needs {} for the line, as in "images/{}.jpg".', "member")
        return self


_Manifest = Annotated[ManifestTable, text_means(lambda name: {"source": name})]


class SplitTable(TomlTable):
    sources: Names | None = None
    nested: Names | None = None
    members: str | None = None
    manifest: _Manifest | None = None


class RowFormat(TomlTable):
    """How files are read into rows."""

    format: Annotated[str, one_of(OPTIONS_BY_FORMAT)]
    columns: Columns | None = None
    json_columns: Names | None = Field(None, alias="json")  # pydantic has a `json` of its own
    encoding: Encoding = "utf-8"
    skip: Annotated[int, Field(ge=0)] = 0
    blank_lines: Annotated[str, one_of(("keep", "skip"))] | None = None
    label: Label | None = None
    field: str | None = None
    orient: Annotated[str, one_of(("columns", "index", "split", "row"))] | None = None
    header: bool = True
    decimal: Annotated[str, one_of((".", ","))] = "."
    # Passed to the reader only if stated, as stating one turns off a check for a wrong dialect.
    delimiter: Character | None = None
    quoting: Quoting | None = None
    quotechar: Character | None = None
    escapechar: Character | None = None
    doublequote: bool | None = None
    skipinitialspace: bool | None = None
    strict: bool | None = None

    def reading(self, *, is_place: bool) -> Reading:
        options = {*OPTIONS_BY_FORMAT[self.format], *TABLE_OPTIONS}
        fields = {"json_columns" if name == "json" else name for name in options}
        stated = self.model_dump(
            include=fields, by_alias=True, exclude_unset=True, exclude_none=True
        )
        return Reading(self.format, stated, is_place)

    @model_validator(mode="after")
    def _options_suit_format(self) -> Self:
        options = {option for each in OPTIONS_BY_FORMAT.values() for option in each}
        suitable = OPTIONS_BY_FORMAT[self.format]
        stated = {type(self).model_fields[name].alias or name for name in self.model_fields_set}
        if unsuitable := stated & options.difference(suitable):
            takes = f"only {', '.join(suitable)}" if suitable else "no options"
            message = f"the format {self.format!r} takes {takes}."
            raise KeyMistake(message, min(unsuitable))
        marks = {"delimiter": "\t" if self.format == "tsv" else ",", "quotechar": '"'}
        marks |= self.model_dump(include={*marks, "escapechar"}, exclude_none=True)
        if len(set(marks.values())) < len(marks):
            key = next(key for key in marks if key in self.model_fields_set)
            raise KeyMistake("delimiter, quotechar and escapechar must all differ.", key)
        return self

    @model_validator(mode="after")
    def _names_columns(self) -> Self:
        says_header = self.header and "header" in self.model_fields_set
        if self.format in ("csv", "tsv") and not (self.columns or says_header):
            raise KeyMistake(
                "name the columns. Or, to take all that the first line names, set header = true.",
                "columns",
            )
        return self


class PlaceFormat(RowFormat):
    """How the files of a place are read. What is not stated is worked out from the files.

    The added options are for CSV and TSV, and mean what they do to `pandas.read_csv`.
    """

    names: Names | None = None  # with a stated `header`, they replace the header's
    usecols: Names | None = None
    dtype: Columns | None = None  # the types of some columns; those of the others are inferred
    header_row: Annotated[int, Field(ge=0)] = 0  # pandas' header=N
    skip_blank_lines: bool = True
    na_values: Names | None = None
    keep_default_na: bool = True

    @staticmethod
    def options_of(format: str) -> tuple[str, ...]:
        return (*OPTIONS_BY_FORMAT[format], *(TABLE_OPTIONS if format in ("csv", "tsv") else ()))

    @model_validator(mode="after")
    def _names_columns(self) -> Self:
        """It replaces the check of a TOML definition, as a place's columns need no names."""
        stated = self.model_fields_set.intersection(TABLE_OPTIONS)
        if unsuitable := stated.difference(self.options_of(self.format)):
            raise KeyMistake("it is for CSV and TSV files.", min(unsuitable))
        if self.names and len(set(self.names)) < len(self.names):
            raise KeyMistake("expected distinct names.", "names")
        return self


class DeclaredEntry(RowFormat):
    """A dataset that the file describes in full."""

    name: Name
    max_errors: int | float | None = None
    sources: Annotated[_Sources, Field(min_length=1)]
    splits: Annotated[dict[Name, SplitTable], Field(min_length=1)] | None = None
    nested: Names | None = None
    members: str | None = None
    manifest: _Manifest | None = None
    layout: Annotated[str, one_of(("packed", "stream"))] = "packed"

    @classmethod
    def _advice_on(cls, key: str, table: dict[str, Any]) -> str:
        if key in (*_WHERE, "path", "digest"):
            return 'Files go under [datasets.sources], as "train.csv" = { url = "..." }.'
        return did_you_mean("delimiter" if key == "sep" else key, cls.known_keys())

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
                nested=split.nested or self.nested,
                members=self.members if split.members is None else split.members,
                manifest=split.manifest or self.manifest,
            )
            for name, split in splits.items()
        }

    @model_validator(mode="after")
    def _splits_name_sources(self) -> Self:
        def check(name: str, *keys: str) -> None:
            if name not in self.sources:
                hint = did_you_mean(name, self.sources)
                raise KeyMistake(f"{name!r} is not among the definition's sources. {hint}", *keys)
            if keys[-1] == "manifest" and self.sources[name].url is None:
                raise KeyMistake(f"a manifest is one file, so {name!r} needs a `url`.", *keys)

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
                    "splits",
                    name,
                )
            seen.append(split)
        return self
