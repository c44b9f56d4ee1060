"""Pickling a tokenizer so that its copy gives the ids that it gives."""

import json
import pickle
from typing import Any

from cachepipe.keys.rule_triggers import family_of
from cachepipe.keys.tokenizer_settings import unpickled_settings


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
        _require_same_added_ids(value)
        if type(value.model).__name__ == "Unigram":
            unigram = type(value.model), value.model.__getstate__()
    return make, arguments, (state, unigram, unpickled_settings(value)), None, None, _restore


def _restore(copy: Any, parts: tuple[Any, Any, dict[str, object]]) -> None:
    state, unigram, settings = parts
    copy.__setstate__(state)
    if unigram:
        # The library's JSON parser may miss a score's last bit, which decides between pieces that
        # tie. Python's parser is exact.
        kind, model = unigram[0], json.loads(unigram[1])
        pieces = list(map(tuple, model["vocab"]))
        copy.model = kind(pieces, model["unk_id"], model.get("byte_fallback", False))
    for path, setting in settings.items():
        holder, _, name = path.rpartition(".")
        setattr(getattr(copy, holder) if holder else copy, name, setting)


def _require_same_added_ids(tokenizer: Any) -> None:
    """A copy numbers the added tokens anew, so it differs if the model was changed after them."""
    added = _added_ids(tokenizer)
    model, size = tokenizer.model, tokenizer.get_vocab_size(with_added_tokens=False)
    beyond = [number for number, text in added if model.token_to_id(text) != number]
    is_usual = beyond == list(range(size, size + len(beyond))) and all(
        model.token_to_id(text) is None for number, text in added if number >= size
    )
    if not is_usual and _added_ids(tokenizer.from_str(tokenizer.to_str())) != added:
        raise pickle.PicklingError(
            "a copy of the tokenizer would give its added tokens other ids, as its model was "
            "trained or replaced after they were added. Add them after that, or use "
            "Tokenizer.from_str(tokenizer.to_str())"
        )


def _added_ids(tokenizer: Any) -> list[tuple[int, str]]:
    return sorted((n, token.content) for n, token in tokenizer.get_added_tokens_decoder().items())
