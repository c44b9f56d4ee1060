"""The kinds of value that a config's keys take, their shorthands, and their mistakes."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from cachepipe.config.formats import QUOTING
from cachepipe.errors import did_you_mean
from cachepipe.formats.text.column_types import TYPES
from cachepipe.sources import digests, urls
from cachepipe.sources.environment import FromEnvironment

_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number, without quotes",
    "bool_type": "true or false, without quotes",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "too_short": "at least one",
    "greater_than_equal": "0 or more",
}


class KeyMistake(ValueError):
    """A mistake at `keys`, below the table that is being checked."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


def explained(mistake: Any) -> tuple[list[str | int], str]:
    """Return a mistake's keys and its description. The value is left out, as it may be a secret."""
    keys = [key for key in mistake["loc"] if key != "[key]"]
    cause = mistake.get("ctx", {}).get("error")
    if cause is not None:
        message = str(cause)
        keys += cause.keys if isinstance(cause, KeyMistake) else ()
    elif mistake["type"] == "missing":
        message = "this key is needed."
    elif keys == ["splits"] and mistake["type"] == "dict_type":
        message = "with a `format`, each split is a table, such as [datasets.splits.train]."
    elif keys == ["splits"] and mistake["type"] == "list_type":
        message = "expected a list of names. A dataset that this file describes needs a `format`."
    else:
        message = f"expected {_EXPECTED.get(mistake['type'], mistake['msg'])}."
    return keys, message


def one_of(choices: Iterable[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is not known. {did_you_mean(value, choices)}")
        return value

    return AfterValidator(check)


def text_means(expand: Callable[[str], Any]) -> BeforeValidator:
    """Let plain text stand for the longer form that `expand` makes of it."""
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


def _label(pattern: str) -> str:
    if pattern.count("{}") != 1:
        raise ValueError('it needs one {} for the label. "{}/*" takes the name of the folder.')
    return pattern


def with_variables(table: Any) -> Any:
    """Replace each `{ env = ..., prefix = ... }` in a table, at any depth."""
    if not isinstance(table, dict):
        return table
    return {name: _variable(name, value) or with_variables(value) for name, value in table.items()}


def _variable(name: str, value: Any) -> FromEnvironment | None:
    if not (isinstance(value, dict) and "env" in value):
        return None
    if unknown := sorted(value.keys() - {"env", "prefix"}):
        raise KeyMistake("no such key. Beside `env` there is only `prefix`.", name, unknown[0])
    variable, prefix = value["env"], value.get("prefix", "")
    if not (isinstance(variable, str) and re.fullmatch(r"[A-Za-z_]\w*", variable)):
        raise KeyMistake('expected the name of a variable, with no $: "HF_TOKEN".', name, "env")
    if not isinstance(prefix, str):
        raise KeyMistake("expected text in quotes.", name, "prefix")
    return FromEnvironment(variable, prefix)


def _headers(table: dict[str, Any]) -> dict[str, Any]:
    for name, value in table.items():
        if not isinstance(value, str | FromEnvironment):
            raise KeyMistake('expected text in quotes, or { env = "VARIABLE" }.', name)
    return table


def _list_as_table(columns: Any) -> Any:
    """A list of names stands for those columns with no types."""
    if not isinstance(columns, list):
        return columns
    if len({name for name in columns if isinstance(name, str)}) < len(columns):
        raise ValueError('expected distinct names, or a table such as { stars = "int" }.')
    return dict.fromkeys(columns)


Name = Annotated[str, AfterValidator(_plain_name)]
Place = Annotated[str, AfterValidator(_place)]
Character = Annotated[str, AfterValidator(_character)]
Names = Annotated[list[str], text_means(lambda name: [name]), Field(min_length=1)]
_ColumnType = Annotated[str, one_of([*TYPES, *(f"{name}?" for name in TYPES)])]
Columns = Annotated[
    dict[str, _ColumnType | None], BeforeValidator(_list_as_table), Field(min_length=1)
]
# The readers' messages advise csv.QUOTE_NONE, so that spelling is taken too.
Quoting = Annotated[str, text_means(lambda name: name.removeprefix("csv.")), one_of(QUOTING)]
FileName = Annotated[str, AfterValidator(_file_name)]
Encoding = Annotated[str, AfterValidator(_text_encoding)]
Label = Annotated[str, AfterValidator(_label)]
Options = Annotated[dict[str, Any], AfterValidator(with_variables)]
Headers = Annotated[Options, AfterValidator(_headers)]
Digest = Annotated[str, AfterValidator(digests.normalized)]
