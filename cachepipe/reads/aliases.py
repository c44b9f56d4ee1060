"""Twins of functions whose source is lost, as in a console, or has been edited since it was loaded.

Their instructions stay as they are. A global through which they reach a library's reader, such as
`cv2` in `cv2.imread(path)`, is renamed to an alias that watches that reader.
"""

import builtins
import dis
import itertools
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cachepipe.keys import bytecode
from cachepipe.reads import callees

Chain = tuple[str, ...]  # the attributes that are read, one of another, from a global
Wrap = Callable[[Any], Any]

_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD")
_numbers = itertools.count()


class _Alias:
    """Gives a module's or a class's attributes as they are, except on the way to a reader."""

    __slots__ = ("__owner", "__stand_ins")

    def __init__(self, owner: object, stand_ins: dict[str, object]) -> None:
        self.__owner, self.__stand_ins = owner, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self.__stand_ins.get(name) or getattr(self.__owner, name)


class _Mark(bytecode.TwinMark):
    def __init__(self, original: CodeType, aliases: dict[str, tuple[object, object]]) -> None:
        super().__init__(original)
        self._values = {name: (value, value) for name, (value, _) in aliases.items()}
        # Among the builtins, an alias is found as a global is, and no key comes across it.
        vars(builtins).update({name: alias for name, (_, alias) in aliases.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mark, (self.original, self._values)  # for a pool that the function starts


def twin_without_source(fn: FunctionType, wrap: Wrap) -> CodeType:
    """Return the function's own code if it names no reader."""
    code = bytecode.as_written(fn.__code__)
    aliases = {}
    for name, chains in _chains_in(code).items():
        value = fn.__globals__.get(name)
        if (alias := _stand_in(value, chains, wrap)) is not value:
            aliases[name] = f"{name} (watched {next(_numbers)})", value, alias
    has_builtins = getattr(fn, "__builtins__", None) is vars(builtins)
    return _renamed(code, aliases) if aliases and has_builtins else code


def _chains_in(code: CodeType) -> dict[str, set[Chain]]:
    """Leave out a global whose name is also used otherwise, as renaming would change that too."""
    chains: dict[str, set[Chain]] = defaultdict(set)
    others: set[str] = set()
    for block in bytecode.with_inner(code):
        listing = [instr for instr in dis.get_instructions(block) if instr.opname != "EXTENDED_ARG"]
        for at, instr in enumerate(listing):
            if instr.opname == "LOAD_GLOBAL":
                after = itertools.islice(listing, at + 1, None)
                reads = itertools.takewhile(lambda each: each.opname in _ATTRIBUTE_READS, after)
                chains[instr.argval].add(tuple(each.argval for each in reads))
            elif instr.opcode in dis.hasname:
                others.add(instr.argval)
    return {name: chains[name] for name in chains.keys() - others}


def _stand_in(value: Any, chains: set[Chain], wrap: Wrap) -> object:
    if chains == {()}:
        # A class may be used as one, as in `isinstance`.
        is_reader = callees.is_routine(value) and callees.is_reader(callees.name_of(value))
        return wrap(value) if is_reader and not callees.is_transparent(value) else value
    if () in chains or not isinstance(value, ModuleType | type):
        return value
    stand_ins = {}
    for name in {chain[0] for chain in chains}:
        member = getattr(value, name) if name in dir(value) else None
        rests = {chain[1:] for chain in chains if chain[0] == name}
        if name.startswith("__"):  # an alias has such attributes of its own
            return value
        if (stand_in := _stand_in(member, rests, wrap)) is not member:
            stand_ins[name] = stand_in
    return _Alias(value, stand_ins) if stand_ins else value


def _renamed(code: CodeType, aliases: dict[str, tuple[str, object, object]]) -> CodeType:
    mark = _Mark(code, {new: (value, alias) for new, value, alias in aliases.values()})
    constants = (_renamed(c, aliases) if isinstance(c, CodeType) else c for c in code.co_consts)
    names = tuple(aliases[name][0] if name in aliases else name for name in code.co_names)
    return code.replace(co_names=names, co_consts=(*constants, mark))
