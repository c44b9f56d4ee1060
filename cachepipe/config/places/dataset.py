"""From a place to a function that gives its datasets, as a user's own function would."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cachepipe.config import formats
from cachepipe.config.formats import Reading
from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places import kinds, media, names, options
from cachepipe.config.places.card import defaults_among
from cachepipe.config.places.contents import Contents, Place, place_at, place_of_list
from cachepipe.config.places.layout import Layout, layout_of, paths_of
from cachepipe.config.places.splits import KEYWORDS, has_keyword
from cachepipe.frozen import frozen_value
from cachepipe.pipe import Dataset, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.pipe.pipe import with_stage
from cachepipe.plan.readers import PlaceColumns
from cachepipe.sources import urls
from cachepipe.store import Store

Root = str | os.PathLike[str] | None


def function_of(written: str | list[str]) -> Callable[..., Any]:
    def datasets(
        root: Root = None,
        split: Sequence[str] | None = None,
        subset: str = "",
        format: str = "",
        storage_options: Mapping[str, Any] | None = None,
        **given: Any,
    ) -> dict[str, Dataset]:
        options.check(subset, format, given)
        store, is_list = Store(root), isinstance(written, list)
        if isinstance(written, list):
            first, place = written[0], place_of_list(written, storage_options, store)
        else:
            first, place = written, place_at(written, storage_options, store)
        asked = _Asked(subset or None, format or None, tuple(split or ()))
        layout = layout_of(place.contents, asked.subset, asked.format, asked.splits)
        wanted = layout.splits if split is None else split
        found_as = {name: _split_called(name, place.contents, layout) for name in wanted}
        maker = _Maker(place, asked, layout, given, root)
        suffix = "-list" if is_list else _subset_suffix(place.contents, layout)
        start, claim = names.name_of(first, suffix, store)
        together = list(layout.splits if urls.is_local(first) else found_as.values())
        result = {
            name: maker.dataset(own, together, f"{start}/{name if name == 'train' else own}")
            for name, own in found_as.items()
        }
        for cached in filter(None, map(cached_of, result.values())):
            cached.claim_name(*claim)
        return result

    return datasets


@frozen_value
class _Asked:
    subset: str | None
    format: str | None
    splits: tuple[str, ...]


@frozen_value
class _Choice:
    """Picks files from a listing. After a refresh, that is newer than the `first` one."""

    asked: _Asked
    first: Contents
    layout: Layout
    splits: tuple[str, ...]
    takes: str  # "rows", "types" or "metadata"

    def __call__(self, contents: Contents) -> list[str]:
        layout, asked = self.layout, self.asked
        if contents != self.first:
            layout = layout_of(contents, asked.subset, asked.format, asked.splits)
            if layout.reading != self.layout.reading or not layout.splits.keys() >= {*self.splits}:
                raise PlaceError(
                    f"The format or the splits of {contents.shown} have changed. Load it again."
                )
        if self.takes == "rows":
            return paths_of(contents, layout, self.splits[0])
        its = layout.metadata_of if self.takes == "metadata" else layout.splits.__getitem__
        return list(dict.fromkeys(path for split in self.splits for path in its(split)))


@frozen_value
class _Maker:
    """Makes the pipes of a place's splits."""

    place: Place
    asked: _Asked
    layout: Layout
    given: Mapping[str, Any]
    root: Root

    def dataset(self, split: str, together: list[str], name: str) -> Dataset:
        """The types that are inferred fit all the splits that are loaded `together`."""
        layout, shown = self.layout, self.place.contents.shown
        if layout.format in kinds.MEDIA and layout.metadata:
            return self._described(split, together, name)
        if layout.format not in kinds.TABLES:
            options.refuse_any(shown, layout.format, self.given)
            if layout.format == "webdataset":
                return self._files([split], "rows").extract().group().cache(name)
            return media.labelled(layout, self._files([split], "rows"), name)
        stated = options.of_files(shown, layout.format, layout.subset, self.given)
        if stated.infers_types and len(together) < len(layout.splits):
            # `cachepipe warm` takes all splits together, and a program then loads one.
            with_all = self._table(stated, split, list(layout.splits), name)
            if with_all.is_warm():
                return with_all
        return self._table(stated, split, together, name)

    def _table(self, stated: Reading, split: str, together: list[str], name: str) -> Dataset:
        others = [each for each in dict.fromkeys(together) if each != split]
        files = self._files([split], "rows")
        for_types = self._files(others, "types") if others and stated.infers_types else None
        partitions, of_files = options.apart_from_folders(stated, self.layout.partitions)
        labels = options.declared_labels(self.layout.subset, stated)
        if not (partitions or labels):
            return formats.dataset_of(stated, files, name, others=for_types)
        pairs = formats.named_rows(of_files, files, others=for_types)
        rows = with_stage(pairs, PlaceColumns(partitions, labels))
        return formats.cached(stated, rows, name) if stated.format != "lines" else rows.cache(name)

    def _described(self, split: str, together: list[str], name: str) -> Dataset:
        layout, shown = self.layout, self.place.contents.shown
        if not (tables := layout.metadata_of(split)):  # such as a test split with no answers
            return media.labelled(layout, self._files([split], "rows"), name)
        format, _ = kinds.named(shown, tables, None)
        stated = options.of_files(shown, format, None, self.given)
        others = [
            each
            for each in dict.fromkeys(together)
            if each != split and {*map(kinds.format_of, layout.metadata_of(each))} == {format}
        ]
        for_types = self._files(others, "metadata") if others else None
        records = formats.named_rows(stated, self._files([split], "metadata"), others=for_types)
        return media.described(layout, split, self._files([split], "rows"), records, name)

    def _files(self, splits: list[str], takes: str) -> Pipe:
        layout = self.layout
        choice = _Choice(self.asked, self.place.contents, layout, tuple(splits), takes)
        choice(self.place.contents)  # so that a missing shard is reported by `load`
        by_path = layout.format in kinds.MEDIA or bool(layout.partitions)
        return Pipe(self.place.sources(choice, by_path), root=self.root).download()


def _split_called(name: str, contents: Contents, layout: Layout) -> str:
    if name in layout.splits:
        return name
    if name == "train" and contents.is_spelled_out and len(contents.paths) == 1:
        return next(iter(layout.splits))  # `datasets` calls any one file's rows "train"
    meant = [split for split in layout.splits if str(name).lower() in KEYWORDS.get(split, ())]
    if meant and all(has_keyword(path, name) for path in layout.splits[meant[0]]):
        return meant[0]
    has = f"It has {kinds.listed(layout.splits, 100)}."
    hint = f"Did you mean {meant[0]!r}?" if meant else has
    raise PlaceError(f"{contents.shown} has no split {name!r}. {hint}")


def _subset_suffix(contents: Contents, layout: Layout) -> str:
    """The subset that you get without asking has the place's own name."""
    if layout.subset is None or defaults_among(contents.subsets) == [layout.subset["name"]]:
        return ""
    return f"/{layout.subset['name']}"
