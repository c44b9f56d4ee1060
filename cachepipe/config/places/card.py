"""What a dataset card declares: `configs` and `features`, in the YAML header of a README.md."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from cachepipe.config.mistakes import PlaceError
from cachepipe.patterns import regex

FILE_NAME = "README.md"
FILE_NAMES = (FILE_NAME, ".huggingface.yaml")  # a key in the second replaces that in the first

_HEADER = regex(r"\s*---[ \t]*\n(.*?\n)---[ \t]*(?:\n|$)", re.DOTALL)
_WAY_ROUND = "Mend it, or give a pattern of the files in place of their folder."
# The parameters of the Hub's readers that change the rows, and have no equal here.
_UNSUPPORTED = {
    *("comment", "dialect", "false_values", "index_col", "lineterminator", "nrows"),
    *("skipfooter", "thousands", "true_values", "filters", "keep_linebreaks", "sample_by"),
}
_DEFAULTS = {
    "keep_linebreaks": "false",
    "sample_by": "line",
    "index_col": "false",
    "skipfooter": "0",
}
_OUR_NAMES = {
    **{name: name for name in ("columns", "decimal", "delimiter", "doublequote", "encoding")},
    **{name: name for name in ("escapechar", "header", "quotechar", "quoting", "skipinitialspace")},
    **{name: name for name in ("field", "usecols", "na_values", "skip_blank_lines")},
    "keep_default_na": "keep_default_na",
    "sep": "delimiter",
    "skiprows": "skip",
    "names": "names",
    "column_names": "names",
}
_NULLS = ("", "~", "null", "Null", "NULL")
_FLAGS = ("doublequote", "skipinitialspace", "skip_blank_lines", "keep_default_na")
_TYPES = (
    ("(large_)?string", "string"),
    (r"u?int\d+", "int?"),
    (r"float\d*|double", "float?"),
    ("bool", "bool?"),
)


class Subset(TypedDict):
    """It is plain JSON, as a remote place's subsets are remembered with its listing."""

    name: str
    is_default: bool
    folder: str
    patterns: list[tuple[str, list[str]]] | None  # by split; None if the files' names tell
    options: dict[str, Any]  # spelled as in a TOML definition
    unsupported: list[str]
    features: NotRequired[dict[str, str | list[str]]]  # a column's type, or its labels' names


def subsets_in(files: Mapping[str, bytes], folder: str) -> list[Subset]:
    """`files` has the contents of those of `FILE_NAMES` that exist. `folder` is for messages."""
    document: dict[str, Any] = {}
    for name, content in files.items():
        document |= _document_in(content, f"The {name} of {folder}", name == FILE_NAME)
    configs, infos = document.get("configs"), document.get("dataset_info")
    infos = [
        info for info in (infos if isinstance(infos, list) else [infos]) if isinstance(info, dict)
    ]
    features = {_name_in(info): info.get("features") for info in infos}
    if not configs or configs in _NULLS:
        if not (own := features.get("default") or features.get(None)):
            return []
        configs = [{"config_name": "default", "features": own}]
    try:
        if not isinstance(configs, list):
            raise ValueError("`configs` is not a list")
        return [_subset(config, features) for config in configs]
    except ValueError as error:
        raise PlaceError(f"The {' or '.join(files)} of {folder}: {error}. {_WAY_ROUND}") from None


def defaults_among(subsets: Sequence[Subset]) -> list[str]:
    """Return the subsets that may be meant when none is named."""
    marked = [each["name"] for each in subsets if each["is_default"] or each["name"] == "default"]
    return marked or [each["name"] for each in subsets]


def _name_in(info: dict[str, Any]) -> object:
    return name if isinstance(name := info.get("config_name"), str) else None


def _document_in(content: bytes, shown: str, is_markdown: bool) -> dict[str, Any]:
    text, lines_before = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace")), 0
    if is_markdown:
        header = _HEADER.match(text)
        text, lines_before = (
            (header[1], text.count("\n", 0, header.start(1))) if header else ("", 0)
        )
    if "configs" not in text and "features" not in text:
        return {}
    import yaml

    try:
        # The base loader keeps every value as text. Others read Norwegian's code, no, as False.
        document = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {lines_before + mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it holds a control character"
        raise PlaceError(f"{shown}{line}: not valid YAML: {problem}. {_WAY_ROUND}") from None
    _merge_keys(document, set())
    return document if isinstance(document, dict) else {}


def _merge_keys(value: object, done: set[int]) -> None:
    """Apply YAML's `<<`, which the base loader leaves as a key. An alias is visited once."""
    if not isinstance(value, dict | list) or id(value) in done:
        return
    done.add(id(value))
    for child in value.values() if isinstance(value, dict) else value:
        _merge_keys(child, done)
    if isinstance(value, dict):
        merged = value.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            for key, each in other.items() if isinstance(other, dict) else ():
                value.setdefault(key, each)


def _subset(config: object, infos: Mapping[object, Any]) -> Subset:
    if not isinstance(config, dict) or not isinstance(name := config.get("config_name"), str):
        raise ValueError("each item of `configs` needs a `config_name`")
    stated = {key: value for key, value in config.items() if value not in _NULLS or key == "header"}
    try:
        if not isinstance(folder := stated.get("data_dir", ""), str):
            raise ValueError("`data_dir` is not one path")
        options = _options(stated)
        features = _features(stated.get("features") or infos.get(name, infos.get(None)))
        patterns = _patterns(stated["data_files"]) if "data_files" in stated else None
    except ValueError as error:
        raise ValueError(f"in the config {name!r}, {error}") from None
    unsupported = [key for key in stated if key in _UNSUPPORTED and not _is_default(key, stated)]
    return Subset(
        name=name,
        is_default=_is_true(stated.get("default")),
        folder=folder,
        patterns=patterns,
        options=options,
        unsupported=unsupported,
        features=features,
    )


def _features(features: object) -> dict[str, str | list[str]]:
    """Return the features that a text file's values do not tell: plain types, and labels."""
    found: dict[str, str | list[str]] = {}
    for feature in features if isinstance(features, list) else ():
        if not (isinstance(feature, dict) and isinstance(name := feature.get("name"), str)):
            continue
        kind = feature.get("dtype", feature)
        if isinstance(kind, str):
            for ours in (ours for theirs, ours in _TYPES if re.fullmatch(theirs, kind)):
                found[name] = ours
        elif isinstance(kind, dict) and isinstance(label := kind.get("class_label"), dict):
            if isinstance(names := label.get("names"), dict):
                names = [names.get(str(number)) for number in range(len(names))]
            found |= {name: _texts(names, "names")} if names else {}
    return found


def _is_default(key: str, config: dict[str, Any]) -> bool:
    return isinstance(value := config[key], str) and value.lower() == _DEFAULTS.get(key)


def _patterns(files: object) -> list[tuple[str, list[str]]]:
    if not (isinstance(files, list) and any(isinstance(item, dict) for item in files)):
        return [("train", _texts(files, "data_files"))]
    patterns: dict[str, list[str]] = {}
    for item in files:
        if not isinstance(item, dict) or not isinstance(split := item.get("split"), str):
            raise ValueError("each item of `data_files` needs a `split` and a `path`")
        if split in patterns:
            raise ValueError(f"the split {split!r} is listed twice")
        patterns[split] = _texts(item.get("path"), "path")
    return list(patterns.items())


def _options(config: dict[str, Any]) -> dict[str, Any]:
    """Translate the reader's parameters, which are those of pandas for CSV."""
    options: dict[str, Any] = {}
    for key, value in config.items():
        name = _OUR_NAMES.get(key)
        if name in ("columns", "names", "usecols", "na_values"):
            options[name] = _texts(value, key)
        elif name and not isinstance(value, str):
            raise ValueError(f"`{key}` is not one value")
        elif name in _FLAGS:
            options[name] = _is_true(value)
        elif name == "quoting":
            options[name] = "QUOTE_NONE" if value == "3" else "QUOTE_MINIMAL"
        elif name == "skip":
            options[name] = _count(value, key)
        elif name:
            options[name] = "\t" if value == "\\t" else value
    if (header := options.pop("header", "infer")) in _NULLS:
        options["header"] = False
    elif header != "infer":
        options |= {"header": True, "header_row": _count(header, "header")}
    if not _is_true(config.get("na_filter", "true")):
        options |= {"keep_default_na": False, "na_values": None}
    return options


def _texts(value: object, key: str) -> list[str]:
    values: list[Any] = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(each, str) for each in values):
        raise ValueError(f"`{key}` is neither text nor a list of texts")
    return values


def _count(value: str, key: str) -> int:
    if not value.isdecimal():
        raise ValueError(f"`{key}` is not a number of lines")
    return int(value)


def _is_true(value: object) -> bool:
    return isinstance(value, str) and value.lower() in ("true", "yes", "on")
