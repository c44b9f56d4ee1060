"""What a function's bytecode does, and what it reaches for outside itself."""

import dis
from collections.abc import Iterable, Iterator
from types import CellType, CodeType
from typing import NamedTuple

_NESTED = next(bit for bit, name in dis.COMPILER_FLAG_NAMES.items() if name == "NESTED")
# Among the attributes of code that reads `_tokenizer` from something other than `self`. That is a
# transformers tokenizer's backend, while `self._tokenizer` and a global are the user's own names.
BACKEND = "._tokenizer"


class Reach(NamedTuple):
    globals: list[str]
    attributes: list[str]
    imports: list[tuple[str, tuple[str, ...], int]]  # module, from-list, level
    read_attributes: set[str]  # unlike `attributes`, without other names and most texts


class TwinMark:
    """The last constant of code that runs in place of the user's during a build."""

    def __init__(self, original: CodeType) -> None:
        self.original = original


def as_written(code: CodeType) -> CodeType:
    """Return the user's own code, if this is its twin. Keys and pickles never see a twin."""
    last = code.co_consts[-1] if code.co_consts else None
    return last.original if isinstance(last, TwinMark) else code


def behaviour(code: CodeType) -> tuple[object, ...]:
    """Leave out the file, the line numbers and the function's own name."""
    code = as_written(code)
    arguments = code.co_argcount + code.co_kwonlyargcount
    return (
        code.co_code,
        code.co_consts,
        code.co_names,
        code.co_varnames[:arguments],
        code.co_posonlyargcount,
        code.co_kwonlyargcount,
        code.co_flags & ~_NESTED,
        code.co_exceptiontable,
    )


def reach(code: CodeType) -> Reach:
    names: set[str] = set()
    attributes: set[str] = set()
    imports = []
    read: set[str] = set()
    for block in with_inner(code):
        attributes.update(block.co_names)
        # Text may name an attribute or a variable, as in getattr(settings, "size").
        attributes.update(_texts_in(block.co_consts))
        read.update(text for text in _texts_in(block.co_consts) if text.startswith("__"))
        listing = [instr for instr in dis.get_instructions(block) if instr.opname != "EXTENDED_ARG"]
        for at, instr in enumerate(listing):
            if instr.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(instr.argval)
            elif instr.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                read.add(instr.argval)
                if instr.argval == "_tokenizer" and not listing[at - 1].argrepr.endswith("self"):
                    attributes.add(BACKEND)
            elif instr.opname == "IMPORT_NAME":
                imports.append((instr.argval, listing[at - 1].argval or (), listing[at - 2].argval))
    return Reach(sorted(names), sorted(attributes), imports, read)


def assigned_variables(code: CodeType) -> set[str]:
    """Return the globals and the variables of enclosing functions that `code` assigns."""
    return {
        instr.argval
        for block in with_inner(code)
        for instr in dis.get_instructions(block)
        if instr.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        or (instr.opname in ("STORE_DEREF", "DELETE_DEREF") and instr.argval in code.co_freevars)
    }


def imported_as(code: CodeType) -> Iterator[tuple[str, str]]:
    """Yield each variable that an import statement assigns, with the dotted name that it gets."""
    for block in with_inner(code):
        module = name = ""
        for instr in dis.get_instructions(block):
            if instr.opname == "IMPORT_NAME":
                module, name = instr.argval, instr.argval.partition(".")[0]
            elif instr.opname == "IMPORT_FROM":
                is_alias = module.endswith(f".{instr.argval}")  # as in `import a.b as c`
                name = module if is_alias else f"{module}.{instr.argval}"
            elif name and instr.opname.startswith("STORE_"):
                yield instr.argval if isinstance(instr.argval, str) else instr.argval[0], name
                name = ""


def value_in(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it is not assigned yet
        return None


def texts(code: CodeType) -> Iterator[str]:
    for block in with_inner(code):
        yield from _texts_in(block.co_consts)


def _texts_in(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _texts_in(constant)


def with_inner(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and that of the functions, classes and comprehensions within it."""
    yield (code := as_written(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)
