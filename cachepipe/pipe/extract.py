"""The stage that turns archives into their members."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from cachepipe.pipe.blocks import Block, items_of
from cachepipe.pipe.members import Extraction, Members
from cachepipe.pipe.run import Run
from cachepipe.pipe.stages import Stage, as_file
from cachepipe.store import EntryId, Function, Staging, key_of

Layout = Literal["packed", "files", "stream"]


@dataclass(frozen=True, eq=False, repr=False)
class Extract(Stage):
    filepath_fn: Function | None
    layout: Layout

    expands = True

    def __cachepipe_key__(self) -> object:
        return ("extract", self.filepath_fn, self.layout)

    @property
    def _fn(self) -> Callable[[str], Any] | None:
        return self.filepath_fn.fn if self.filepath_fn else None

    def bound(self, run: Run) -> Self:
        return replace(self, filepath_fn=self.filepath_fn and self.filepath_fn.fixed())

    def apply(self, blocks: Iterator[Block], run: Run) -> Iterator[Block]:
        yield from Stage.apply(self.bound(run), blocks, run)

    def on_block(self, block: Block, run: Run) -> Iterator[Block]:
        for item in items_of(block):
            file = as_file(item, "extract")
            identity = file.__cachepipe_key__()
            if self.layout == "stream":
                from cachepipe.pipe.unpack import stream_members

                key = self.entry_id(identity).key
                yield from stream_members(file, self._fn, key)
            else:
                yield self.members(run, identity, file.name, lambda _, file=file: file)  # type: ignore[misc]

    def entry_id(self, identity: object) -> EntryId:
        return EntryId("extractions", key_of(identity, self))

    def members(self, run: Run, identity: object, name: str, get: Callable[[Run], Any]) -> Members:
        """Return an archive's members. `get` fetches the archive, only if it must be extracted."""

        def build(run: Run, staging: Staging) -> None:
            from cachepipe.pipe.unpack import write_files, write_pack

            file = get(run)
            if getattr(file, "_stamp", None):
                run.files_in_place.add(file)  # a stage before this one may have fetched it
            staging.meta["layout"] = self.layout
            write = write_pack if self.layout == "packed" else write_files
            with run.session.inflaters:
                write(file, self._fn, staging)

        entry = run.ensure(self.entry_id(identity), name, build)
        return Extraction(entry.folder, entry.id, self.layout == "packed").members()
