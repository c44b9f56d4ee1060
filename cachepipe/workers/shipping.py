"""Sending the user's code to a worker as it is now, and getting results back.

A worker that imported that code would miss what was set since the import, or see a later edit, and
so compute rows that the key does not describe.
"""

import functools
import gc
import importlib
import importlib.util
import io
import pickle
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from cachepipe.errors import CachepipeError
from cachepipe.keys import Function, bytecode, tokenizer_copies, tokenizer_settings
from cachepipe.keys.libraries import is_library
from cachepipe.keys.rule_triggers import family_of
from cachepipe.workers import computed, variables
from cachepipe.workers.failures import Failure, reporting_dead_workers
from cachepipe.workers.surroundings import Surroundings

_CACHED_FUNCTION = type(functools.cache(id))
_shipping = threading.Lock()


class Shipment(NamedTuple):
    data: bytes
    classes: list[type]  # the user's, which results refer to by their number


class _Unpacked(NamedTuple):
    value: Any
    classes: list[type]
    surroundings: Surroundings


def ship_task(task: object, *, follows_computed_names: bool = True) -> Shipment:
    """Pickle a task with the settings of the thread that calls this."""
    return ship(task, Surroundings.here(), follows_computed_names)


def ship(
    value: object, surroundings: Surroundings | None = None, follows_computed_names: bool = True
) -> Shipment:
    with _shipping:
        already = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for name, module in sys.modules.copy().items()
            if "." not in name and name not in already and not is_library(name)
            if isinstance(module, ModuleType) and module.__name__ == name
        ]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            pickler = _Sender(stream := io.BytesIO())
            pickler.dump(value)
            pickler.dump(surroundings or Surroundings({}, {}))
            pickler.dump_the_rest(follows_computed_names)
            pickler.dump(pickler.classes)
            return Shipment(stream.getvalue(), pickler.classes)
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


class _Sender(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.classes: list[type] = []
        self._imported: list[ModuleType] = []
        self._variables: list[ContextVar[Any]] = []
        self._stages: list[object] = []  # the functions that were given to stages
        self._computing: list[object] = []  # functions that may compute a name

    def dump_the_rest(self, follows_computed_names: bool) -> None:
        """Write what the pickled code needs and does not refer to. That may in turn need more."""
        modules = walked = 0
        while True:
            if modules < len(self._imported):
                self.dump(("module", self._imported[modules]))
                modules += 1
            elif self._variables:
                variable = self._variables.pop()
                self.dump(("variable", variable, variable.get()))
            elif follows_computed_names and walked < len(self._computing):
                walked = len(self._computing)
                reached = computed.reached_by([*self._stages, *self._computing])
                self._imported += [each for each in reached.modules if each not in self._imported]
                for fn, found in reached.globals:
                    self.dump(("globals", fn, found))
                if reached.script:
                    self.dump(("script", reached.script))
            else:
                return

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and not is_library(value.__module__):
            self.classes.append(value)
        elif isinstance(value, _CACHED_FUNCTION) and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())  # else sent by name
        elif isinstance(value, FunctionType) and not is_library(value.__module__ or ""):
            self._note_function(value)
        elif isinstance(value, Function):
            self._stages.append(value.fn)
        elif isinstance(value, ContextVar):
            if variables.has_value_to_send(value):
                self._variables.append(value)
            return variables.recipe_of(value)
        elif isinstance(value, CodeType):  # cloudpickle drops its file, which a traceback needs
            recipe = self.dispatch_table[CodeType](bytecode.as_written(value))
            return _code_in_file, (*recipe, value.co_filename)
        elif family_of(value) in tokenizer_settings.FAMILIES:
            return tokenizer_copies.recipe_of(value)
        return super().reducer_override(value)

    def _note_function(self, fn: FunctionType) -> None:
        package, reach = fn.__globals__.get("__package__"), bytecode.reach(fn.__code__)
        if computed.may_compute_names(fn, reach.attributes):
            self._computing.append(fn)
        for name, _, level in reach.imports:
            with suppress(ImportError):
                top = importlib.util.resolve_name("." * level + name, package).partition(".")[0]
                if not is_library(top):
                    self._imported += [
                        module
                        for loaded, module in sys.modules.copy().items()
                        if loaded.partition(".")[0] == top and module not in self._imported
                    ]


def _code_in_file(make: Any, arguments: tuple[Any, ...], file: str) -> Any:
    return make(*arguments).replace(co_filename=file)


def _cached(fn: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(fn)


def run_shipped(task: bytes, argument: bytes, is_our_process: bool = False) -> bytes:
    """Return the pickled result, or a pickled `Failure`."""
    classes: list[type] = []
    try:
        is_first_task = not _task_of.cache_info().currsize
        fn, first, surroundings = _task_of(task)
        if is_our_process and is_first_task:
            gc.freeze()  # loky collects every second, which would walk all that the task imported
        value, second, own = _unpacked(argument)
        classes = first + second

        def work() -> bytes:
            for variable, held in own.context.items():
                variable.set(held)
            return _dump_result(fn(value), classes)

        return surroundings.run(work)
    except BaseException as error:
        failure = Failure.of(error, lambda v: _load_result(_dump_result(v, classes), classes))
        return _dump_result(failure, classes)


def _dump_result(result: object, classes: list[type]) -> bytes:
    """The user's classes go by number: one that came back by value would overwrite the caller's."""
    numbers = {id(cls): number for number, cls in enumerate(classes)}

    class Returner(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in numbers:
                return _callers_class, (numbers[id(value)],)
            return super().reducer_override(value)

    try:
        Returner(stream := io.BytesIO()).dump(result)
    except pickle.PicklingError as error:
        if not isinstance(error.__cause__, RecursionError):
            raise
        raise CachepipeError(
            "A parallel stage gave an item that is nested too deeply for pickle, so it cannot "
            "leave its worker. Flatten the item, or take parallel=True off that stage."
        ) from None
    return stream.getvalue()


def _load_result(data: bytes, classes: list[type]) -> Any:
    class Receiver(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return classes.__getitem__ if found is _callers_class else found

    return Receiver(io.BytesIO(data)).load()


class Delivery(Future[Any]):
    """The result or the exception of a shipped task, in the caller's own classes."""

    def __init__(self, work: Future[bytes], task: Shipment, argument: Shipment) -> None:
        super().__init__()
        self._work: Future[bytes] | None = work
        self._classes = task.classes + argument.classes
        self.set_running_or_notify_cancel()
        work.add_done_callback(self._receive)

    def cancel(self) -> bool:
        return (work := self._work) is not None and work.cancel()

    def _receive(self, work: Future[bytes]) -> None:
        self._work = None  # it refers back to this, and a cycle would keep the result alive
        try:
            with reporting_dead_workers():
                result = _load_result(work.result(), self._classes)
            if isinstance(result, Failure):
                self.set_exception(result.restored())
            else:
                self.set_result(result)
        except BaseException as error:
            self.set_exception(error)


def _callers_class(number: int) -> type:
    raise NotImplementedError("Only a Delivery knows the caller's classes.")


def _unpacked(data: bytes) -> _Unpacked:
    load = pickle.Unpickler(io.BytesIO(data)).load
    value, surroundings = load(), load()
    while isinstance(following := load(), tuple):
        match following:
            case "module", module:
                sys.modules[module.__name__] = module
            case "variable", variable, held:
                surroundings.context[variable] = held
            case "globals", fn, found:
                fn.__globals__.update(found)
            case "script", parts:
                surroundings.script = ModuleType("__main__")
                vars(surroundings.script).update(parts)
    return _Unpacked(value, following, surroundings)


_task_of = functools.lru_cache(maxsize=16)(_unpacked)
