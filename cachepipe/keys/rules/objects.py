"""Libraries' objects whose pickles hold state that does not decide their results."""

from typing import Any

from cachepipe.keys.bytecode import BACKEND
from cachepipe.keys.libraries import home_of, is_library
from cachepipe.keys.rules.annotations import Types
from cachepipe.keys.tokenizer_settings import unpickled_settings
from cachepipe.keys.trace import Extra, Trace

_TOKENIZER_BOOKKEEPING = frozenset({"deprecation_warnings", "verbose"})
# A fast tokenizer's backend holds its vocabulary, wherever that was loaded from.
_TOKENIZER_ORIGIN = frozenset(
    {"name_or_path", "is_local", "local_files_only", "files_loaded", "tokenizer_object"}
    | {"vocab", "_vocab", "merges", "_merges", "tokenizer_padding", "tokenizer_truncation"}
)


def recipe_of(family: str, value: Any, trace: Trace) -> tuple[object, ...] | None:
    """Return what identifies `value` in place of its pickle, or None to use the pickle."""
    if family == "logger":
        return ("logger",)
    if family == "transformers":
        return _tokenizer(value, trace)
    if settings := unpickled_settings(value):
        return (*value.__reduce_ex__(4), settings)
    if family == "adapter" and hasattr(value, "_type"):
        # Its schema names classes by their addresses.
        trace.names.add("TypeAdapter")
        return type(value), Types(trace).extra("", value._type, {}).value, value._config
    return None


def _tokenizer(tokenizer: Any, trace: Trace) -> tuple[object, ...]:
    backend = vars(tokenizer).get("_tokenizer")
    is_fast = hasattr(backend, "to_str")
    state = _essentials(tokenizer.__getstate__(), is_fast)
    state["init_kwargs"] = _essentials(state.get("init_kwargs", {}), is_fast)
    if backend is not None and is_fast:
        # The JSON starts with the truncation and padding, which every call sets anew.
        text = backend.to_str()
        per_call, found, rest = text.partition(',"added_tokens":')
        state["_tokenizer"] = (type(backend), rest if found else text)
        if sampling := unpickled_settings(backend.model):
            state["_tokenizer"] += (sampling,)
        # They do decide the results of code that goes around the tokenizer to its backend. So does
        # `encode_special_tokens`, which every call sets too.
        settings = Extra("the backend's settings", [per_call, unpickled_settings(backend)])
        trace.if_named += [
            (("backend_tokenizer", "encode"), settings),
            (("backend_tokenizer", "encode_batch"), settings),
            (("backend_tokenizer", "encode_batch_fast"), settings),
            (
                (BACKEND if is_library(home_of(type(tokenizer))) else "_tokenizer", "encode"),
                settings,
            ),
            (("_tokenizer", "encode_batch"), settings),
            (("_tokenizer", "encode_batch_fast"), settings),
            (("name_or_path",), Extra("name_or_path", tokenizer.name_or_path)),
        ]
    return type(tokenizer), state


def _essentials(state: dict[str, Any], is_fast: bool) -> dict[str, Any]:
    def is_left_out(name: str) -> bool:
        if name in _TOKENIZER_BOOKKEEPING or "cache" in name.split("_"):
            return True
        return is_fast and (name in _TOKENIZER_ORIGIN or name.endswith("_file"))

    return {name: state[name] for name in sorted(state) if not is_left_out(name)}
