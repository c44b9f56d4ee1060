"""Reading expressions back out of bytecode, to tell what a computed name may be.

An expression is addressed by the index of its last instruction. Whatever is not understood, such as
a conditional or an instruction of a newer Python, is unknown, and callers then assume the worst.
"""

import dis
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from cachepipe.keys import bytecode
from cachepipe.keys.captured_values import attributes_of

ANYTHING = ".*"
VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
_IGNORED = ("EXTENDED_ARG", "PRECALL", "NOP", "RESUME", "NOT_TAKEN")
_SYNONYMS = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_COMMON_CONSTANT": "LOAD_CONST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "FORMAT_SIMPLE": "FORMAT_VALUE",
}
_JUMPS = frozenset(dis.hasjrel)
_GETTERS = ("get", "pop", "setdefault")
_MOST_CHOICES = 1000


class Step(NamedTuple):
    op: str
    value: Any
    effect: int  # on the depth of the stack
    is_jump: bool = False
    is_target: bool = False


class Block:
    """One code object of a function: its body, or a function or comprehension within it."""

    def __init__(self, fn: FunctionType, code: CodeType, outer: "Block | None" = None) -> None:
        self.fn, self.code, self._outer = fn, code, outer
        self.steps = list(_steps(code))
        self._assigned: set[str] = (
            outer._assigned if outer else bytecode.assigned_variables(fn.__code__)
        )
        self.calls: dict[int, tuple[int, list[int]]] = {}  # by callee: the call, its arguments
        self.subscripts: dict[int, tuple[int, int]] = {}  # by container: the result, the key
        for at, step in enumerate(self.steps):
            if step.op == "CALL" and (ends := self.operands(at, step.value, and_before=True)):
                callee = ends[0] - (self.steps[ends[0]].op == "PUSH_NULL")
                self.calls[callee] = (at, ends[1:])
            elif step.op.endswith("_SUBSCR") and (ends := self.operands(at, 1, and_before=True)):
                self.subscripts[ends[0]] = (at, ends[1])

    def with_inner(self) -> Iterator["Block"]:
        yield self
        for constant in self.code.co_consts:
            if isinstance(constant, CodeType):
                yield from Block(self.fn, constant, self).with_inner()

    def operands(self, at: int, count: int, and_before: bool = False) -> list[int] | None:
        """Return the `count` expressions that an instruction takes, and perhaps the one before."""
        ends, end = [], at - 1
        for _ in range(count):
            ends.append(end)
            depth = 0
            while depth < 1:
                if end < 0 or self.steps[end].is_jump or self.steps[end + 1].is_target:
                    return None
                depth += self.steps[end].effect
                end -= 1
        if and_before and (end < 0 or self.steps[end + 1].is_target):
            return None
        return [end, *reversed(ends)] if and_before else ends[::-1]

    def key_in(self, container: int) -> tuple[int, int] | None:
        """Return the result and the key, if an expression is followed by `[key]` or `.get(key)`."""
        if (after := self.steps[container + 1]).op == "LOAD_ATTR" and after.value in _GETTERS:
            call, arguments = self.calls.get(container + 1, (0, []))
            return (call, arguments[0]) if arguments else None
        return self.subscripts.get(container)

    def is_only_called(self, at: int) -> bool:
        if at in self.calls:
            return True
        after = self.steps[at + 1]
        uses = [n for n, step in enumerate(self.steps) if step[:2] == ("LOAD_FAST", after.value)]
        is_tested = ("POP_JUMP", "TO_BOOL")  # as in `if fn is None:`
        return after.op == "STORE_FAST" and all(
            use in self.calls or self.steps[use + 1].op.startswith(is_tested) for use in uses
        )

    def values(self, at: int, depth: int = 0) -> list[Any] | None:
        """Return every object that an expression may give, or None if that is unknown."""
        step = self.steps[at]
        if depth > 8 or self.steps[at + 1].is_target:
            return None
        if step.op == "LOAD_CONST":
            return [step.value]
        if step.op == "LOAD_FAST" or (
            step.op == "LOAD_DEREF" and step.value in self.code.co_cellvars
        ):
            return self._local(step.value, depth + 1)
        if step.op in VARIABLE_LOADS:
            return self._captured(step, depth + 1)
        if step.op == "LOAD_ATTR" and (holders := self.values(at - 1, depth + 1)) is not None:
            with suppress(KeyError):
                return [_attributes(holder)[step.value] for holder in holders]
        if step.op == "BINARY_SUBSCR" and (ends := self.operands(at, 2)):
            tables, keys = (self.values(end, depth + 1) for end in ends)
            if tables is not None and all(type(table) in (dict, list, tuple) for table in tables):
                if keys is None:
                    return _items([t.values() if type(t) is dict else t for t in tables])
                with suppress(LookupError, TypeError):
                    return [table[key] for table in tables for key in keys]
        return None

    def pattern(self, at: int, depth: int = 0) -> str:
        """Return a regular expression that matches every text that an expression may give."""
        step = self.steps[at]
        known = self.values(at)
        if known is not None and all(type(each) in (str, int) for each in known):
            return f"(?:{'|'.join(re.escape(str(each)) for each in known)})"
        if depth > 8 or self.steps[at + 1].is_target:
            return ANYTHING
        if step.op == "LOAD_FAST" and (store := self._only_store(step.value)):
            return self.pattern(store - 1, depth + 1)
        if step.op == "FORMAT_VALUE" and step.effect == 0 and step.value in (None, (None, False)):
            return self.pattern(at - 1, depth + 1)
        if step.op == "BUILD_STRING" or step[:2] == ("BINARY_OP", "+"):
            ends = self.operands(at, step.value if step.op == "BUILD_STRING" else 2)
            return "".join(self.pattern(end, depth + 1) for end in ends) if ends else ANYTHING
        if step[:2] == ("BINARY_OP", "%") and (ends := self.operands(at, 2)):
            return self._template(ends[0], r"%(?:\(\w+\))?[^a-zA-Z%]*[a-zA-Z%]")
        for callee, (call, _) in self.calls.items():
            if call == at and self.steps[callee].op == "LOAD_ATTR":
                if self.steps[callee].value == "format":
                    return self._template(callee - 1, r"\{.*\}")
                if self.steps[callee].value in ("upper", "lower"):
                    return f"(?i:{self.pattern(callee - 1, depth + 1)})"
        return ANYTHING

    def _template(self, at: int, placeholder: str) -> str:
        known = self.values(at) or []
        if len(known) != 1 or not isinstance(known[0], str):
            return ANYTHING
        return ANYTHING.join(map(re.escape, re.split(placeholder, known[0])))

    def _captured(self, step: Step, depth: int) -> list[Any] | None:
        name, fn = step.value, self.fn
        if name in self._assigned or step.op == "LOAD_NAME":
            return None
        if step.op == "LOAD_GLOBAL":
            return [fn.__globals__[name]] if name in fn.__globals__ else None
        if self._outer is not None:
            if name in self._outer.code.co_cellvars:
                return self._outer._local(name, depth)
            return self._outer._captured(step, depth)
        with suppress(ValueError):  # not assigned yet
            return [(fn.__closure__ or ())[self.code.co_freevars.index(name)].cell_contents]
        return None

    def _only_store(self, name: str) -> int | None:
        code = self.code
        parameters = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 0b1100) * 2
        stores = [
            at
            for at, step in enumerate(self.steps)
            if step.op in ("STORE_FAST", "STORE_DEREF") and step.value == name
        ]
        if [step[:2] for step in self.steps].count(("LOAD_FAST_AND_CLEAR", name)) == 1:
            # From Python 3.12 a comprehension restores its variable, at its end and on an error.
            loops = [at for at in stores if self.steps[at - 1].op == "FOR_ITER"]
            stores = loops if len(stores) == 3 else stores
        is_certain = len(stores) == 1 and name not in code.co_varnames[:parameters]
        return stores[0] if is_certain else None

    def _local(self, name: str, depth: int) -> list[Any] | None:
        store = self._only_store(name)
        if store is None:
            return None
        if self.steps[store - 1].op != "FOR_ITER":
            return self.values(store - 1, depth)
        block, at = self, store - 2
        before = [step.op for step in self.steps[max(0, at - 5) : at + 1]]
        if "LOAD_FAST_AND_CLEAR" in before and "SWAP" in before[-2:]:
            start = at - before[::-1].index("LOAD_FAST_AND_CLEAR")
            if before[-1] == "GET_ITER":  # Python 3.15 makes the iterator last
                iterables = self.values(start - 1, depth)
                return None if iterables is None else _items(iterables)
            at = start - 1
        if self.steps[at].op != "GET_ITER":
            # A comprehension's first iterable is evaluated by the code around it.
            if self._outer is None or self.steps[at][:2] != ("LOAD_FAST", ".0"):
                return None
            block = self._outer
            made = next(n for n, step in enumerate(block.steps) if step.value is self.code)
            call = next((c for c, _ in block.calls.values() if block._starts_at(c, made)), None)
            if call is None:
                return None
            at = call - 1
        iterables = block.values(at - 1, depth)
        return None if iterables is None else _items(iterables)

    def _starts_at(self, call: int, code_load: int) -> bool:
        """Whether `call` runs the comprehension whose code is loaded at `code_load`."""
        if self.steps[call - 1].op != "GET_ITER":
            return False
        ends = self.operands(call, 1, and_before=True)
        return ends is not None and ends[0] in (code_load + 1, code_load + 2)


def _attributes(holder: object) -> dict[str, Any]:
    return dict(vars(holder)) if isinstance(holder, ModuleType | type) else attributes_of(holder)


def _items(containers: list[Any]) -> list[Any] | None:
    kinds: tuple[type, ...] = (list, tuple, set, frozenset, dict, type({}.values()))
    if all(type(each) in kinds and len(each) <= _MOST_CHOICES for each in containers):
        return [item for each in containers for item in each]
    return None


def _steps(code: CodeType) -> Iterator[Step]:
    """Yield instructions in a form that is the same for every version of Python."""
    is_target = False
    for each in dis.get_instructions(code):
        is_target = is_target or each.is_jump_target
        op, value = _SYNONYMS.get(each.opname, each.opname), each.argval
        if op in _IGNORED or op == "KW_NAMES":
            continue
        effect = dis.stack_effect(each.opcode, each.arg, jump=False)
        if op == "CALL":
            effect = -value - 1  # Python 3.11 splits it between PRECALL and CALL
        elif op == "BINARY_OP":
            op, value = ("BINARY_SUBSCR", None) if each.argrepr == "[]" else (op, each.argrepr)
        if op.count("_FAST") == 2:  # two instructions in one, as in STORE_FAST_LOAD_FAST
            for verb, name in zip(re.findall("LOAD|STORE", op), value, strict=True):
                yield Step(f"{verb}_FAST", name, 1 if verb == "LOAD" else -1, False, is_target)
                is_target = False
        else:
            yield Step(op, value, effect, each.opcode in _JUMPS, is_target)
        is_target = False
    yield Step("END", None, 0)
