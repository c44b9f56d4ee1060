"""From a place to a function that gives its datasets, as a user's own function would."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from cachepipe.config import formats
from cachepipe.config.fields import QUOTING, explained
from cachepipe.config.formats import PlaceFormat
from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places.contents import Contents, place_at
from cachepipe.config.places.layout import FORMATS, Layout, layout_of, listed
from cachepipe.config.places.splits import KEYWORDS
from cachepipe.errors import did_you_mean, warn
from cachepipe.pipe import Dataset, Pipe
from cachepipe.sources import urls
from cachepipe.store import Store

_OWN_ARGUMENTS = ("subset", "format", "storage_options")


def function_of(text: str) -> Callable[..., Any]:
    def datasets(
        root: str | os.PathLike[str] | None = None,
        split: str | None = None,
        subset: str = "",
        format: str = "",
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Dataset | dict[str, Dataset]:
        _check(subset, format, options)
        place = place_at(text, storage_options, Store(root))
        layout = layout_of(place.contents, subset or None, format or None, split)
        row_format = _row_format(place.contents, layout, options)

        def dataset(name: str) -> Dataset:
            found_as = _split_called(name, place.contents, layout)
            _warn_of_overlap(place.contents, layout, found_as)
            choose = partial(_paths, subset or None, format or None, layout, found_as)
            files = Pipe(place.sources(choose), root=root).download()
            return formats.dataset_of(row_format, files, f"{_last_part(text)}/{name}")

        return {name: dataset(name) for name in layout.splits} if split is None else dataset(split)

    return datasets


def _check(subset: object, format: object, options: Mapping[str, Any]) -> None:
    """Refuse what is wrong whatever the place holds, before it is listed."""
    for name in options:
        if name not in PlaceFormat.known_keys():
            known = [*_OWN_ARGUMENTS, *PlaceFormat.known_keys()]
            hint = did_you_mean({"sep": "delimiter"}.get(name, name), known)
            raise PlaceError(f"A place has no argument {name!r}. {hint}")
    if not isinstance(subset, str | None):
        raise TypeError(f"subset is a name, not {subset!r}.")
    if format and format not in list(FORMATS):
        hint = did_you_mean(
            {"text": "lines", "txt": "lines"}.get(str(format), str(format)), FORMATS
        )
        raise PlaceError(f"A place has no format {format!r}. {hint}")


def _row_format(contents: Contents, layout: Layout, given: Mapping[str, Any]) -> PlaceFormat:
    defaults = {"blank_lines": "keep", **layout.options}
    suitable = PlaceFormat.options_of(layout.format)
    options = {name: value for name, value in defaults.items() if name in suitable}
    options |= {
        n: list(v) if isinstance(v, tuple) else v for n, v in given.items() if v is not None
    }
    for spelling, constant in QUOTING.items():  # the readers' errors advise csv.QUOTE_NONE
        if options.get("quoting") == constant:
            options["quoting"] = spelling
    try:
        return PlaceFormat.model_validate({"format": layout.format, **options})
    except ValidationError as error:
        found = (explained(mistake) for mistake in error.errors())
        lines = (f"{contents.shown}: {'.'.join(map(str, keys))}: {text}" for keys, text in found)
        raise PlaceError("\n".join(lines)) from None


def _split_called(name: str, contents: Contents, layout: Layout) -> str:
    if name in layout.splits:
        return name
    if name == "train" and contents.is_spelled_out and len(contents.paths) == 1:
        return next(iter(layout.splits))  # `datasets` calls any one file's rows "train"
    meant = [split for split in layout.splits if name in KEYWORDS.get(split, ())]
    hint = f"Did you mean {meant[0]!r}?" if meant else f"It has {listed(layout.splits, 100)}."
    raise PlaceError(f"{contents.shown} has no split {name!r}. {hint}")


def _warn_of_overlap(contents: Contents, layout: Layout, split: str) -> None:
    """A card may mean its splits to overlap. A name such as train_test.csv hardly does."""
    own = set() if contents.subsets or len(contents.paths) == 1 else set(layout.splits[split])
    for other, paths in layout.splits.items():
        if other != split and (shared := [path for path in paths if path in own]):
            warn(
                f"In {contents.shown}, the splits {split!r} and {other!r} both have "
                f"{listed(shared, 3)}, whose name fits both. To part them, rename the files, or "
                "list each split's files under `configs` in a README.md."
            )


def _paths(
    subset: str | None, format: str | None, first: Layout, split: str, contents: Contents
) -> list[str]:
    """Return a split's files. After a refresh, `contents` are newer than the `first` layout."""
    now = layout_of(contents, subset, format, split)
    if (now.format, now.options) != (first.format, first.options) or split not in now.splits:
        raise PlaceError(
            f"The format or the splits of {contents.shown} have changed. Load it again."
        )
    return now.splits[split]


def _last_part(text: str) -> str:
    url = urls.normalized(text)
    if urls.is_local(url):
        return os.path.basename(os.path.normpath(url)) or "root"
    _, link, archives = urls.around_path(url)
    return urls.file_name(archives[2:] if link.endswith("://") and archives else url)
