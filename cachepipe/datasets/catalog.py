"""The built-in datasets by name. Each constructor's `.facts` describe it."""

from cachepipe import datasets
from cachepipe.datasets.constructor import Constructor, UnsplitConstructor
from cachepipe.errors import did_you_mean

CATALOG: dict[str, Constructor | UnsplitConstructor] = {
    name: getattr(datasets, name) for name in sorted(datasets.__all__, key=str.casefold)
}


def lookup(name: str) -> Constructor | UnsplitConstructor:
    """Return the constructor called `name`, in any letter case."""
    for known, constructor in CATALOG.items():
        if known.casefold() == name.casefold():
            return constructor
    raise ValueError(f"There is no dataset {name!r}. {did_you_mean(name, CATALOG)}")
