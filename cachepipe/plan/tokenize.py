"""The node of `Pipe.tokenize`, which holds its own copy of the caller's tokenizer."""

import functools
import json
import pickle
import re
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen
from cachepipe.keys import Function, key_of
from cachepipe.keys.rule_triggers import family_of
from cachepipe.keys.tokenizer_copies import copy_of, require_same_added_ids
from cachepipe.keys.tokenizer_settings import unpickled_settings
from cachepipe.plan.nodes import Scope, Stage, call_text

if TYPE_CHECKING:
    from cachepipe.plan.bind import Binder

# A `transformers` class that overrides none of these gives just what its backend gives.
_CALL_METHODS = ("__call__", "_call_one", "_encode_plus", "_batch_encode_plus", "_convert_encoding")
# In a vocabulary, the token "dropout" is followed by a whole number.
_DROPOUT = re.compile(r'"dropout":(\d+[.e][-\de]+)')


@frozen
class TokenizerSpec:
    """All that decides a fast tokenizer's ids, as plain data. Workers need no `transformers`."""

    json: str  # with the truncation and padding to use
    version: str  # of `tokenizers`
    splits_special_tokens: bool

    @functools.cached_property
    def digest(self) -> str:
        return key_of(self.json, self.version, self.splits_special_tokens)

    def __cachepipe_key__(self) -> object:
        return self.digest


@frozen
class Tokenize(Stage):
    # A tokenizer that does part of its work in Python is called as any function of the user's.
    tokenizer: TokenizerSpec | Function
    vocabulary_size: int
    column: str
    into: str
    add_special_tokens: bool
    max_length: int | None

    takes_arrow = True
    may_be_reused = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        options = self.column, self.into, self.add_special_tokens, self.max_length
        return ("tokenize", self.tokenizer, self.vocabulary_size, *options)

    def __str__(self) -> str:
        special = not self.add_special_tokens and "add_special_tokens=False"
        into = self.into != "input_ids" and self.into
        return call_text(
            "tokenize", repr(self.column), special, into=into, max_length=self.max_length
        )

    @property
    def scope(self) -> Scope:
        return Scope.ITEM

    def bind(self, binder: "Binder") -> Self:
        own = self.tokenizer
        return replace(self, tokenizer=own.fixed()) if isinstance(own, Function) else self

    def functions(self) -> list[Function]:
        return [self.tokenizer] if isinstance(self.tokenizer, Function) else []

    def other_inputs(self) -> list[tuple[str, str]]:
        if isinstance(spec := self.tokenizer, Function):
            return []
        return [
            (f"the tokenizer of {self.column!r}", spec.digest[:8]),
            ("tokenizers", spec.version),
        ]


def tokenize_stage(
    tokenizer: Any, column: str, into: str, add_special_tokens: bool, max_length: int | None
) -> Tokenize:
    """Check the arguments of `Pipe.tokenize`, and copy the tokenizer."""
    for argument, name in ("column", column), ("into", into):
        if not isinstance(name, str):
            raise TypeError(f"{argument} must be a column's name, not {name!r}.")
    try:
        if family_of(tokenizer) == "transformers":
            own, size = _of_transformers(tokenizer, add_special_tokens, max_length)
        else:
            own, size = _of_tokenizers(tokenizer, max_length)
    except pickle.PicklingError as error:
        raise CachepipeError(
            f"tokenize cannot copy this tokenizer: {error}. To use it as it is, call it in a "
            "function: .map(fn, key=...)."
        ) from None
    return Tokenize(own, size, column, into, add_special_tokens, max_length)


def _of_transformers(
    tokenizer: Any, add_special_tokens: bool, max_length: int | None
) -> tuple[TokenizerSpec | Function, int]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    methods = filter(None, (getattr(tokenizer, name, None) for name in _CALL_METHODS))
    is_plain = all(each.__module__.startswith("transformers.tokenization_") for each in methods)
    if backend is not None:
        # Every call begins so. It puts a translation model's source language into the backend.
        getattr(tokenizer, "_switch_to_input_mode", lambda: None)()
        # Each call sets the backend's truncation and padding anew, so they are not copied.
        spec, size = _of_tokenizers(backend, max_length, tokenizer.truncation_side)
        if is_plain:
            return replace(spec, splits_special_tokens=bool(tokenizer.split_special_tokens)), size
    options = {"truncation": max_length is not None, "max_length": max_length, "verbose": False}
    call = functools.partial(copy_of(tokenizer), add_special_tokens=add_special_tokens, **options)
    return Function(call), len(tokenizer)


def _of_tokenizers(
    tokenizer: Any, max_length: int | None, side: str | None = None
) -> tuple[TokenizerSpec, int]:
    """With a `side` to truncate on, the tokenizer's own truncation and padding are dropped."""
    library: Any = sys.modules.get("tokenizers")
    if type(tokenizer) is getattr(library, "CompiledTokenizer", None):
        text, size = tokenizer.__reduce__()[1][0].decode(), 0  # it has no `to_str`
    elif family_of(tokenizer) != "tokenizers":
        raise TypeError(
            "tokenize takes a tokenizers.Tokenizer, or a tokenizer from transformers such as "
            f"AutoTokenizer.from_pretrained(name), but got a {type(tokenizer).__name__}. Call any "
            "other in a function: .map(fn, parallel=True)."
        )
    elif hasattr(tokenizer, "compile"):  # from tokenizers 1.0, only a compiled one knows its size
        text, size = tokenizer.to_str(), 0
    else:
        try:
            text, size = tokenizer.to_str(), tokenizer.get_vocab_size()
        except Exception as error:  # a plain Exception, for a part that is written in Python
            raise pickle.PicklingError(str(error)) from error
        require_same_added_ids(tokenizer)
    settings = unpickled_settings(tokenizer)
    if settings.get("model.alpha") or any(map(float, _DROPOUT.findall(text))):
        raise CachepipeError(
            "This tokenizer samples its ids, by its model's dropout or alpha, so a cache would "
            "keep one draw for ever. Set that to None, or tokenize as rows are read: ds.map(fn)."
        )
    # Padding and truncation come first in the JSON. Parsing all of it would slow a hit.
    start = text.index(',"added_tokens":')
    head = json.loads(text[:start] + "}")
    truncation, padding = (None, None) if side else (head["truncation"], head["padding"])
    if max_length:
        direction = side.title() if side else (truncation or {}).get("direction", "Right")
        usual = {"strategy": "LongestFirst", "stride": 0}
        truncation = {**usual, "max_length": max_length, "direction": direction}
    if padding and padding["strategy"] == "BatchLongest" and not padding["pad_to_multiple_of"]:
        padding = None  # each text is encoded alone
    head = json.dumps({**head, "truncation": truncation, "padding": padding}, sort_keys=True)
    splits = bool(settings.get("encode_special_tokens"))
    return TokenizerSpec(head[:-1] + text[start:], library.__version__, splits), size
