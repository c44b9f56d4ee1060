"""What a fingerprint met on its walk, and what the `rules` find from that."""

from types import FunctionType, ModuleType
from typing import Any, Literal

_SIGNATURE_TYPES = frozenset({"annotation", "return_annotation"})


class Extra:
    """Something that decides a function's results, and that a walk of its code does not reach.

    A "captured" extra is treated like a global variable, so `key=` replaces it unless it is code.
    A "code" extra is replaced by a version. A "definition" counts unless both are given. A "helper"
    is identified by its code alone, without the values that it reads.
    """

    def __init__(
        self,
        name: str,
        value: object,
        kind: Literal["captured", "helper", "code", "definition"] = "captured",
        *,
        label: str = "",
        is_guess: bool = False,
    ) -> None:
        self.name = name  # only what follows its last dot is hashed, as file names enter no key
        self.value = value
        self.kind = kind
        self.label = label
        self.is_guess = is_guess  # the function could reach it, but nothing says that it does


class Trace:
    """In each list of pairs, the flag says whether code counted there: no version replaced it."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # all names and texts in the code, and captured texts
        self.read_attributes: set[str] = set()
        self.functions: list[tuple[FunctionType, bool]] = []  # the user's
        self.classes: list[tuple[type, bool]] = []
        self.modules: list[tuple[ModuleType, bool]] = []
        self.modules_in_sets: list[tuple[ModuleType, bool]] = []
        self.library_modules: list[tuple[ModuleType, bool]] = []
        self.wrappers: list[tuple[Any, bool]] = []  # partials, and what decorators returned
        self.library_closures: list[FunctionType] = []
        self.generators: set[str] = set()  # the libraries whose global generators it draws from
        self.calls_hash = False
        self.libraries: set[str] = set()
        self.other_libraries: set[str] = set()  # of arrays, sets' members and replaced values
        self.captured: list[tuple[str, object]] = []
        self.module_uses: list[int] = []  # a module's id, for each time that it was met
        self.imported: list[tuple[str, object]] = []  # modules that a function imports
        self.parts: set[tuple[str, str]] = set()  # (namespace, name) of those that were hashed
        self.computed: dict[int, set[str]] = {}  # what a computed name may be, by its scope's id
        self.computed_modules: dict[str, ModuleType] = {}  # the user's, imported by a call
        self.read_by_partials: list[object] = []  # as in `partial(getattr, helpers)`
        self.code: dict[tuple[int, bool], tuple[int, object]] = {}  # by id: its number, itself
        self.if_named: list[tuple[tuple[str, ...], Extra]] = []  # counts if code has all the names

    @property
    def reads_annotations(self) -> bool:
        return bool(
            "__annotations__" in self.read_attributes
            or self.names & {"get_type_hints", "get_annotations"}
            or ("signature" in self.names and self.read_attributes & _SIGNATURE_TYPES)
        )

    @property
    def reads_docstrings(self) -> bool:
        return "__doc__" in self.read_attributes or "getdoc" in self.names

    def has_seen(self, code: object) -> bool:
        return (id(code), True) in self.code
