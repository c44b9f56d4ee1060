"""Datasets by name: from the catalog, a TOML file, a module or an installed package."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:  # every command imports this package, and not all of them need Arrow
    from cachepipe.pipe import Dataset

__all__ = ["load"]

_Place = str | os.PathLike[str] | None


@overload
def load(
    name: str,
    split: str,
    *,
    config: _Place = None,
    root: _Place = None,
    sample: bool = False,
    **args: Any,
) -> Dataset: ...
@overload
def load(
    name: str,
    split: Sequence[str] | None = None,
    *,
    config: _Place = None,
    root: _Place = None,
    sample: bool = False,
    **args: Any,
) -> Any: ...
def load(
    name: str,
    split: str | Sequence[str] | None = None,
    *,
    config: _Place = None,
    root: _Place = None,
    sample: bool = False,
    **args: Any,
) -> Dataset | tuple[Dataset, ...]:
    """Return the dataset called `name`, which is built on first use.

    `name` is an entry of the TOML file `config`, a built-in or registered dataset, or
    `module:function`. One split's name gives a dataset, and several give a tuple. With none, the
    result is a tuple of all splits, or the dataset itself if it is not split. `args` go to the
    dataset's function, over those in `config`.
    """
    from cachepipe.config.lookup import find_one  # kept off the path of `import cachepipe`

    if not isinstance(split, str | tuple | list | None):
        raise TypeError(f"split is a name or a tuple of names, not {split!r}.")
    if not isinstance(sample, bool):
        raise TypeError(f"sample is True or False, not {sample!r}.")
    choice = find_one(name, config).with_args(args)
    if split is not None:
        choice = choice.with_splits([split] if isinstance(split, str) else split)
    splits = choice.open(root, sample)
    if isinstance(split, str) or (split is None and splits.is_single):
        return splits.datasets[0]
    return splits.datasets
