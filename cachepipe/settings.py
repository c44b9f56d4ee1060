"""Global and per-thread settings that decide what a function returns.

Each is read as a value that pickles, so that it can be written in another thread or process. A
library that is not loaded has its defaults, and is imported only to write something else.
"""

import contextvars
import importlib
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

Values = dict[str, Any]  # by label. A setting that has its default is left out.

_DECIMAL = {
    "prec": 28,
    "rounding": "ROUND_HALF_EVEN",
    "Emin": -999999,
    "Emax": 999999,
    "capitals": 1,
    "clamp": 0,
    "traps": ["DivisionByZero", "InvalidOperation", "Overflow"],
}
_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "legacy": False,
}
_TORCH_PRINTING = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_DIALECT_FIELDS = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)
_INFERENCE_MODE = "torch's inference mode"


class _Setting(NamedTuple):
    label: str
    library: str
    default: object
    read: Callable[[Any], Any]  # takes the library
    write: Callable[[Any, Any], object]  # takes the library and a value
    # The part of a value that can change a function's results. Only that part enters a key.
    deciding: Callable[[Any], object] = lambda value: value
    is_per_thread: bool = False  # and not kept in a context variable, which a thread inherits


def _nothing(*_: object) -> None:
    return None


def _without(defaults: Mapping[str, object], options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in sorted(options) if options[name] != defaults.get(name)}


def _read_decimal(decimal: Any) -> object:
    context = decimal.getcontext()
    options = {name: getattr(context, name) for name in _DECIMAL}
    options["traps"] = sorted(signal.__name__ for signal, is_on in context.traps.items() if is_on)
    return _without(_DECIMAL, options)


def _write_decimal(decimal: Any, changes: dict[str, Any]) -> None:
    options: dict[str, Any] = _DECIMAL | changes
    options["traps"] = [getattr(decimal, name) for name in options["traps"]]
    decimal.setcontext(decimal.Context(**options, flags=[]))


def _read_numpy_errors(np: Any) -> object:
    modes = np.geterr()
    has_handler = not {"call", "log"}.isdisjoint(modes.values())
    return _without(_NUMPY_ERRORS, modes | {"call": np.geterrcall() if has_handler else None})


def _write_numpy_errors(np: Any, changes: dict[str, Any]) -> None:
    modes = _NUMPY_ERRORS | changes
    np.seterrcall(modes.pop("call", None))
    np.seterr(**modes)


def _read_autocast(torch: Any) -> object:
    return {
        device: str(torch.get_autocast_dtype(device)).removeprefix("torch.")
        for device in filter(torch.amp.is_autocast_available, _AUTOCAST_DEVICES)
        if torch.is_autocast_enabled(device)
    }


def _write_autocast(torch: Any, dtypes: dict[str, str]) -> None:
    for device in filter(torch.amp.is_autocast_available, _AUTOCAST_DEVICES):
        torch.set_autocast_enabled(device, device in dtypes)
        usual = "bfloat16" if device == "cpu" else "float16"
        torch.set_autocast_dtype(device, getattr(torch, dtypes.get(device, usual)))
    torch.clear_autocast_cache()


def _read_matmul(torch: Any) -> object:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for each backend, as torch allows from 2.9
        return [each.matmul.fp32_precision for each in (torch.backends.cuda, torch.backends.mkldnn)]


def _write_matmul(torch: Any, precision: str | list[str]) -> None:
    if isinstance(precision, str):
        torch.set_float32_matmul_precision(precision)
    else:
        backends = torch.backends
        backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision = precision


def _read_dialects(csv: Any) -> object:
    return {
        name: {field: getattr(csv.get_dialect(name), field) for field in _DIALECT_FIELDS}
        for name in csv.list_dialects()
    }


def _write_dialects(csv: Any, dialects: dict[str, Any]) -> None:
    for name in csv.list_dialects():
        csv.unregister_dialect(name)
    for name, fields in dialects.items():
        csv.register_dialect(name, **fields)


_SETTINGS = (
    _Setting("the decimal context", "decimal", {}, _read_decimal, _write_decimal),
    _Setting(
        "NumPy's error handling",
        "numpy",
        {},
        _read_numpy_errors,
        _write_numpy_errors,
        deciding=lambda modes: [kind for kind, mode in modes.items() if mode == "raise"],
    ),
    _Setting(
        "NumPy's print options",
        "numpy",
        {},
        lambda np: _without(_NUMPY_PRINTING, np.get_printoptions()),
        lambda np, changes: np.set_printoptions(**_NUMPY_PRINTING | changes),
    ),
    _Setting(
        "torch's default dtype",
        "torch",
        "float32",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    _Setting(
        "torch's default device",
        "torch",
        "cpu",
        lambda torch: str(torch.get_default_device()),
        lambda torch, device: torch.set_default_device(None if device == "cpu" else device),
        deciding=lambda device: device.partition(":")[0],  # so that all ranks share one build
        is_per_thread=True,
    ),
    _Setting(
        _INFERENCE_MODE,
        "torch",
        False,
        lambda torch: torch.is_inference_mode_enabled(),
        _nothing,  # it has no setter, so `applied` enters it
        deciding=_nothing,
        is_per_thread=True,
    ),
    _Setting(
        "torch's grad mode",
        "torch",
        True,
        lambda torch: torch.is_grad_enabled(),
        lambda torch, is_on: torch.set_grad_enabled(is_on),
        deciding=_nothing,
        is_per_thread=True,
    ),
    _Setting("torch's autocast", "torch", {}, _read_autocast, _write_autocast, is_per_thread=True),
    _Setting("torch's matmul precision", "torch", "highest", _read_matmul, _write_matmul),
    _Setting(
        "torch's deterministic flag",
        "torch",
        (False, False),
        lambda torch: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda torch, flags: torch.use_deterministic_algorithms(flags[0], warn_only=flags[1]),
        deciding=lambda flags: flags[0],
    ),
    _Setting(
        "torch's print options",
        "torch",
        {},
        lambda torch: _without(_TORCH_PRINTING, vars(torch._tensor_str.PRINT_OPTS)),
        lambda torch, changes: torch.set_printoptions(**_TORCH_PRINTING | changes),
    ),
    # The two limits decide only whether a call fails. Dialects and arguments have no default to
    # leave out, and a fingerprint has its own rules for them.
    _Setting(
        "csv's field size limit",
        "csv",
        128 * 1024,
        lambda csv: csv.field_size_limit(),
        lambda csv, limit: csv.field_size_limit(limit),
        deciding=_nothing,
    ),
    _Setting(
        "the recursion limit",
        "sys",
        1000,
        lambda _: sys.getrecursionlimit(),
        lambda _, limit: sys.setrecursionlimit(limit),
        deciding=_nothing,
    ),
    _Setting("csv's dialects", "csv", None, _read_dialects, _write_dialects, deciding=_nothing),
    _Setting(
        "sys.argv",
        "sys",
        None,
        lambda _: list(sys.argv),
        lambda _, arguments: sys.argv.__setitem__(slice(None), arguments),
        deciding=_nothing,
    ),
)
_PER_THREAD = tuple(setting for setting in _SETTINGS if setting.is_per_thread)


def _chosen(per_thread: bool) -> tuple[_Setting, ...]:
    if per_thread:
        return _PER_THREAD
    importlib.import_module("csv")  # its dialects have no default that could stand for them
    return _SETTINGS


def current(*, per_thread: bool = False) -> Values:
    """Return the settings that differ from their defaults, or only those that a thread owns."""
    return _read(_chosen(per_thread))


def deciding(libraries: Container[str]) -> Values:
    """Return what is set in these libraries that can change a function's results."""
    chosen = [s for s in _SETTINGS if s.library in libraries and s.deciding is not _nothing]
    values = _read(chosen)
    parts = {s.label: s.deciding(values[s.label]) for s in chosen if s.label in values}
    return {label: part for label, part in parts.items() if part}


@contextmanager
def applied(values: Values, *, per_thread: bool = False) -> Iterator[None]:
    """Run a block under what `current` returned, and then undo that and the block's own changes."""
    chosen = _chosen(per_thread)
    with ExitStack() as stack:
        if values.get(_INFERENCE_MODE):
            stack.enter_context(importlib.import_module("torch").inference_mode())
        stack.callback(_write, chosen, _read(chosen))
        _write(chosen, values)
        yield


def copied_context() -> contextvars.Context:
    """Copy the context variables, and also the decimal context, which is changed in place."""
    context = contextvars.copy_context()
    if decimal := _loaded("decimal"):
        context.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
    return context


def _loaded(library: str) -> Any:
    """Return a library, unless it is not imported or another thread is still importing it."""
    module = sys.modules.get(library)
    spec = getattr(module, "__spec__", None)
    return None if spec is None or getattr(spec, "_initializing", False) else module


def _read(chosen: Iterable[_Setting]) -> Values:
    values = {}
    for setting in chosen:
        if library := _loaded(setting.library):
            # Asking for a CUDA default device fails in a forked process, where it is of no use.
            with suppress(RuntimeError):
                if (value := setting.read(library)) != setting.default:
                    values[setting.label] = value
    return values


def _write(chosen: tuple[_Setting, ...], values: Values) -> None:
    present = _read(chosen)
    for setting in chosen:
        value = values.get(setting.label, setting.default)
        if value != present.get(setting.label, setting.default):
            setting.write(importlib.import_module(setting.library), value)
