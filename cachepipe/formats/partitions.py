"""Folders named like lang=en, as Hive, Spark, pyarrow and DuckDB write them."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from cachepipe.errors import CachepipeError
from cachepipe.formats.text.column_types import Unfit, text_parser
from cachepipe.patterns import regex

_PARTITION = regex(r"([^=]+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def partitions_in(folder: str) -> dict[str, str | None]:
    found = filter(None, map(_PARTITION.fullmatch, folder.split("/")))
    return {unquote(each[1]): None if each[2] == _NO_VALUE else unquote(each[2]) for each in found}


def partition_values(path: str, types: Mapping[str, str]) -> dict[str, Any]:
    """Return a file's value in each of these columns. It is None if no folder states it."""
    texts, values = partitions_in(path.rpartition("/")[0]), dict[str, Any]()
    for name, kind in types.items():
        try:
            text = texts.get(name)
            is_text = text is None or kind == "string"
            values[name] = text if is_text else text_parser(f"{kind}?", ".")(str(text))
        except Unfit as unfit:
            raise CachepipeError(
                f"{path}: its {name!r} is not of the type {kind}. {unfit}"
            ) from None
    return values
