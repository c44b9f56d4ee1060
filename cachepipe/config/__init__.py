"""Datasets by name: from the catalog, a TOML file, a place, a module or an installed package.

`lookup` turns a name into a `choice`: a function with its splits and arguments. For a TOML file,
`entries` reads the definitions and checks them against `schema`, and `declared` makes the function.
`places` does that for files with no config. Both build their pipes with `formats`. `pinning` finds
missing digests, and `editing` writes them into the file.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from cachepipe import lazy_names

if TYPE_CHECKING:  # every command imports this package, and not all of them need Arrow
    from cachepipe.pipe import Dataset

__all__ = ["load"]

lazy_names.provide(globals(), {"lookup": "lookup"}, deferred="rows")

_Path = str | os.PathLike[str] | None
_Name = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@overload
def load(
    name: _Name,
    split: str,
    *,
    config: _Path = None,
    root: _Path = None,
    sample: bool = False,
    **args: Any,
) -> Dataset: ...
@overload
def load(
    name: _Name,
    split: Sequence[str] | None = None,
    *,
    config: _Path = None,
    root: _Path = None,
    sample: bool = False,
    **args: Any,
) -> Any: ...
def load(
    name: _Name,
    split: str | Sequence[str] | None = None,
    *,
    config: _Path = None,
    root: _Path = None,
    sample: bool = False,
    **args: Any,
) -> Dataset | tuple[Dataset, ...]:
    """Return a dataset by its name, or the rows of the files at a place. It is built on first use.

    Args:
        name: A dataset in `config`, a built-in or registered dataset, `module:function`, or a
            place. A place is a file, a folder or a pattern of tables, text, images, audio, video
            or WebDataset tars: a path object, a URL, or text that starts with `./`, `../`, `/` or
            `~`. A list of files gives exactly those, in its order, as one split.
        split: One name gives a dataset, and several give a tuple. With none, the result is a tuple
            of all splits, or the dataset itself if it is not split. A place that has several
            splits needs this argument.
        config: A TOML file of datasets.
        root: The cache.
        sample: Use the dataset's small offline sample.
        args: The dataset's own arguments, which replace those in `config`. A place takes
            `subset`, `format`, `storage_options`, and the options of a TOML definition of its
            format. Any dataset takes `max_errors`, as `Pipe.cache` does.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "train.jsonl").write_text('{"text": "Hello"}')
        ...     load(folder, "train")[0]
        {'text': 'Hello'}
    """
    from cachepipe.config import lookup  # not on the path of `import cachepipe`
    from cachepipe.config.mistakes import PlaceError

    if not isinstance(split, str | tuple | list | None):
        raise TypeError(f"split is a name or a tuple of names, not {split!r}.")
    if not isinstance(sample, bool):
        raise TypeError(f"sample is True or False, not {sample!r}.")
    choice = lookup.find_one(name, config).with_args(args)
    if split is not None:
        choice = choice.with_splits([split] if isinstance(split, str) else split)
    splits = choice.open(root, sample)
    needs_one = split is None and (not isinstance(name, str) or lookup.is_place(name))
    if needs_one and len(splits.names) > 1:
        raise PlaceError(
            f"{choice.name} has the splits {', '.join(splits.names)}. Choose one, as in "
            f"split={splits.names[0]!r}, or give a tuple of them."
        )
    if isinstance(split, str) or needs_one or (split is None and splits.is_single):
        return splits.datasets[0]
    return splits.datasets
