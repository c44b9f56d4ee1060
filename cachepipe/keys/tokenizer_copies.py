"""Copying a tokenizer so that its copy gives the ids that it gives."""

import io
import json
import pickle
from contextlib import suppress
from types import FunctionType
from typing import Any

from cachepipe.keys.rule_triggers import family_of
from cachepipe.keys.tokenizer_settings import FAMILIES, unpickled_settings


def copy_of(tokenizer: Any) -> Any:
    """Return a deep copy, or raise `PicklingError`."""
    shared: list[object] = []  # classes and functions, which pickle might not find by their names

    class Writer(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, type | FunctionType):
                return None
            shared.append(value)
            return len(shared) - 1

        def reducer_override(self, value: object) -> Any:
            return recipe_of(value) if family_of(value) in FAMILIES else NotImplemented

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return shared[number]

    Writer(stream := io.BytesIO()).dump(tokenizer)
    return Reader(io.BytesIO(stream.getvalue())).load()


def recipe_of(value: Any) -> tuple[Any, ...]:
    """Return what `__reduce__` should. Raise `PicklingError` if no faithful copy can be made."""
    try:
        recipe: tuple[Any, ...] = value.__reduce_ex__(4)
    except Exception as error:  # the library raises a plain Exception for a part written in Python
        raise pickle.PicklingError(str(error)) from error
    if len(recipe) < 3:  # from its release 1.0, tokenizers has no state but its JSON
        return recipe
    (make, arguments, state), unigram = recipe[:3], None
    if family_of(value) == "tokenizers":
        require_same_added_ids(value)
        if type(value.model).__name__ == "Unigram":
            unigram = type(value.model), value.model.__getstate__()
    return make, arguments, (state, unigram, unpickled_settings(value)), None, None, _restore


def _restore(copy: Any, parts: tuple[Any, Any, dict[str, object]]) -> None:
    state, unigram, settings = parts
    copy.__setstate__(state)
    if unigram:
        copy.model = exact_unigram(unigram[0], json.loads(unigram[1]))
    for path, setting in settings.items():
        holder, _, name = path.rpartition(".")
        setattr(getattr(copy, holder) if holder else copy, name, setting)


def exact_unigram(kind: Any, model: dict[str, Any]) -> Any:
    """Make the model from JSON that Python has parsed.

    The library's own parser may miss a score's last bit, which decides between pieces that tie.
    """
    pieces = list(map(tuple, model["vocab"]))
    return kind(pieces, model["unk_id"], model.get("byte_fallback", False))


def require_same_added_ids(tokenizer: Any) -> None:
    """A copy numbers the added tokens anew, so it differs if the model was changed after them."""
    added = _added_ids(tokenizer)
    model, size = tokenizer.model, tokenizer.get_vocab_size(with_added_tokens=False)
    beyond = [number for number, text in added if model.token_to_id(text) != number]
    is_usual = beyond == list(range(size, size + len(beyond))) and all(
        model.token_to_id(text) is None for number, text in added if number >= size
    )
    missed = _missed(tokenizer)
    if is_usual and not missed:
        return
    copy = tokenizer.from_str(tokenizer.to_str())
    copy.encode_special_tokens = tokenizer.encode_special_tokens
    if (_added_ids(copy), _missed(copy)) != (added, missed):
        raise pickle.PicklingError(
            "a copy of the tokenizer would give its added tokens other ids, as its model or its "
            "normalizer was changed after they were added. Add them after that, or use "
            "Tokenizer.from_str(tokenizer.to_str())"
        )


def _missed(tokenizer: Any) -> list[int]:
    """Return the added tokens that are not found in their own text, as after a new normalizer."""

    def is_found(number: int, text: str) -> bool:
        with suppress(Exception):  # a plain one, if the model cannot encode the text either
            return number in tokenizer.encode(text, add_special_tokens=False).ids
        return False

    added = tokenizer.get_added_tokens_decoder().items() if tokenizer.normalizer else ()
    return sorted(n for n, each in added if each.normalized and not is_found(n, each.content))


def _added_ids(tokenizer: Any) -> list[tuple[int, str]]:
    return sorted((n, token.content) for n, token in tokenizer.get_added_tokens_decoder().items())
