"""What the shard pipeline asks of the place that its shards go to."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from cachepipe.arrow.schema import RowType
from cachepipe.engine.build.shards.index import Shard
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.reads.record import Reads
from cachepipe.sources import Wanted
from cachepipe.store import Entry, EntryId

Build = Callable[[], tuple[Entry, Reads]]
# Calls `Build`, and sends the entry to the sink. It returns a receipt, and what the functions read.
Deliver = Callable[[ShardJob, Sequence[Wanted], Build], tuple[Any, Reads]]


class Held(NamedTuple):
    """A shard that a sink has."""

    source: Wanted  # with its digest
    shard: Shard
    files: Any  # where its rows are, in the sink's own terms
    reference: Mapping[str, Any] = {}  # of its URL, if another machine may have fetched that


class Sink(Protocol):
    @property
    def deliver(self) -> Deliver:
        """It runs where the shard is built, which may be a worker or another machine."""

    @property
    def is_remote(self) -> bool:
        """A remote sink has an entry for each source, which it finds by the source's address."""

    def find(self, sources: Sequence[Wanted]) -> list[Held | None]:
        """Return the shard that an earlier build left for each source, if it still serves."""

    def receive(self, sources: Sequence[Wanted], receipt: Any) -> list[Held]:
        """Return the shards that `deliver` sent. Raise `CachepipeError` if they are lost."""

    def spent_by(self, shard: Shard) -> Sequence[EntryId]:
        """Return the downloads and extractions that a shard in this sink no longer needs."""

    def misfit(self, held: Held) -> RowType | None:
        """Return the type of the rows so far, if `add` would refuse this shard."""

    def add(self, held: Held) -> None:
        """Take the dataset's next shard. Raise `RowConflict` if its types do not fit the others."""
