"""Which instruction takes which value, to tell what literal text a computed name starts with.

Only straight runs of common instructions are followed. After a jump or any other instruction,
nothing is known, and the caller then counts the whole module.
"""

from contextlib import suppress
from types import CodeType, FunctionType
from typing import NamedTuple

from cachepipe.keys import bytecode
from cachepipe.keys.instructions import VARIABLE_LOADS, listing_of

UNKNOWN = object()


class Prefix(NamedTuple):
    """What is known of a computed name. The default matches every name."""

    text: str = ""
    is_whole: bool = False

    def matches(self, name: str) -> bool:
        return name == self.text if self.is_whole else name.startswith(self.text)

    @property
    def is_clue(self) -> bool:
        """Whether it rules out most names, as "" and "_" do not."""
        return self.is_whole or bool(self.text.strip("_"))


class Block:
    """A function's body, or a function or comprehension within it.

    A value is addressed by the index of the instruction that makes it.
    """

    def __init__(self, fn: FunctionType, code: CodeType) -> None:
        self.fn, self.code = fn, code
        self.listing = list(listing_of(code))
        self._operands: dict[int, list[int]] = {}
        stack: list[int] = []
        for at, instr in enumerate(self.listing):
            if instr.is_target or instr.takes is None or instr.takes > len(stack):
                stack.clear()
            if instr.takes is not None:
                if instr.takes <= len(stack):
                    self._operands[at] = [stack.pop() for _ in range(instr.takes)][::-1]
                stack.append(at)

    def used_by(self, at: int, op: str) -> tuple[int, list[int]] | None:
        """If an `op` takes this value first, return its result and its other operands."""
        for user, operands in self._operands.items():
            if operands[:1] == [at] and self.listing[user].op == op:
                return user, operands[1:]
        return None

    def start_of(self, at: int) -> int:
        """Return the first instruction of the expression that makes a value."""
        while operands := self._operands.get(at):
            at = operands[0]
        return at

    def names_in(self, at: int) -> list[str]:
        """Return `self` and `counts` for the value of `self.counts[word]`."""
        names = []
        while True:
            if self.listing[at].op in (*VARIABLE_LOADS, "LOAD_ATTR"):
                names.append(self.listing[at].value)
            if not (operands := self._operands.get(at)):
                return names
            at = operands[0]

    def key_in(self, mapping: int) -> tuple[int, int] | None:
        """Return the result and the key, if a value is followed by `[key]` or `.get(key)`."""
        if self.listing[mapping + 1][:2] in (("LOAD_ATTR", "get"), ("LOAD_ATTR", "setdefault")):
            found = self.used_by(mapping + 1, "CALL")
        else:
            found = self.used_by(mapping, "BINARY_SUBSCR")
        return (found[0], found[1][0]) if found and found[1] else None

    def is_only_called(self, at: int) -> bool:
        """Whether a value is called at once, or put in a variable that is only called or tested."""
        if (after := self.listing[at + 1]).op != "STORE_FAST":
            return self.used_by(at, "CALL") is not None
        uses = [
            n for n, instr in enumerate(self.listing) if instr[:2] == ("LOAD_FAST", after.value)
        ]
        tests = ("POP_JUMP", "TO_BOOL")
        return all(
            self.used_by(n, "CALL") or self.listing[n + 1].op.startswith(tests) for n in uses
        )

    def constant(self, at: int) -> object:
        """Return a literal, or a captured variable that the function does not assign."""
        op, value, *_ = self.listing[at]
        fn = self.fn
        if op == "LOAD_CONST":
            return value
        if op in ("LOAD_GLOBAL", "LOAD_DEREF") and value not in bytecode.assigned_variables(
            fn.__code__
        ):
            if op == "LOAD_GLOBAL":
                return fn.__globals__.get(value, UNKNOWN)
            if self.code is bytecode.as_written(fn.__code__) and fn.__closure__:
                with suppress(ValueError):  # it is a local variable, or is not assigned yet
                    return fn.__closure__[self.code.co_freevars.index(value)].cell_contents
        return UNKNOWN

    def method_called(self, at: int) -> str | None:
        """Return "split" for the value of `line.split()`."""
        if self.listing[at].op != "CALL" or at not in self._operands:
            return None
        callee = self.listing[self._operands[at][0]]
        return callee.value if callee.op == "LOAD_ATTR" else None

    def prefix(self, at: int) -> Prefix:
        instr, operands = self.listing[at], self._operands.get(at)
        if type(text := self.constant(at)) is str:
            return Prefix(text, is_whole=True)
        if not operands:
            return Prefix()
        if instr.op in ("BUILD_STRING", "FORMAT_VALUE") or instr[:2] == ("BINARY_OP", "+"):
            joined = ""
            for part in map(self.prefix, operands):
                joined += part.text
                if not part.is_whole:
                    return Prefix(joined)
            return Prefix(joined, is_whole=True)
        if instr[:2] == ("BINARY_OP", "%"):
            return Prefix(self.prefix(operands[0]).text.partition("%")[0])
        if self.method_called(at) == "format" and (template := self._operands.get(operands[0])):
            return Prefix(self.prefix(template[0]).text.partition("{")[0])
        return Prefix()


def blocks_of(fn: FunctionType) -> list[Block]:
    return [Block(fn, code) for code in bytecode.with_inner(fn.__code__)]
