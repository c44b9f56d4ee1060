"""Importing a library that cachepipe does not depend on."""

import importlib
from typing import Any


def imported(library: str, call: str) -> Any:
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        raise ModuleNotFoundError(
            f"{call} needs {library}. Run `pip install {library}`.", name=library
        ) from None
