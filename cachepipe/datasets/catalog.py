"""The built-in datasets by name. Each constructor's `.facts` describe it."""

from cachepipe import datasets
from cachepipe.datasets.constructor import Constructor, UnsplitConstructor

CATALOG: dict[str, Constructor | UnsplitConstructor] = {
    name: getattr(datasets, name) for name in sorted(datasets.__all__, key=str.casefold)
}
