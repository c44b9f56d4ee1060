"""The global random generators of Python, NumPy and torch.

One that the program seeded is an input of the code that draws from it. One that it did not seed
differs in every run, and any draws will do.
"""

import importlib
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from cachepipe.keys import bytecode, fields

ALL = "<global generators>"  # in `ignore`, for a function whose every call is seeded anew

_TORCH_DRAWS = frozenset(
    {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
    | {"bernoulli", "multinomial", "normal", "poisson", "dropout"}
    | {"bernoulli_", "exponential_", "normal_", "random_", "uniform_"}
)
_LARGEST_TORCH_SEED = 2**40  # torch seeds itself with 64 random bits, or with a constant above this


def library_of(value: object) -> str | None:
    """Return "random" or "numpy" if `value` is that library's global generator."""
    for library, module in (("random", "random"), ("numpy", "numpy.random")):
        draw = getattr(sys.modules.get(module), "shuffle", None)
        if draw is not None and getattr(draw, "__self__", None) is value:
            return library
    return None


def drawn_from(fn: FunctionType, reach: bytecode.Reach) -> Iterator[str]:
    """Yield the libraries whose generators `fn` reaches by a module, as in `np.random.rand`."""
    modules = _modules_of(fn, reach)
    for name, module in modules.items():
        top = module.__name__.partition(".")[0]
        if top == "torch" and not _TORCH_DRAWS.isdisjoint(reach.read_attributes):
            yield top
        elif top in ("random", "numpy"):
            for path in fields.paths_in(fn.__code__).get(name, ()):
                names = [module.__name__, *(a.name for a in path if a.kind == "attribute")]
                home, _, rest = ".".join(names).partition("random.")
                if home in ("", "numpy.") and _is_draw(f"{home}random", rest.partition(".")[0]):
                    yield top
    for module_name, from_list, _ in reach.imports:
        imported = from_list if module_name in ("random", "numpy.random") else ()
        if any(_is_draw(module_name, name) for name in imported):
            yield module_name.partition(".")[0]


def _modules_of(fn: FunctionType, reach: bytecode.Reach) -> dict[str, ModuleType]:
    """Return the modules that `fn` has in variables. For one that it imports, the name will do."""
    found = {name: fn.__globals__.get(name) for name in reach.globals}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        found[name] = bytecode.value_in(cell)
    if reach.imports:
        found |= {name: ModuleType(module) for name, module in bytecode.imported_as(fn.__code__)}
    return {name: value for name, value in found.items() if type(value) is ModuleType}


def _is_draw(module: str, name: str) -> bool:
    function = getattr(importlib.import_module(module), name, None)
    is_method = library_of(getattr(function, "__self__", None)) is not None
    return (is_method and name != "seed") or name in ("sample", "ranf")


def state_of(library: str) -> list[Any]:
    """Return a generator's state as plain values."""
    if library == "torch":
        torch = sys.modules.get("torch")
        return [torch.get_rng_state().numpy().tobytes()] if torch else []
    return state_in(_generator(library))


def set_state_of(library: str, state: list[Any]) -> None:
    if library != "torch":
        set_state_in(_generator(library), state)
    elif state:
        set_state_in(sys.modules["torch"].default_generator, state)


def state_in(generator: Any) -> list[Any]:
    """Return the state of any generator of the three libraries as plain values."""
    if hasattr(generator, "getstate"):
        return list(generator.getstate())
    if hasattr(generator, "initial_seed"):
        return [generator.get_state().numpy().tobytes()]
    is_legacy = hasattr(generator, "get_state")
    return [_plain(generator.get_state(False) if is_legacy else generator.bit_generator.state)]


def set_state_in(generator: Any, state: list[Any]) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(tuple(state))
    elif hasattr(generator, "initial_seed"):
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state[0]), dtype=torch.uint8))
    elif hasattr(generator, "set_state"):
        generator.set_state(state[0])
    else:
        generator.bit_generator.state = state[0]


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _plain(part) for name, part in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def _generator(library: str) -> Any:
    module = "random" if library == "random" else "numpy.random"
    return importlib.import_module(module).shuffle.__self__


def is_seeded(library: str) -> bool:
    if library == "torch":
        torch = sys.modules.get("torch")
        return torch is not None and bool(torch.initial_seed() < _LARGEST_TORCH_SEED)
    if library == "numpy":  # `seed` drops the entropy that the generator was made with
        return importlib.import_module("numpy.random").get_bit_generator().seed_seq is None
    from cachepipe.keys import twister

    return twister.was_seeded(state_of(library)[1][:-1])


def note_seeded(library: str) -> None:
    """Say that the generator's present state comes from a seed, however many draws ago."""
    if library == "random":
        from cachepipe.keys import twister

        twister.note_seeded(state_of(library)[1][:-1])
