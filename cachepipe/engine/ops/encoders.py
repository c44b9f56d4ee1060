"""Text to ids, in the quickest way that each kind of tokenizer allows.

Each encodes in one thread, as there is already a worker for each core.
"""

import functools
import itertools
import json
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.engine.ops import words
from cachepipe.errors import CachepipeError
from cachepipe.keys import Function
from cachepipe.keys.tokenizer_copies import exact_unigram
from cachepipe.plan.tokenize import Tokenize, TokenizerSpec
from cachepipe.reads.hooks import calls_user_code, watched

Ids = tuple[Array, Array]  # the ids of some texts, end to end, and how many each text has


class Encoder(NamedTuple):
    encode: Callable[[list[str]], Ids]
    size: int  # of the vocabulary


# An op serves one task. Its node lasts for all the tasks that a process runs.
_made: weakref.WeakKeyDictionary[Tokenize, Encoder] = weakref.WeakKeyDictionary()
_thread_limit = threading.Lock()  # the library has one limit for the whole process
os.register_at_fork(
    before=_thread_limit.acquire,
    after_in_parent=_thread_limit.release,
    after_in_child=_thread_limit.release,
)


def encoder_of(node: Tokenize) -> Encoder:
    if node not in _made:
        _made[node] = _encoder(node)
    return _made[node]


def _encoder(node: Tokenize) -> Encoder:
    if isinstance(spec := node.tokenizer, Function):
        spec.check_environment()
        return Encoder(functools.partial(_by_calling, spec.fn), node.vocabulary_size)
    import tokenizers

    if tokenizers.__version__ != spec.version:
        raise CachepipeError(
            f"This worker has tokenizers {tokenizers.__version__}, but the build began with "
            f"{spec.version}, whose ids may differ. Install one version on all nodes."
        )
    make = _compiled if hasattr(tokenizers.Tokenizer, "compile") else _before_1_0
    return make(tokenizers, spec, node)


@calls_user_code
def _by_calling(tokenizer: Callable[[str], Any], texts: list[str]) -> Ids:
    call = watched(tokenizer)
    return _joined([call(text)["input_ids"] for text in texts])


def _compiled(library: Any, spec: TokenizerSpec, node: Tokenize) -> Encoder:
    tokenizer = library.Tokenizer.from_str(spec.json)
    compiled, pads = tokenizer.compile(), tokenizer.padding is not None
    _check_room(node, len(compiled.encode("", truncation=None, padding=None)))
    options = {
        "add_special_tokens": node.add_special_tokens,
        "encode_special_tokens": spec.splits_special_tokens,
    }

    def encode(texts: list[str]) -> Ids:
        # Several threads would also share out a long text, and in 1.0.1 that can change its ids.
        with _thread_limit:
            threads = library.get_max_threads()
            library.set_max_threads(1)
            try:
                if pads:  # in a batch, a text's length would depend on the others
                    encodings = [compiled.encode(text, **options) for text in texts]
                else:
                    encodings = compiled.encode_batch(texts, **options)
            finally:
                library.set_max_threads(threads)
        ids = [np.from_dlpack(each.ids_dlpack) for each in encodings]
        return np.concatenate(ids), np.fromiter(map(len, ids), np.int64, len(ids))

    return Encoder(encode, compiled.get_vocab_size())


def _before_1_0(library: Any, spec: TokenizerSpec, node: Tokenize) -> Encoder:
    tokenizer, parts = library.Tokenizer.from_str(spec.json), json.loads(spec.json)
    if tokenizer.get_vocab_size() != node.vocabulary_size:
        raise CachepipeError(
            "tokenize cannot copy this tokenizer, as some of its tokens share an id. To use it as "
            "it is, call it in a function: .map(fn, key=...)."
        )
    if parts["model"]["type"] == "Unigram":
        tokenizer.model = exact_unigram(library.models.Unigram, parts["model"])
    tokenizer.encode_special_tokens = spec.splits_special_tokens
    _check_room(node, tokenizer.num_special_tokens_to_add(False))
    batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)  # it finds no offsets

    def ids_of(text: str, special: bool = node.add_special_tokens) -> list[int]:
        # A batch of one stays in this thread.
        return batch([text], add_special_tokens=special)[0].ids  # type: ignore[no-any-return]

    truncation = tokenizer.truncation
    tokenizer.no_truncation()  # a word is encoded whole
    by_words = words.encoder_for(parts, ids_of)
    if truncation and not by_words:
        tokenizer.enable_truncation(**truncation)
    encode = by_words or (lambda texts: _joined(list(map(ids_of, texts))))
    return Encoder(encode, node.vocabulary_size)


def _check_room(node: Tokenize, special_tokens: int) -> None:
    """Where the special tokens alone are too many, the library truncates nothing."""
    if node.add_special_tokens and node.max_length and node.max_length < special_tokens:
        raise ValueError(
            f"max_length={node.max_length} has no room for the {special_tokens} special tokens "
            "that this tokenizer adds. Raise it, or pass add_special_tokens=False."
        )


def _joined(lists: list[list[int]]) -> Ids:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return np.fromiter(itertools.chain.from_iterable(lists), np.uint32, lengths.sum()), lengths
