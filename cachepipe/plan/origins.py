"""The nodes that a chain starts with."""

import functools
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import Any, Self, cast

from cachepipe.frozen import frozen
from cachepipe.keys import Function, key_of
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.plan import item_replay, table_rows
from cachepipe.plan.bind import Binder, BoundDataset, Parent
from cachepipe.plan.nodes import Chain, Origin, Scope, Stage, call_text
from cachepipe.plan.stages import Extract
from cachepipe.reads.hooks import observer
from cachepipe.sources import Listing, Source, Wanted, digests, urls
from cachepipe.sources.local import folder_source, many_files
from cachepipe.sources.location import address_of, note_use
from cachepipe.sources.source import LocalSources, as_source
from cachepipe.sources.wanted import ManySources
from cachepipe.store import Store
from cachepipe.table.parts import RowsOrBatch, Step
from cachepipe.table.tables import StoredTable
from cachepipe.table.view import View
from cachepipe.tracebacks import function_name


@frozen
class Items(Origin):
    values: Iterable[Any]
    digest: str | None = None
    batches: Sequence[Any] = ()  # a table's rows as Arrow, once it is bound, if they are plain
    is_only_stored: bool = False  # whether no code can edit an item, so that it needs no copy

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("items", self.digest)

    def __str__(self) -> str:
        if type(self.values) in (tuple, range, LocalSources) and isinstance(self.values, Sized):
            return f"{len(self.values):,} item{'' if len(self.values) == 1 else 's'}"
        return "a listing" if isinstance(self.values, Listing) else "items"

    @property
    def given_items(self) -> Iterable[Any]:
        return self.values

    def input_count(self) -> int | None:
        return len(self.values) if isinstance(self.values, Sized) else None

    def bind(self, binder: Binder) -> Self:
        if isinstance(self.values, table_rows.TableRows) and (batches := self.values.as_arrow()):
            from cachepipe.arrow.content import content_digest

            schema = batches[0].schema.serialize().to_pybytes()
            return replace(self, batches=batches, digest=key_of(schema, content_digest(batches)))
        fingerprint = Fingerprint()
        values = binder.listed(self.values) if isinstance(self.values, Listing) else self.values
        if isinstance(values, item_replay.Unsteady):
            values = values.draw(fingerprint.add_items)
        else:
            for items in item_replay.in_chunks(values):
                fingerprint.add_items(items)
        return replace(self, values=values, digest=fingerprint.hexdigest())

    def only_stored(self) -> Self:
        # Another iterable may run code between its items, and give the same object again.
        return replace(self, is_only_stored=type(self.values) in (tuple, range))

    def outline(self) -> str:
        return "items"

    def other_inputs(self) -> list[tuple[str, str]]:
        return [("the list of items", str(self.digest)[:4])]

    def local_paths(self) -> list[str]:
        from cachepipe.extraction.in_place import FolderMember
        from cachepipe.sources.file import File, local_stamps

        values = self.values if isinstance(self.values, tuple) else ()
        files = (item for item in values if isinstance(item, File | FolderMember))
        return [path for file in files for path, _ in local_stamps(file)]


@frozen
class Download(Origin):
    """Its key holds the content of its sources, and not how their URLs were arrived at.

    An extraction right after it is done here, so that archives are extracted side by side and a
    cached extraction needs no download.
    """

    upstream: Chain | None  # gives the sources; None once they are resolved
    folder: str | None  # in a mirror
    extraction: Extract | None = None
    resolved: Sequence[Wanted] = ()
    shares_blocks: bool = False  # whether no stage tells one source's items from the next one's
    keep: bool = True  # whether the downloads and their extractions stay in the cache
    consumer: Stage | None = None  # the first stage that takes its items, while it runs

    gives_plain_rows = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        if isinstance(self.resolved, ManySources):
            return ("download", self.resolved.identities(self._identity), self.extraction)
        return ("download", list(map(self._identity, self.resolved)), self.extraction)

    def _identity(self, wanted: Wanted) -> tuple[str | None, str]:
        """No stage sees the name of a folder that is extracted, so it may be renamed."""
        is_nameless = self.extraction and digests.is_of_folder(wanted.digest)
        return (wanted.digest, "") if is_nameless else identity_of(wanted)

    def __str__(self) -> str:
        if self.upstream:
            sources = self.upstream.describe()
        else:
            sources = f"{len(self.resolved):,} source{'' if len(self.resolved) == 1 else 's'}"
        call = "download()" if self.keep else "download(keep=False)"
        return " | ".join(map(str, filter(None, [sources, call, self.extraction])))

    @property
    def expands(self) -> bool:  # type: ignore[override]
        return self.extraction is not None

    @classmethod
    def of(cls, chain: Chain) -> Self | None:
        """Return the chain's origin, if it gives files that can be worked on apart."""
        return chain.origin if isinstance(chain.origin, cls) else None

    @property
    def keeps_files(self) -> bool:
        return self.keep

    @property
    def lists_its_sources(self) -> bool:
        """Whether the sources are known without running any function."""
        return self.upstream is None or self.upstream.given_items is not None

    def merged_with(self, stage: Stage) -> Self | None:
        is_first = stage.is_extraction and self.extraction is None
        return replace(self, extraction=cast(Extract, stage)) if is_first else None

    def bind(self, binder: Binder) -> Self:
        items: Any = self.upstream.given_items if self.upstream else ()
        is_listing = isinstance(items, Listing)
        # A mirror's folder is for each source to hold.
        if self.upstream and (self.folder or not isinstance(items, LocalSources)):
            items = binder.items(self.upstream)
        sources: list[Wanted] | LocalSources
        if isinstance(items, LocalSources) and not observer.get():
            sources = items
        else:
            sources = list(self.wanted(items, binder.store) if self.upstream else self.resolved)
        node = replace(self, extraction=self.extraction and binder.bind(self.extraction))
        rest = functools.partial(binder.resolve, download=node, total=len(sources))
        may_write = binder.policy.may_write
        resolved, ledgers = many_files.resolve(
            sources,
            binder.store,
            rest,
            binder.answers.folders,
            is_listing=is_listing,
            may_write=may_write,
        )
        binder.used.extend(ledgers)
        return replace(node, upstream=None, resolved=resolved)

    def input_count(self) -> int:
        if isinstance(self.resolved, ManySources):
            return len(self.resolved)
        return sum(len(wanted.bundle or [wanted]) for wanted in self.resolved)

    def feeding(self, stage: Stage) -> Self:
        return replace(self, consumer=stage)

    def before(self, stages: tuple[Stage, ...]) -> Self:
        others = (stage for stage in stages if not stage.mixes_sources)
        tells_apart = any(stage.batch_size or stage.scope is Scope.SOURCE for stage in others)
        return replace(self, shares_blocks=not tells_apart)

    def only(self, *resolved: Wanted) -> Self:
        return replace(self, upstream=None, resolved=resolved)

    def sources(self) -> list[Source]:
        if self.upstream is None:
            return [wanted.source for wanted in self.resolved]
        if (items := self.upstream.given_items) is not None:
            return list(map(as_source, items))
        return self.upstream.sources()

    def functions(self) -> list[Function]:
        return self.extraction.functions() if self.extraction else []

    def resolved_sources(self) -> list[Wanted]:
        return list(self.resolved)

    def local_paths(self) -> list[str]:
        if isinstance(self.resolved, ManySources):
            return self.resolved.local_paths()
        return [place for wanted in self.resolved for place in wanted.local_paths()]

    def outline(self) -> str:
        return f"download() | {self.extraction.outline()}" if self.extraction else "download()"

    def wanted(self, items: Iterable[Any], store: Store) -> Iterator[Wanted]:
        """Yield the source that each of the upstream chain's items names."""
        unpinned: dict[str, str] = {}
        for source in map(as_source, items):
            if observer.get():
                note_use(source)
                folder_source.note_use(source, store)
            # A mirror finds files by name, so it cannot tell two unpinned ones of one name apart.
            is_namesake = False
            if self.folder and not source.digest:
                address = source.url if urls.is_local(source.url) else address_of(source)
                is_namesake = unpinned.setdefault(source.name, address) != address
            yield Wanted(source, None if is_namesake else self.folder, source.digest)


def identity_of(wanted: Wanted) -> tuple[str | None, str]:
    """Return what a key holds of a resolved source. It equals the key of the fetched `File`."""
    return (wanted.digest, wanted.source.name)


@frozen
class Concat(Origin):
    gives_plain_rows = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("concat",)

    def __str__(self) -> str:
        return "concat"


@frozen
class Zip(Origin):
    pairs_by_position = True
    follows_first_input = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("zip",)

    def __str__(self) -> str:
        return "zip"


@frozen
class DatasetRows(Origin):
    """A parent that is not opened yet is identified by its key, so a hit does not need it."""

    parent: Parent | View
    steps: tuple[Step, ...]
    bound_parent: BoundDataset | None = None
    digest: str | None = None
    columns_read: set[str] | None = None  # by the first stage, while it runs

    keeps_state = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("dataset", self.digest)

    def feeding(self, stage: Stage) -> Self:
        return replace(self, columns_read=stage.columns_read)

    def __str__(self) -> str:
        parent = self.parent
        rows = f"{len(parent):,} rows" if isinstance(parent, View) else f"dataset {parent.name!r}"
        return " | ".join([rows, *map(describe_step, self.steps)])

    def bind(self, binder: Binder) -> Self:
        steps, parent, bound = fixed_steps(self.steps), self.parent, None
        if isinstance(parent, View):
            parent = parent.with_steps(fixed_steps)
            identity = parent.identity()
        else:
            bound = binder.key_of(parent)
            identity = bound.id.key
        digest = key_of(identity, [step.identity() for step in steps])
        return replace(self, parent=parent, steps=steps, bound_parent=bound, digest=digest)

    def sources(self) -> list[Source]:
        return [] if isinstance(self.parent, View) else self.parent.sources()

    def parents(self) -> list[object]:
        return [] if isinstance(self.parent, View) else [self.parent]

    def input_count(self) -> int | None:
        if isinstance(self.parent, View):
            return len(self.parent)
        entry = self.bound_parent and self.bound_parent.find()
        return entry.meta["rows"] if entry else None

    def builds(self) -> list[tuple[str, str]]:
        if bound := self.bound_parent:
            return [(bound.target.name, bound.id.key)]
        return builds_behind(self.parent) if isinstance(self.parent, View) else []

    def views(self) -> list[View]:
        return [self.parent] if isinstance(self.parent, View) else []

    def functions(self) -> list[Function]:
        steps = (*(self.parent.steps if isinstance(self.parent, View) else ()), *self.steps)
        return [step.function for step in dict.fromkeys(steps)]

    def outline(self) -> str:
        maps = [
            describe_step(s)
            if s.is_edit
            else call_text("map", "...", batch_size=s.batch_size, rng=s.rng)
            for s in self.steps
        ]
        return " | ".join(["a dataset", *maps])

    def other_inputs(self) -> list[tuple[str, str]]:
        if self.bound_parent:
            return [(f"the dataset {self.bound_parent.target.name}", self.bound_parent.id.key[:8])]
        assert isinstance(self.parent, View)
        stored = self.parent.with_steps(lambda steps: ())
        return [("the view or array that it is made from", key_of(stored.identity())[:8])]


def builds_behind(view: View) -> list[tuple[str, str]]:
    stored = (table for table in view.sources if isinstance(table, StoredTable))
    return list(dict.fromkeys((table.name, table.key) for table in stored))


@frozen
class ArrowRows(Origin):
    """Rows that another library holds. Subclasses are imported only when a pipe needs them."""

    digest: str | None = None

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("arrow rows", self.digest)

    def other_inputs(self) -> list[tuple[str, str]]:
        return [(f"the rows of {self}", str(self.digest)[:8])]

    def pieces(self, *, is_peek: bool) -> Iterator[RowsOrBatch]:
        """Yield the rows. A first batch that has none shows their columns."""
        raise NotImplementedError


def fixed_steps(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    return tuple(replace(step, function=step.function.fixed()) for step in steps)


def describe_step(step: Step) -> str:
    if step.columns:
        return call_text("select_columns", *map(repr, step.columns))
    if step.renames and step.renames[0][1] is None:
        return call_text("drop_columns", *(repr(old) for old, _ in step.renames))
    if step.renames:
        return call_text("rename_columns", repr(dict(step.renames)))
    return call_text(
        "map", function_name(step.function.fn), batch_size=step.batch_size, rng=step.rng
    )
