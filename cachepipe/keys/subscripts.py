"""Which keys of its argument a function can read, as far as its code proves it."""

from types import FunctionType

from cachepipe.keys.bytecode import as_written
from cachepipe.keys.instructions import listing_of

# These reach a local variable with no instruction that names it.
_SEE_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "query"}


def keys_read(fn: object) -> set[str] | None:
    """Return the keys, if the first argument is used only as `row["key"]` or `row.get("key")`."""
    if type(fn) is not FunctionType:
        return None
    code = as_written(fn.__code__)
    name = code.co_varnames[0] if code.co_argcount else None
    if name is None or name in code.co_cellvars or not _SEE_LOCALS.isdisjoint(code.co_names):
        return None
    listing, keys = list(listing_of(code)), set()
    for at, instruction in enumerate(listing):
        if "FAST" not in instruction.op or instruction.value != name:
            continue
        match [each[:2] for each in listing[at : at + 5]]:
            case (
                [("LOAD_FAST", _), ("LOAD_CONST", str(key)), ("BINARY_SUBSCR", _), *_]
                | [
                    ("LOAD_FAST", _),
                    ("LOAD_ATTR", "get"),
                    ("LOAD_CONST", str(key)),
                    ("CALL", 1),
                    *_,
                ]
                | [
                    ("LOAD_FAST", _),
                    ("LOAD_ATTR", "get"),
                    ("LOAD_CONST", str(key)),
                    ("LOAD_CONST", _),
                    ("CALL", 2),
                ]
            ):
                keys.add(key)
            case _:
                return None
    return keys
