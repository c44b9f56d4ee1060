"""The origin of a plan that starts from another dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cachepipe.errors import CachepipeError
from cachepipe.pipe.blocks import Block
from cachepipe.pipe.plan import Origin
from cachepipe.pipe.recipe import Bound, Recipe, view_of
from cachepipe.pipe.run import Run
from cachepipe.sources import Source
from cachepipe.store import EntryId, key_of
from cachepipe.table.parts import Step
from cachepipe.table.tables import StoredTable
from cachepipe.table.view import View


@dataclass(frozen=True, eq=False, repr=False)
class DatasetRows(Origin):
    """A parent that is not opened yet counts by its key, so a hit does not need it to exist."""

    parent: Recipe | Bound | View
    steps: tuple[Step, ...]
    keeps_arrow: bool
    digest: str | None = None

    keeps_state = True

    def __cachepipe_key__(self) -> object:
        return ("dataset", self.digest, self.keeps_arrow)

    def bound(self, run: Run) -> "DatasetRows":
        parent = self.parent.bound(run.session) if isinstance(self.parent, Recipe) else self.parent
        identity = parent.identity() if isinstance(parent, View) else parent.id.key
        if isinstance(parent, Bound):
            run.inputs += [parent.id, *parent.references]
        steps = [(step.function, step.batch_size) for step in self.steps]
        return replace(self, parent=parent, digest=key_of(identity, steps))

    def sources(self) -> list[Source]:
        return self.parent.sources() if isinstance(self.parent, Recipe) else []

    def blocks(self, run: Run) -> Iterator[Block]:
        if isinstance(self.parent, Recipe):
            view = self.parent.open()
        elif isinstance(self.parent, Bound):
            entry, _ = self.parent.ensure(run.session, check=True)
            view = view_of(self.parent.store, entry)
        else:
            view = self.parent
            _check_tables(run, view)
        yield from (view.map(self.steps) if self.steps else view).blocks(self.keeps_arrow)


def _check_tables(run: Run, view: View) -> None:
    keys = {part.table.key for part in view.parts if isinstance(part.table, StoredTable)}
    for entry_id in (EntryId("datasets", key) for key in keys):
        if entry := run.store.find(entry_id):
            run.inputs.append(entry_id)
            if not run.find(entry_id):
                raise CachepipeError(
                    f"The cached dataset {entry.name} is damaged, so nothing was built from it. "
                    "Run `cachepipe verify --repair`, and then this program again."
                )
