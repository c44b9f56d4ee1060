"""Looking inside captured values, for their attributes and for texts that may be names."""

import re
import sys
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any

from cachepipe.keys.libraries import home_of, is_library
from cachepipe.keys.trace import Trace
from cachepipe.keys.values import CODE_TYPES

SCALARS = frozenset({str, bytes, int, float, bool, type(None)})

_DEPTH = 6
_CONFIG_CLASSES = ("Namespace", "SimpleNamespace")


def captured_texts(trace: Trace) -> set[str]:
    texts: set[str] = set()
    seen: set[int] = set()
    level = [value for _, value in trace.captured]
    for _ in range(_DEPTH):
        below: list[object] = []
        for value in level:
            if isinstance(value, str):
                texts.add(value)
            elif id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, dict):
                    below += [*value, *value.values()]
                elif isinstance(value, list | tuple | set | frozenset):
                    below += value
                else:
                    below += attributes_of(value).values()
        level = below
    return texts


def is_plain(value: Any, depth: int = _DEPTH) -> bool:
    """Whether a value is made of numbers, texts, paths and built-in containers alone."""
    if isinstance(value, dict | list | tuple | set | frozenset):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        if SCALARS.issuperset(map(type, parts)):
            return True
        return depth > 0 and all(is_plain(part, depth - 1) for part in parts)
    if isinstance(value, str | bytes | Number | PurePath | Enum | re.Pattern | None):
        return True
    np = sys.modules.get("numpy")
    return bool(np and isinstance(value, np.generic))


def is_config(kind: type) -> bool:
    return kind.__name__ in _CONFIG_CLASSES


def attributes_of(value: object) -> dict[str, object]:
    """Return the attributes of a namespace or of an instance of the user's class, or none."""
    kind = type(value)
    if isinstance(value, CODE_TYPES):
        return {}
    if is_library(home_of(kind)) and not is_config(kind):
        return {}
    found = dict(getattr(value, "__dict__", {}))
    if isinstance(value, tuple):
        found.update(zip(getattr(kind, "_fields", ()), value, strict=False))
    for base in kind.__mro__:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(value, name):
                found[name] = getattr(value, name)
    return found
