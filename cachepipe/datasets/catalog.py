"""The built-in datasets by name. Each constructor's `.facts` describe it."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from cachepipe import datasets

if TYPE_CHECKING:
    from cachepipe.datasets.constructor import Constructor, UnsplitConstructor


class _Catalog(Mapping[str, "Constructor | UnsplitConstructor"]):
    """Listing the names imports no dataset, and getting one imports only its family."""

    def __getitem__(self, name: str) -> "Constructor | UnsplitConstructor":
        if name not in datasets.__all__:
            raise KeyError(name)
        return getattr(datasets, name)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(datasets.__all__, key=str.casefold))

    def __len__(self) -> int:
        return len(datasets.__all__)


CATALOG = _Catalog()
