"""Headers and storage options whose values are environment variables."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from cachepipe.frozen import frozen_value
from cachepipe.sources.net.transport import Refused


@frozen_value
class FromEnvironment:
    """A value that is read when a request is made. Keys and pickles hold only this description."""

    variable: str
    prefix: str = ""

    def value(self) -> str | None:
        # A variable that was filled from a file often ends in a newline, which no header may hold.
        value = os.environ.get(self.variable, "").strip()
        return self.prefix + value if value else None

    def read(self) -> str:
        if (value := self.value()) is None:
            raise Refused(
                f"it needs the environment variable {self.variable}, which is unset or empty"
            )
        return value


def filled_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy with each variable's value. Nested dicts are copied too."""

    def filled(value: Any) -> Any:
        if type(value) is dict:
            return filled_in(value)
        return value.read() if isinstance(value, FromEnvironment) else value

    return {name: filled(value) for name, value in options.items()}


def without_values(text: str, options: Mapping[str, Any]) -> str:
    """Replace the values of the variables in `options`, where a library's message quotes them."""
    for name in _variables_in(options):
        if value := os.environ.get(name, "").strip():
            for spelling in (value, repr(value)[1:-1]):
                text = text.replace(spelling, f"${name}")
    return text


def _variables_in(options: Mapping[str, Any]) -> Iterator[str]:
    for value in options.values():
        if isinstance(value, FromEnvironment):
            yield value.variable
        elif type(value) is dict:
            yield from _variables_in(value)
