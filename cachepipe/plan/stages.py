"""The nodes that turn a chain's items into others."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from cachepipe.errors import whole_number
from cachepipe.frozen import frozen
from cachepipe.keys import Function
from cachepipe.keys.functions import Names
from cachepipe.plan.nodes import Scope, Stage, call_text
from cachepipe.tracebacks import function_name, is_async

if TYPE_CHECKING:
    from cachepipe.plan.bind import Binder

Layout = Literal["packed", "files", "stream"]

_TASKS_BY_DEFAULT = 64


@frozen
class Extract(Stage):
    filepath_fn: Function | None
    layout: Layout

    expands = True
    gives_plain_rows = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("extract", self.filepath_fn, self.layout)

    def __str__(self) -> str:
        name = self.filepath_fn and function_name(self.filepath_fn.fn)
        return call_text("extract", name, layout=self.layout != "packed" and self.layout)

    def outline(self) -> str:
        return call_text("extract", self.filepath_fn and "...", layout=self.layout)

    @property
    def is_extraction(self) -> bool:
        return self.layout != "stream"

    @property
    def takes_streams(self) -> bool:
        return self.layout == "stream"

    def bind(self, binder: "Binder") -> Self:
        return replace(self, filepath_fn=self.filepath_fn and self.filepath_fn.fixed())

    def functions(self) -> list[Function]:
        return [self.filepath_fn] if self.filepath_fn else []


@frozen
class Call(Stage):
    """A stage that calls the user's function."""

    function: Function
    # These two are not in the key: they change where and when rows are made, and not which.
    parallel: bool | int
    concurrency: int | None = field(default=None, kw_only=True)

    method: ClassVar[str]  # its name in `Pipe`, and in the key
    may_be_reused = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return (self.method, self.function, *filter(None, [self.batch_size]))

    def __str__(self) -> str:
        name = function_name(self.function.fn)
        options = {"parallel": self.parallel, "concurrency": self.concurrency}
        return call_text(self.method, name, batch_size=self.batch_size, **options)

    def outline(self) -> str:
        return call_text(self.method, "...", batch_size=self.batch_size)

    @property
    def gives_plain_rows(self) -> bool:
        return self.function.is_ours

    @property
    def scope(self) -> Scope:
        if not (self.parallel or self.concurrency):
            return Scope.ALL
        return Scope.BATCH if self.batch_size else Scope.ITEM

    @property
    def processes(self) -> int | None:
        return None if self.parallel is True else self.parallel or 1

    @property
    def calls_in_flight(self) -> int | None:
        return self.concurrency

    @property
    def columns_read(self) -> set[str] | None:
        from cachepipe.keys.subscripts import keys_read

        return None if self.batch_size or self.only_selects else keys_read(self.function.fn)

    def new_caller(self) -> Callable[[Any], Any]:
        """Return what one build calls, if it has calls in flight."""
        return self.function.fn

    def release(self, caller: Any) -> None:
        """Close what the caller holds open. It may be called again afterwards."""

    @property
    def lane_limit(self) -> int | None:
        """How many of the calls in flight may be of one lane."""
        return None

    def lane_of(self, item: object) -> Hashable:
        return None

    def bind(self, binder: "Binder") -> Self:
        return replace(self, function=self.function.fixed())

    def functions(self) -> list[Function]:
        return [self.function]


@frozen
class Map(Call):
    method = "map"


@frozen
class BatchedMap(Call):
    size: int

    method = "map"

    @property
    def batch_size(self) -> int:
        return self.size


@frozen
class FlatMap(Call):
    method = "flat_map"
    expands = True


@frozen
class Filter(Call):
    method = "filter"
    only_selects = True
    drops_items = True


def call_of(
    fn: Callable[[Any], Any],
    key: object,
    ignore: Names,
    parallel: object,
    concurrency: object,
    *,
    may_yield: bool = False,
) -> dict[str, Any]:
    """Check the arguments that every `Call` takes, and return them as its fields."""
    function = Function(fn, key, ignore, is_awaited=True)
    if is_async(fn):
        concurrency = _TASKS_BY_DEFAULT if concurrency is None else concurrency
        if not may_yield and any(map(inspect.isasyncgenfunction, (fn, type(fn).__call__))):
            raise TypeError(f"{function_name(fn)} yields its results, so give it to flat_map.")
    if concurrency is not None:
        concurrency = whole_number("concurrency", concurrency, 1)
    is_number = hasattr(parallel, "__index__") and type(parallel).__name__ != "bool"  # or NumPy's
    workers = whole_number("parallel", parallel) if is_number else bool(parallel)
    return {"function": function, "parallel": workers, "concurrency": concurrency}
