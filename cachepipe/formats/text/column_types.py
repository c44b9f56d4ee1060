"""A column's stated type: what text or JSON counts as one, and what is refused."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from cachepipe.patterns import regex

TYPES = {"string": pa.string(), "int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
ANY = "any"  # the type of a column that a TOML definition lists under `json`

_JSON_TYPES = {"string": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}
# pandas writes 3.0 in a column of whole numbers with gaps. 3.000 may be three thousand.
_INT = regex(r"([+-]?[0-9]+)(?:[.,]0)?")
_BOOLS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# What pandas, R, spreadsheets and databases write for a missing number.
NO_VALUE = (
    *("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null"),
    *("None", "\\N", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
_NO_VALUE = frozenset(map(str.lower, NO_VALUE))


class Unfit(Exception):
    """A value is not of its column's type. The message is the advice."""


def text_parser(column_type: str, decimal: str) -> Callable[[str], Any]:
    kind, is_optional = column_type.removesuffix("?"), column_type.endswith("?")
    if kind == "string":
        return (lambda text: text or None) if is_optional else str
    parse = {"int": _int, "bool": _bool, "float": _float if decimal == "." else _comma_float}[kind]

    def parsed(text: str) -> Any:
        text = text.strip().lower()
        if text in _NO_VALUE:
            if is_optional:
                return None
            if (text, kind) != ("nan", "float"):
                raise Unfit(_may_be_absent(kind))
        return parse(text)

    return parsed


def json_parser(column_type: str, keeps_any: str) -> Callable[[Any], Any]:
    """`keeps_any` is the advice on how to keep values of several types."""
    kind, is_optional = column_type.removesuffix("?"), column_type.endswith("?")
    if kind == ANY:
        return lambda value: value

    def parsed(value: Any) -> Any:
        if kind == "float" and type(value) is int and abs(value) <= 2**53:
            return float(value)
        if type(value) in _JSON_TYPES[kind] or (value is None and is_optional):
            return value
        if kind == "int" and type(value) is float and value.is_integer() and abs(value) <= 2**53:
            return int(value)
        if value is None:
            raise Unfit(_may_be_absent(kind))
        raise Unfit(f"Change its type. Or, to keep values of any type as they are, {keeps_any}.")

    return parsed


def _may_be_absent(kind: str) -> str:
    return f'If a row may have no value here, give the type as "{kind}?".'


def _int(text: str) -> int:
    match = _INT.fullmatch(text)
    if match and len(text) < 32 and -(2**63) <= (number := int(match[1])) < 2**63:
        return number
    raise Unfit('Write plain digits that fit 64 bits, or give the type as "float" or "string".')


def _float(text: str) -> float:
    try:
        if "_" not in text:
            return float(text)
    except ValueError:
        pass
    may_be_decimal = text.count(",") == 1 and "." not in text
    advice = 'If the comma is a decimal mark, set decimal = ",". ' if may_be_decimal else ""
    raise Unfit(f'{advice}Numbers have no grouping or unit: else give the type as "string".')


def _comma_float(text: str) -> float:
    if "." in text:
        raise Unfit('With decimal = "," a number has no points. Mend it, or take that key out.')
    return _float(text.replace(",", "."))


def _bool(text: str) -> bool:
    if text not in _BOOLS:
        raise Unfit(f'Write one of {", ".join(_BOOLS)}, or give the type as "string".')
    return _BOOLS[text]
