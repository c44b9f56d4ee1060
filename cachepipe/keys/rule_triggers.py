"""Cheap tests for what needs the `rules`, which most programs then never import."""

import functools
import importlib
import os
import sys
from types import FunctionType, MethodType, ModuleType

from cachepipe.keys.libraries import home_of, is_own_function
from cachepipe.keys.trace import Trace

IDENTITY_ATTRIBUTE = "__cachepipe_identity__"  # see datasets/identity.py

# By (top-level package, class name), so that no library is imported to recognise its objects.
_FAMILIES = {
    ("logging", "Logger"): "logger",
    ("logging", "LoggerAdapter"): "logger",
    ("logging", "Handler"): "logger",
    ("loguru", "Logger"): "logger",
    ("structlog", "BoundLoggerBase"): "logger",
    ("structlog", "BoundLoggerLazyProxy"): "logger",
    ("transformers", "PreTrainedTokenizerBase"): "transformers",
    ("tokenizers", "Tokenizer"): "tokenizers",
    ("tokenizers", "Model"): "tokenizer model",
    ("sentencepiece", "SentencePieceProcessor"): "sentencepiece",
    ("pydantic", "TypeAdapter"): "adapter",
    ("random", "Random"): "random",
    ("numpy", "Generator"): "random",
    ("numpy", "RandomState"): "random",
    ("torch", "Generator"): "random",
}

GLOBAL_READERS = frozenset({"globals", "__globals__", "f_globals", "eval", "exec", "query"})
MODULE_READERS = frozenset(
    {"getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller"}
    | {"getmembers", "getattr_static"}
)
LOCATORS = frozenset({"resolve_name", "locate", "import_string"})  # take "module.attribute"
IMPORTERS = LOCATORS | {"import_module", "__import__", "modules"}
ENVIRONMENT_READERS = frozenset({"environ", "getenv", "expandvars"})
# These parse `sys.argv` unless they are given a list.
FLAG_PARSERS = frozenset(
    {"parse_args", "parse_known_args", "parse_intermixed_args", "parse_known_intermixed_args"}
    | {"parse_args_into_dataclasses", "from_cli"}
)
FLAG_READERS = frozenset({"docopt", "Fire", "get_current_context", "orig_argv"})
FLAG_LIBRARIES = frozenset({"tyro"})
BYTES_READERS = frozenset({"environb", "getenvb"})
FORMATTERS = frozenset({"format", "format_map"})  # "{0.n}" reads an attribute
LOOKUPS = GLOBAL_READERS | IMPORTERS | ENVIRONMENT_READERS | FLAG_PARSERS
_SETTINGS_LIBRARIES = frozenset(
    {"pydantic_settings", "decouple", "environs", "environ", "dynaconf", "omegaconf"}
)
# Code that uses one of these is subject to the settings of another.
_SETTINGS_FROM = {"_decimal": "decimal", "torchaudio": "torch", "torchvision": "torch"}


def family_of(value: object) -> str | None:
    return _family_of_class(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _family_of_class(kind: type) -> str | None:
    for base in kind.__mro__:
        if family := _FAMILIES.get((str(base.__module__).partition(".")[0], base.__name__)):
            return family
    return None


def may_have_extras(trace: Trace) -> bool:
    return bool(
        trace.classes
        or trace.modules
        or trace.modules_in_sets
        or trace.wrappers
        or trace.if_named
        or trace.reads_annotations
        or trace.reads_docstrings
        or may_look_up(trace)
        or uses_csv(trace)
        or reads_flags(trace)
        or uses_settings_library(trace)
        or any(not trace.read_attributes.isdisjoint(vars(fn)) for fn, _ in trace.functions)
        or any(fn.__name__ == "<lambda>" and not has_code for fn, has_code in trace.functions)
        or any(library_parts(module, trace) for module, _ in trace.library_modules)
    )


def may_look_up(trace: Trace) -> bool:
    """Whether the code may reach something by a computed name."""
    return bool(
        trace.names & LOOKUPS
        or trace.names & BYTES_READERS
        or trace.read_by_partials
        or (trace.modules and trace.names & (MODULE_READERS | FORMATTERS))
        or any(reader_name(value) for _, value in trace.captured)
    )


def uses_csv(trace: Trace) -> bool:
    return bool(trace.libraries & {"csv", "_csv"}) or "dialect" in trace.names


def libraries_used(trace: Trace) -> set[str]:
    """Return the libraries whose settings the code is subject to."""
    return {_SETTINGS_FROM.get(name, name) for name in trace.libraries | trace.other_libraries}


def uses_settings_library(trace: Trace) -> bool:
    return not _SETTINGS_LIBRARIES.isdisjoint(trace.libraries)


def reads_flags(trace: Trace) -> bool:
    return bool(trace.names & FLAG_READERS or trace.libraries & FLAG_LIBRARIES)


def reader_name(value: object) -> str:
    """Recognise a reader under another name, as after `from os import environ as env`."""
    if value is os.environ:
        return "environ"
    if value is os.getenv:
        return "getenv"
    if value is importlib.import_module or value is getattr:
        return "getattr" if value is getattr else "import_module"
    name = getattr(value, "__name__", "") if type(value) is MethodType else ""
    return name if name in FLAG_PARSERS else ""


def library_parts(library: ModuleType, trace: Trace) -> dict[str, object]:
    """Return what the code names in a library, if the library's version does not cover it."""
    if library.__name__ == "cachepipe" and "datasets" in trace.names:
        library = importlib.import_module("cachepipe.datasets")
    if library.__name__ == "cachepipe.datasets":
        for name in trace.names.intersection(library.__all__):
            getattr(library, name)  # a constructor is loaded on first use
    parts = vars(library)
    return {name: parts[name] for name in sorted(trace.names) if _is_apart(parts.get(name))}


def _is_apart(part: object) -> bool:
    """Whether this is the user's patch, or a built-in dataset's constructor."""
    if type(part) is not FunctionType:
        return False
    if IDENTITY_ATTRIBUTE in vars(part):
        return True
    # A function that a library generated may claim a module that does not exist.
    return home_of(part) in sys.modules and is_own_function(part)
