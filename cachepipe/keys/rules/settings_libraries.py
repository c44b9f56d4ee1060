"""Environment variables that a settings library reads for the user's code."""

import os
import re
from collections.abc import Iterator
from typing import Any

from cachepipe.keys import bytecode
from cachepipe.keys.captured_values import captured_texts
from cachepipe.keys.trace import Extra, Trace


def named_variables(trace: Trace) -> Iterator[Extra]:
    """Yield those that a field stands for, or a text, as in `config("MAX_LEN")`."""
    texts = {text for fn, _ in trace.functions for text in bytecode.texts(fn.__code__)}
    words = {word for text in texts | captured_texts(trace) for word in re.findall(r"\w+", text)}
    words |= {f"DYNACONF_{name.upper()}" for name in trace.read_attributes | words}
    fields = {name.lower() for cls, _ in trace.classes for name in _names_in(cls)}
    for name in sorted(os.environ):
        # What follows a field's name and a delimiter belongs to a model nested in that field.
        is_field = name.lower() in fields or any(
            each.endswith("*") and name.lower().startswith(each[:-1]) for each in fields
        )
        if is_field or (name in words and name != "_"):
            yield Extra(f"os.environ.{name}", os.environ[name])


def _names_in(cls: Any) -> Iterator[str]:
    """Yield the variables of a pydantic settings class. A final `*` stands for any ending."""
    config = vars(cls).get("model_config")
    if not isinstance(config, dict) or "env_prefix" not in config:
        return
    for name, field in cls.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        names = [getattr(alias, "path", [alias])[0] for alias in aliases if alias]
        for each in (*names, *(config["env_prefix"] + each for each in (name, *names))):
            yield each
            if delimiter := config.get("env_nested_delimiter"):
                yield f"{each}{delimiter}*"
