"""Giving the rows of concatenated datasets one shape."""

from collections.abc import Mapping, Sequence
from typing import Any

from cachepipe.arrow.decode import assemble
from cachepipe.arrow.types import Shape
from cachepipe.errors import CachepipeError


def reshaped(rows: list[Any], names: Sequence[str], old: Shape, new: Shape) -> list[Any]:
    if old == "value":
        return assemble([rows], names, new)
    keys: Sequence[Any] = names if old == "dict" else range(len(names))
    return assemble([[row[key] for row in rows] for key in keys], names, new)


class ShapeCheck:
    """Holds mapped datasets to one shape as they are read, since only a call tells what they give.

    The datasets of one `concat` share it. None passes, as functions give it for a bad row.
    """

    def __init__(self) -> None:
        self._seen: frozenset[str] = frozenset()

    def __call__(self, row: Any) -> None:
        if row is None or (shape := _described(row)) in self._seen:
            return
        for other in self._seen:
            # A list may stand for a tuple, or be a single value.
            if "a dict" in (shape, other) or "a list" not in (shape, other):
                raise CachepipeError(
                    f"concat and mix need rows of one shape, but one dataset gives {other} and "
                    f"another gives {shape}. Have each dataset's map return the same shape."
                )
        self._seen |= {shape}


def _described(row: Any) -> str:
    if isinstance(row, tuple):
        return f"a tuple of {len(row)}"
    if isinstance(row, Mapping):
        return "a dict"
    return "a list" if isinstance(row, list) else "a single value"
