"""`csv` dialects, whose settings are kept in a registry under a name."""

import _csv
import csv
from collections.abc import Iterator

from cachepipe.keys.captured_values import captured_texts
from cachepipe.keys.trace import Extra, Trace

_EXCEL = {
    "delimiter": ",",
    "doublequote": True,
    "escapechar": None,
    "lineterminator": "\r\n",
    "quotechar": '"',
    "quoting": csv.QUOTE_MINIMAL,
    "skipinitialspace": False,
    "strict": False,
}
_TAB = {**_EXCEL, "delimiter": "\t"}
_UNIX = {**_EXCEL, "lineterminator": "\n", "quoting": csv.QUOTE_ALL}
_BUILT_IN = {
    "excel": _EXCEL,
    "excel-tab": _TAB,
    "unix": _UNIX,
    csv.excel: _EXCEL,
    csv.excel_tab: _TAB,
    csv.unix_dialect: _UNIX,
}


def identity_of(dialect: object) -> object:
    """Return a dialect's settings, or `dialect` itself if a fingerprint of that says as much."""
    if isinstance(dialect, str) and dialect in csv.list_dialects():
        settings = _settings(csv.get_dialect(dialect))
        return dialect if settings == _BUILT_IN.get(dialect) else ("dialect", settings)
    if isinstance(dialect, _csv.Dialect):  # as `get_dialect` returns; it cannot be pickled
        return "dialect", _settings(dialect)
    return dialect


def changed_dialect(cls: type) -> Iterator[Extra]:
    """Yield the settings of a class in `csv` that was changed, or that `Sniffer` made."""
    is_dialect = issubclass(cls, csv.Dialect) and cls is not csv.Dialect
    if is_dialect and _settings(cls) != _BUILT_IN.get(cls):
        yield Extra("dialect", _settings(cls), "definition", label=f"the class {cls.__name__}")


def named_dialects(trace: Trace) -> Iterator[Extra]:
    if "register_dialect" in trace.names:  # then its own code has the settings
        return
    changed = [name for name in sorted(csv.list_dialects()) if identity_of(name) is not name]
    texts = {"excel", *trace.names, *captured_texts(trace)} if changed else ()
    for name in changed:
        if name in texts:
            yield Extra(name, identity_of(name), label=f"the csv dialect {name}")
    for cls in (csv.excel, csv.excel_tab, csv.unix_dialect):
        if cls.__name__ in trace.names and _settings(cls) != _BUILT_IN[cls]:
            yield Extra(
                f"csv.{cls.__name__} class", _settings(cls), label=f"the class {cls.__name__}"
            )


def _settings(dialect: object) -> dict[str, object]:
    return {name: getattr(dialect, name, default) for name, default in _EXCEL.items()}
