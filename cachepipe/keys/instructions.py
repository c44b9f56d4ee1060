"""Bytecode in a form that is the same for every version of Python."""

import dis
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
SIMPLE_LOADS = (*VARIABLE_LOADS, "LOAD_CONST")

_SKIPPED = ("EXTENDED_ARG", "PRECALL", "KW_NAMES", "PUSH_NULL", "NOP", "RESUME", "NOT_TAKEN")
_SYNONYMS = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_COMMON_CONSTANT": "LOAD_CONST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "FORMAT_SIMPLE": "FORMAT_VALUE",
}
# How many values an instruction takes from the stack. Each of these leaves one there.
_TAKES = {
    **dict.fromkeys(SIMPLE_LOADS, 0),
    **dict.fromkeys(("LOAD_ATTR", "FORMAT_VALUE"), 1),
    **dict.fromkeys(("BINARY_OP", "BINARY_SUBSCR", "LIST_EXTEND"), 2),
}


class Instruction(NamedTuple):
    op: str
    value: Any
    takes: int | None  # None if the instruction is not understood
    is_target: bool  # of a jump
    has_keywords: bool = False  # of a call


def listing_of(code: CodeType) -> Iterator[Instruction]:
    is_target = has_keywords = False
    for each in dis.get_instructions(code):
        is_target = is_target or each.is_jump_target
        op, value = _SYNONYMS.get(each.opname, each.opname), each.argval
        has_keywords = has_keywords or op in ("KW_NAMES", "CALL_KW")
        if op in _SKIPPED:
            continue
        if op == "BINARY_OP":
            op, value = ("BINARY_SUBSCR", None) if each.argrepr == "[]" else (op, each.argrepr)
        if op.count("_FAST") == 2:  # two instructions in one, as in STORE_FAST_LOAD_FAST
            for verb, name in zip(re.findall("LOAD|STORE", op), value, strict=True):
                yield Instruction(f"{verb}_FAST", name, _TAKES.get(f"{verb}_FAST"), is_target)
                is_target = False
        elif op in ("CALL", "CALL_KW"):  # the callee, its arguments, and perhaps their names
            yield Instruction("CALL", value, 1 + value + (op == "CALL_KW"), is_target, has_keywords)
            has_keywords = False
        elif op in ("BUILD_STRING", "BUILD_LIST", "BUILD_TUPLE", "BUILD_MAP"):
            yield Instruction(op, value, 2 * value if op == "BUILD_MAP" else value, is_target)
        elif op == "FORMAT_VALUE" and each.arg:  # with a conversion or a format, as in {x!r:>5}
            yield Instruction("FORMAT_WITH_SPEC", value, None, is_target)
        else:
            yield Instruction(op, value, _TAKES.get(op), is_target)
        is_target = False
    yield Instruction("END", None, None, False)
