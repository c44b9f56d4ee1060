"""Regular expressions that are compiled on first use, for the modules that every hit imports."""

import re
from typing import Any, AnyStr, cast


class _Deferred:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        vars(self)[name] = found = getattr(re.compile(*self._arguments), name)
        return found


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return what has the methods of `re.compile`'s result. The functions of `re` refuse it."""
    return cast(re.Pattern[AnyStr], _Deferred(pattern, flags))
