"""What a stage is, and the stages that read files into records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from cachepipe.pipe.blocks import END_OF_SOURCE, Block, items_of
from cachepipe.pipe.members import Member, StreamedMember
from cachepipe.pipe.run import Run
from cachepipe.sources import File, Source


class Stage:
    """Turns a stream of blocks into another. It is immutable, and its key says all it does."""

    # Whether one item may become many. After such a stage, a batch never spans two sources.
    expands: ClassVar[bool] = False

    @property
    def keeps_state(self) -> bool:
        return False

    def bound(self, run: Run) -> Self:
        """Return this stage with its functions' digests fixed and its sources resolved."""
        return self

    def sources(self) -> list[Source]:
        return []

    def apply(self, blocks: Iterator[Block], run: Run) -> Iterator[Block]:
        for block in blocks:
            if block is END_OF_SOURCE:
                yield block
            else:
                yield from self.on_block(block, run)

    def on_block(self, block: Block, run: Run) -> Iterator[Block]:
        raise NotImplementedError


def as_file(item: Any, stage: str) -> File | Member | StreamedMember:
    if not isinstance(item, File | Member | StreamedMember):
        raise TypeError(
            f"{stage} takes files, but was given a {type(item).__name__}. "
            "Put it after download(), which also opens local paths, or after extract()."
        )
    return item


@dataclass(frozen=True, eq=False, repr=False)
class Read(Stage):
    reader: str  # a function of formats.records
    options: dict[str, Any]
    with_name: bool

    expands = True

    def __cachepipe_key__(self) -> object:
        return (self.reader, sorted(self.options.items()), self.with_name)

    def on_block(self, block: Block, run: Run) -> Iterator[Block]:
        from cachepipe.formats import records

        for item in items_of(block):
            file = as_file(item, self.reader)
            with file.open() as stream:
                for found in getattr(records, self.reader)(stream, file.name, **self.options):
                    yield [(file.name, record) for record in found] if self.with_name else found
