"""The public `Pipe`. Each method checks its arguments and returns a pipe with one more stage."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import pyarrow as pa

from cachepipe.errors import did_you_mean, whole_number
from cachepipe.pipe.blocks import all_items
from cachepipe.pipe.dataset import Dataset
from cachepipe.pipe.derived import DatasetRows
from cachepipe.pipe.downloads import Downloads
from cachepipe.pipe.extract import Extract, Layout
from cachepipe.pipe.functions import Filter, FlatMap, Map, MapBatches
from cachepipe.pipe.manifest import FilterByManifest, Manifest
from cachepipe.pipe.origins import Concat, Items, Replay, Zip, given_items
from cachepipe.pipe.plan import Origin, Plan
from cachepipe.pipe.recipe import Recipe, absolute_root
from cachepipe.pipe.run import Run, Session
from cachepipe.pipe.stages import Read, Stage
from cachepipe.sources import Source, Wanted, urls
from cachepipe.sources.source import as_source
from cachepipe.store import Function, Store

Root = str | os.PathLike[str] | None


class Pipe:
    """A lazy, immutable sequence of items, which gives the same ones in the same order each time.

    `items` are sources, URLs, paths, plain values or a `Dataset`. `root` is the cache, and `name`
    is this pipe's folder in a mirror.
    """

    def __init__(self, items: Iterable[Any], *, root: Root = None, name: str | None = None) -> None:
        if name is not None and not all(map(urls.is_file_name, name.split("/"))):
            raise ValueError(f"name={name!r} cannot be a folder in a mirror. Use a plain name.")
        self._plan, self._name = _plan_of(items), name
        if root is not None:
            self._plan = replace(self._plan, root=absolute_root(root))

    def __iter__(self) -> Iterator[Any]:
        with Session(checks_inputs=False) as session:
            yield from all_items(self._plan.blocks(Run(session, Store(self._plan.root))))

    def __cachepipe_key__(self) -> object:
        """What a function that captures this pipe counts it by."""
        with Session() as session:
            return self._plan.bound(Run(session, Store(self._plan.root)))

    def download(self) -> "Pipe":
        """Give each source as a verified file: `name`, `size`, `path`, `open()`, `read()`."""
        plan = self._plan
        if isinstance(items := given_items(plan), tuple):
            # Now, so that a relative path keeps its meaning if the working folder changes.
            plan = replace(plan, origin=Items(tuple(map(as_source, items))))
        return self._starting(Downloads(plan, self._name))

    def extract(
        self,
        filepath_fn: Callable[[str], str | os.PathLike[str] | None] | None = None,
        *,
        layout: Layout = "packed",
    ) -> "Pipe":
        """Give each archive's members, in order.

        `filepath_fn` turns a member's name into its path in the cache, or None to skip it. Choose
        splits after this stage, so that they share one extraction.
        """
        if layout not in get_args(Layout):
            raise ValueError(f"No layout {layout!r}. {did_you_mean(str(layout), get_args(Layout))}")
        stage = Extract(None if filepath_fn is None else Function(filepath_fn), layout)
        origin = self._plan.origin
        is_next_stage = not self._plan.stages and layout != "stream"
        if isinstance(origin, Downloads) and not origin.extract and is_next_stage:
            return self._starting(replace(origin, extract=stage))
        return self._then(stage)

    def filter_by_manifest(self, manifest: Manifest) -> "Pipe":
        """Give the members that the manifest lists, in archive order. The others are not read."""
        if not isinstance(manifest, Manifest):
            raise TypeError("filter_by_manifest takes a Manifest, such as Manifest(url).")
        wanted = Wanted(manifest.source, self._name, manifest.source.digest)
        name_fn = None if manifest.name_fn is None else Function(manifest.name_fn)
        return self._then(FilterByManifest(wanted, name_fn, manifest.missing))

    def read_lines(
        self, *, encoding: str = "utf-8", skip: int = 0, with_name: bool = False
    ) -> "Pipe":
        """Give each file's lines without their ends, or with `with_name` as `(name, line)`."""
        return self._then(Read("read_lines", {"encoding": encoding, "skip": skip}, with_name))

    def read_csv(
        self,
        *,
        header: bool = False,
        encoding: str = "utf-8",
        skip: int = 0,
        with_name: bool = False,
        **dialect: Any,
    ) -> "Pipe":
        """Give lists of fields, or dicts with `header`. `dialect` is as in the `csv` module."""
        options = {"header": header, "encoding": encoding, "skip": skip, **dialect}
        return self._then(Read("read_csv", options, with_name))

    def read_json(
        self, *, encoding: str = "utf-8", skip: int = 0, with_name: bool = False
    ) -> "Pipe":
        """Give each file's one document."""
        return self._then(Read("read_json", {"encoding": encoding, "skip": skip}, with_name))

    def read_jsonl(
        self, *, encoding: str = "utf-8", skip: int = 0, with_name: bool = False
    ) -> "Pipe":
        """Give the value on each line that is not blank."""
        return self._then(Read("read_jsonl", {"encoding": encoding, "skip": skip}, with_name))

    def map(
        self,
        fn: Callable[[Any], Any],
        *,
        batch_size: int | None = None,
        key: object = None,
        parallel: bool = False,
    ) -> "Pipe":
        """Give `fn(item)` for each item.

        With `batch_size`, `fn` takes a list and returns as many items, as a list or a
        `pyarrow.RecordBatch`. `key` stands for the values that `fn` captures. `parallel` says that
        `fn` keeps no state, so that it may run in other processes.
        """
        if batch_size is None:
            return self._then(Map(Function(fn, key), parallel))
        origin = self._plan.origin
        per_source = isinstance(origin, Downloads) and (
            origin.extract is not None or any(stage.expands for stage in self._plan.stages)
        )
        size = whole_number("batch_size", batch_size, 1)
        return self._then(MapBatches(Function(fn, key), parallel, size, per_source))

    def flat_map(
        self, fn: Callable[[Any], Iterable[Any]], *, key: object = None, parallel: bool = False
    ) -> "Pipe":
        """Give all that `fn(item)` yields. A `pyarrow.RecordBatch` among it stands for its rows."""
        return self._then(FlatMap(Function(fn, key), parallel))

    def filter(
        self, fn: Callable[[Any], object], *, key: object = None, parallel: bool = False
    ) -> "Pipe":
        """Give the items for which `fn` is true."""
        return self._then(Filter(Function(fn, key), parallel))

    def zip(self, other: Iterable[Any]) -> "Pipe":
        """Give pairs of this pipe's items and the other's. Unequal lengths are an error."""
        return self._starting(Zip(self._plan, _plan_of(other)))

    def concat(self, other: Iterable[Any]) -> "Pipe":
        """Give this pipe's items, and then the other's."""
        return self._starting(Concat(self._plan, _plan_of(other)))

    def cache(
        self,
        name: str,
        *,
        columns: Sequence[str] | None = None,
        schema: pa.Schema | None = None,
        root: Root = None,
    ) -> Dataset:
        """Return the items as a dataset, which is built on first use and read from the cache."""
        return Dataset(Recipe(self._plan, name, columns, schema, root))

    def _then(self, stage: Stage) -> "Pipe":
        return self._with(replace(self._plan, stages=(*self._plan.stages, stage)))

    def _starting(self, origin: Origin) -> "Pipe":
        return self._with(Plan(origin, root=self._plan.root))

    def _with(self, plan: Plan) -> "Pipe":
        pipe = Pipe((), name=self._name)
        pipe._plan = plan
        return pipe


def _plan_of(items: Iterable[Any]) -> Plan:
    if isinstance(items, Pipe):
        return items._plan
    if isinstance(items, Dataset):
        return Plan(DatasetRows(items._source, items._steps, keeps_arrow=False), root=items._root)
    if isinstance(items, str | bytes | os.PathLike | Source):
        return Plan(Items((items,)))
    if isinstance(items, set | frozenset):
        raise TypeError("A set has no fixed order. Give Pipe sorted(items).")
    if isinstance(items, Iterator):
        return Plan(Items(Replay(items)))
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise TypeError(f"Pipe takes an iterable of items, not a {type(items).__name__}.")
    return Plan(Items(tuple(items) if isinstance(items, list) else items))
