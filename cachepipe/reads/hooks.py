"""The calls that the rest of cachepipe makes for a watch. With no watch they do next to nothing."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from types import CodeType
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

# A file that is opened for "update" may be read or written. If it changes, the build wrote it.
Mode = Literal["read", "update", "write"]
F = TypeVar("F", bound=Callable[..., Any])


class Naming(NamedTuple):
    """The paths that the user's code gives to a library's function, or to a child process."""

    paths: list[str]
    callee: str = ""
    subjects: Sequence[str] = ()  # those in its first argument, which may be folders that it reads
    is_update: bool = False  # whether it opens them to write later, as with the mode "a"
    is_lenient: bool = False  # whether it goes on if one is missing
    is_command: bool = False


class Observer(Protocol):
    """What the rest of cachepipe needs of `observer.Observer`."""

    token: str  # names the build
    damage: Exception | None
    refuses_hash: bool
    latest_item: int | None  # what a thread that has no context of ours is taken to work on
    has_overlaps: bool  # whether several calls may be in flight

    def end_item(self) -> None: ...

    def take_stock(self, units: Collection[int]) -> None: ...

    def owns_this_thread(self) -> bool: ...

    def read_variable(self, name: str) -> None: ...

    def path_asked(self, path: str, is_in_cache: bool, folder: str | None) -> None: ...

    def opened(self, path: str, mode: Mode = "read", *, is_guarded: bool = False) -> None: ...

    def tested(self, path: str, is_presence_test: bool) -> None: ...

    def connected(self, database: str, is_read_only: bool) -> None: ...

    def named(self, naming: Naming) -> Callable[[bool], object]: ...

    def started_child(self, words: Iterable[Any], folder: str) -> None: ...

    def met(self, code: object) -> None: ...

    def stand_in_for(self, fn: Callable[..., Any]) -> Callable[..., Any]: ...


CALL_SITES: set[CodeType] = set()
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
# The observer for which this context runs nothing but a user's function. The tasks and threads that
# inherit it have no call site in their stacks.
in_users_call: ContextVar[Observer | None] = ContextVar("in_users_call", default=None)
# The number of the recorded item or batch that this context works on. See `uses.py`.
item: ContextVar[int | None] = ContextVar("item", default=None)
active: set[Observer] = set()  # in all threads
_NOT_SET: Any = object()


def observers() -> list[Observer]:
    """Return those of the builds whose functions this thread is working for."""
    if not active:
        return []
    if (own := observer.get(_NOT_SET)) is _NOT_SET:
        return [each for each in tuple(active) if each.owns_this_thread()]
    return [own] if own else []


def build_under_way() -> Observer | None:
    return next(iter(observers()), None)


def calls_user_code(fn: F) -> F:
    """Mark a function of ours, so that files opened beneath it are taken for the user's."""
    CALL_SITES.add(fn.__code__)
    return fn


def enter_users_call() -> None:
    """Take all that this context opens from now on for the user's."""
    in_users_call.set(observer.get())


def begin_item(unit: int | None) -> None:
    item.set(unit)
    if watching := observer.get():
        watching.latest_item = unit


def end_item() -> None:
    if item.get() is not None and (watching := observer.get()):
        watching.end_item()


def begin_overlapping() -> None:
    if watching := observer.get():
        watching.has_overlaps = True


def take_stock(units: Collection[int]) -> None:
    """Add to the `Uses` of these finished items the files that this process may hold in memory."""
    if units and (watching := observer.get()):
        with declared():
            watching.take_stock(units)


def watched(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Return what to call for a stage's function, which may be a reader such as `cv2.imread`."""
    return watching.stand_in_for(fn) if (watching := observer.get()) else fn


def note_path_asked(path: object, *, is_in_cache: bool, folder: str | None = None) -> None:
    """`folder` is the source that holds `path`, if that is a folder."""
    if watching := observer.get():
        watching.path_asked(str(path), is_in_cache, folder)


class declared:
    """Open a source within this block. It is in the key already.

    It is a class because `contextmanager` would add a tenth to the time of reading a small file.
    """

    def __enter__(self) -> None:
        self._token = observer.set(None)

    def __exit__(self, *_: object) -> None:
        observer.reset(self._token)
