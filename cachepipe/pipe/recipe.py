"""A cached dataset before it is opened: its key, and how to build it if it is not there."""

import functools
import os
import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from cachepipe.errors import CachepipeError
from cachepipe.pipe.arrow_files import removed
from cachepipe.pipe.plan import Plan
from cachepipe.pipe.run import NotCached, Run, Session
from cachepipe.pipe.writer import Declared
from cachepipe.sources import Fetcher, Source, SourceChanged
from cachepipe.store import Entry, EntryId, Store, key_of
from cachepipe.table.view import View, open_view

Status = Literal["hit", "built", "fetched"]


def absolute_root(root: str | os.PathLike[str] | None) -> Path | None:
    return None if root is None else Path(root).expanduser().absolute()


def _column_names(columns: Sequence[str]) -> tuple[str, ...]:
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if not names or len({name for name in names if isinstance(name, str)}) < len(names):
        raise ValueError(f"columns= takes one or more distinct names, not {columns!r}.")
    return names


class Recipe:
    """Making one does no I/O. It is bound to its inputs, and so gets its key, on first use."""

    def __init__(
        self,
        plan: Plan | None,  # None in a copy of a warm recipe, which needs only its entry
        name: str,
        columns: Sequence[str] | None = None,
        schema: pa.Schema | None = None,
        root: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(f'A dataset needs a name of plain text, like "news/train": {name!r}')
        if schema is not None and not isinstance(schema, pa.Schema):
            raise TypeError(f"schema= takes a pyarrow.Schema, not a {type(schema).__name__}.")
        names = None if columns is None else _column_names(columns)
        self.plan, self.name = plan, name
        self.declared = Declared(names, schema)
        self.columns = names if schema is None else tuple(schema.names)
        if names not in (None, self.columns):
            raise ValueError(f"columns= is {names}, but schema= has {self.columns}.")
        self.root = absolute_root(root) or (plan.root if plan else None)
        # What the catalog knows of the result. Neither is part of the key.
        self.expected_rows: int | None = None
        self.if_empty: str | None = None
        self._view: View | None = None
        self._fixed: Bound | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy a held one

    def sources(self) -> list[Source]:
        return list(dict.fromkeys(self.plan.sources())) if self.plan else []

    def bound(self, session: Session) -> "Bound":
        """A dataset that was used keeps its rows, whatever becomes of its inputs."""
        fixed = self._fixed
        if fixed and self.plan is None:
            return fixed
        if fixed and not session.refresh and (self._view is not None or fixed.store.find(fixed.id)):
            return fixed
        return self._bind(session)

    def _bind(self, session: Session) -> "Bound":
        assert self.plan is not None
        run = Run(session, Store(self.root))
        plan = self.plan.bound(run)
        entry_id = EntryId("datasets", key_of("dataset", self.name, plan, *self.declared))
        return Bound(self, plan, run.store, entry_id, tuple(run.inputs))

    def key(self) -> str:
        """Return the key, which takes a download for each unpinned URL that was never fetched."""
        with Session() as session:
            return self.bound(session).id.key

    def declared_key(self) -> str:
        """Return a key that is the same before and after a build, and needs no network.

        It is the real key if every source is pinned or local. Other URLs count by their address.
        """
        try:
            with Session(only_looks=True, by_address=True, checks_inputs=False) as session:
                return self._bind(session).id.key
        except NotCached:
            raise CachepipeError(
                f"The key of {self.name} depends on a file that is not here: a local source that "
                "is missing, or a download that lists other sources. Warm it to see which."
            ) from None

    def entry(self) -> Entry | None:
        """Return the cached entry if there is one. This fetches, builds and writes nothing."""
        bound = self._bound_as_cached()
        return bound.store.find(bound.id) if bound else None

    def is_warm(self) -> bool:
        return self.entry() is not None

    def _bound_as_cached(self) -> "Bound | None":
        try:
            with Session(only_looks=True, checks_inputs=False) as session:
                return self.bound(session)
        except NotCached:
            return None

    def ensure(self, session: Session, *, check: bool = False) -> tuple["Bound", Entry, Status]:
        changed: set[object] = set()
        while True:
            try:
                bound = self.bound(session)
                return bound, *bound.ensure(session, check=check)
            except SourceChanged as change:
                # Its download was pruned, and it has other content by now: so the key is another.
                if self.plan is None or change.wanted.reference in changed:
                    raise
                changed.add(change.wanted.reference)
                Fetcher(Store(self.plan.root or self.root)).remember(change.wanted, change.digest)
                self._fixed = None

    def open(self) -> View:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._view is None:
                with Session() as session:
                    bound, entry, _ = self.ensure(session)
                    try:
                        self._view = view_of(bound.store, entry)
                    except CachepipeError:  # pruned just now, or damaged where Arrow looks first
                        bound, entry, _ = self.ensure(session, check=True)
                        self._view = view_of(bound.store, entry)
                self._fixed = bound
            return self._view

    def settle(self, bound: "Bound") -> None:
        """Keep to these inputs from now on, so that what was warmed is what is then read."""
        if self._view is None:
            self._fixed = bound

    def forget(self) -> None:
        """Have the next use look at the inputs again."""
        if self.plan:
            self._view = self._fixed = None

    def __reduce__(self) -> tuple[Any, ...]:
        bound = self._fixed or self._bound_as_cached()
        if bound and bound.store.find(bound.id):
            return _of_entry, (bound.store.root, bound.id.key, self.name, self.columns)
        import cloudpickle  # its functions may be lambdas

        arguments = (self.plan, self.name, *self.declared, self.root)
        return _of_plan, (cloudpickle.dumps(arguments), self.expected_rows, self.if_empty)


def _of_entry(root: Path, key: str, name: str, columns: tuple[str, ...] | None) -> Recipe:
    recipe = Recipe(None, name, columns, root=root)
    recipe._fixed = Bound(recipe, None, Store(root), EntryId("datasets", key), ())
    return recipe


def _of_plan(arguments: bytes, expected_rows: int | None, if_empty: str | None) -> Recipe:
    recipe = Recipe(*pickle.loads(arguments))
    recipe.expected_rows, recipe.if_empty = expected_rows, if_empty
    return recipe


def view_of(store: Store, entry: Entry) -> View:
    paths = [entry.folder / name for name in entry.meta["parts"]]
    reopen = functools.partial(_reopen, store.root, entry.id.key, entry.name)
    try:
        return open_view(paths, entry.meta["shape"], key=entry.id.key, reopen=reopen)
    except (OSError, pa.ArrowException) as error:
        raise removed(entry.folder, error) from error


def _reopen(root: Path, key: str, name: str) -> View:
    return _of_entry(root, key, name, None).open()


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """A recipe whose inputs, and therefore key, are settled."""

    recipe: Recipe
    plan: Plan | None
    store: Store
    id: EntryId
    references: tuple[EntryId, ...]  # what the key was worked out from

    def ensure(self, session: Session, *, check: bool = False) -> tuple[Entry, Status]:
        store, name = self.store, self.recipe.name
        if entry := store.find(self.id, check=check):
            return entry, "hit"
        from cachepipe.pipe.build import check_fetched  # not needed by a hit

        with store.lock(self.id, name):
            if entry := store.find(self.id, check=check):
                return entry, "hit"
            if session.remote and (entry := session.remote.pull(store, self.id, check_fetched)):
                return entry, "fetched"
            try:
                return self._build(session), "built"
            except CachepipeError:
                # Behind a lock that lied, a rival may have finished and cleared the shards away.
                if entry := store.find(self.id, check=True):
                    return entry, "hit"
                raise

    def _build(self, session: Session) -> Entry:
        from cachepipe.pipe.build import Target, build

        recipe, plan = self.recipe, self.plan
        # Its functions' values may have changed since its key was taken.
        if plan is None or (self is recipe._fixed and recipe._bind(session).id != self.id):
            raise CachepipeError(
                f"The dataset {recipe.name} was cached at {self.store.root} on its first use, "
                "and is no longer there. Make it again from its constructor or its pipe."
            )
        target = Target(recipe.name, recipe.declared, recipe.expected_rows, recipe.if_empty)
        return build(plan, Run(session, self.store, list(self.references)), self.id, target)
