"""The settings of a tokenizer that its own pickle leaves out. Keys and workers both need them."""

from typing import Any

from cachepipe.keys.rule_triggers import family_of

FAMILIES = ("tokenizers", "tokenizer model", "sentencepiece")


def unpickled_settings(value: Any) -> dict[str, object]:
    """Return those that are set, by the path of the attribute, such as "model.alpha"."""
    family = family_of(value)
    if family == "tokenizers":
        found = {f"model.{name}": each for name, each in unpickled_settings(value.model).items()}
        if getattr(value, "encode_special_tokens", False):
            found["encode_special_tokens"] = True
        return found
    if family == "tokenizer model":  # Unigram's sampling
        sampling = {name: getattr(value, name, None) for name in ("alpha", "nbest_size")}
        return {name: each for name, each in sampling.items() if each is not None}
    if family == "sentencepiece" and "this" in vars(value):
        # The releases that were built with SWIG pickle only the model, and not `add_bos` and such.
        return {name: each for name, each in sorted(vars(value).items()) if name != "this"}
    return {}
