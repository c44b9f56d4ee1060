"""The nodes that take items as a table, or put several items together."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

from cachepipe.frozen import frozen
from cachepipe.keys import Function
from cachepipe.plan.nodes import Origin, Scope, Stage, call_text
from cachepipe.plan.stages import BatchedMap
from cachepipe.tracebacks import function_name

if TYPE_CHECKING:
    from cachepipe.plan.bind import Binder

By = Function | str | None  # a function of the item, a column's name, or the default
IfMissing = Literal["error", "skip", "keep"]


def _fixed(by: By) -> By:
    return by.fixed() if isinstance(by, Function) else by


def _functions(*all_by: By) -> list[Function]:
    return [by for by in all_by if isinstance(by, Function)]


def _shown(by: By, function: str | None = None) -> str | None:
    if isinstance(by, Function):
        return function or function_name(by.fn)
    return by and repr(by)


@frozen
class MapBatches(BatchedMap):
    arrow: bool

    method = "map_batches"
    takes_arrow = renumbers = True
    drops_items = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return (self.method, self.function, self.size, self.arrow)

    def __str__(self) -> str:
        options = {"batch_size": self.size, "arrow": self.arrow, "parallel": self.parallel}
        options["concurrency"] = self.concurrency or 0
        return call_text(self.method, _shown(self.function), **options)

    def outline(self) -> str:
        return call_text(self.method, "...", batch_size=self.size, arrow=self.arrow)


@frozen
class Unique(Stage):
    by: By

    sees_whole_stream = True
    only_selects = True
    gives_plain_rows = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("unique", self.by)

    def __str__(self) -> str:
        return call_text("unique", _shown(self.by))

    def outline(self) -> str:
        return call_text("unique", _shown(self.by, "..."))

    @property
    def scope(self) -> Scope:
        return Scope.ALL

    @property
    def takes_arrow(self) -> bool:  # type: ignore[override]
        return not self.functions()

    def bind(self, binder: "Binder") -> Self:
        return replace(self, by=_fixed(self.by))

    def functions(self) -> list[Function]:
        return _functions(self.by)


@frozen
class Pack(Stage):
    column: str | tuple[str, ...]
    length: int
    separator: float | None
    drop_last: bool
    cut: bool = True

    sees_whole_stream = True
    takes_arrow = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        ending = self.drop_last if self.cut else "whole rows"
        return ("pack", self.column, self.length, self.separator, ending)

    def __str__(self) -> str:
        separator = self.separator is not None and f"separator={self.separator}"
        ending = (not self.drop_last and "drop_last=False") if self.cut else "cut=False"
        return call_text("pack", repr(self.column), self.length, separator, ending)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if isinstance(self.column, str) else self.column

    @property
    def scope(self) -> Scope:
        return Scope.ALL


@frozen
class Group(Stage):
    by: Function | None

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("group", self.by)

    def __str__(self) -> str:
        return call_text("group", _shown(self.by))

    def outline(self) -> str:
        return call_text("group", _shown(self.by, "..."))

    def bind(self, binder: "Binder") -> Self:
        return replace(self, by=self.by and self.by.fixed())

    def functions(self) -> list[Function]:
        return _functions(self.by)


@frozen
class Join(Origin):
    """Pairs the items of its first input with their matches in its second."""

    on: Function | str
    other_on: By  # None if it is `on`
    many: bool
    missing: IfMissing

    follows_first_input = True

    @property
    def drops_items(self) -> bool:
        return self.missing == "skip"

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("join", self.on, self.other_on, self.many, self.missing)

    def __str__(self) -> str:
        return "join"

    def outline(self) -> str:
        both = _shown(self.on, "..."), _shown(self.other_on, "...")
        return call_text("join", *both, many=self.many, missing=self.missing)

    def bind(self, binder: "Binder") -> Self:
        return replace(self, on=_fixed(self.on) or self.on, other_on=_fixed(self.other_on))

    def functions(self) -> list[Function]:
        return _functions(self.on, self.other_on)
