"""What a task sees of the caller's process, besides the objects that it refers to."""

import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from cachepipe import settings
from cachepipe.sources import freshness
from cachepipe.workers import variables

Result = TypeVar("Result")


@dataclass
class Surroundings:
    """A worker keeps these with the task's code, and is put back as it was after each call.

    What a call changes holds for that task's later calls. A function may set something only once,
    as when it loads a model.
    """

    values: settings.Values
    in_libraries: dict[variables.Home, object]
    context: dict[ContextVar[Any], object] = field(default_factory=dict)
    script: ModuleType | None = None  # replaces `__main__`, if the task looks into that
    findings: dict[Path, freshness.Findings] | None = None  # the caller's checks of remote files

    @classmethod
    def here(cls) -> "Surroundings":
        return cls(
            settings.current(), variables.set_in_libraries(), findings=freshness.for_workers()
        )

    def run(self, work: Callable[[], Result]) -> Result:
        if self.findings is not None:
            freshness.inherit(self.findings)
            self.findings = None
        while self.in_libraries:
            home, value = self.in_libraries.popitem()
            with suppress(ImportError, AttributeError):  # a node may lack what the task never uses
                self.context[variables.found_at(home)] = value
        context, main = settings.copied_context(), sys.modules["__main__"]
        before = dict(context)
        sys.modules["__main__"] = self.script or main
        try:
            return context.run(self._run, work)
        finally:
            sys.modules["__main__"] = main
            self.context = {
                variable: value
                for variable, value in context.items()
                if variable not in before or before[variable] is not value
            }

    def _run(self, work: Callable[[], Result]) -> Result:
        for variable, value in self.context.items():
            variable.set(value)
        with settings.applied(self.values):
            try:
                return work()
            finally:
                self.values = settings.current()
