"""A loader's position in its epochs, which moves as batches are handed over."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from operator import length_hint
from typing import Any

from cachepipe.table.index import Deal, Index
from cachepipe.table.order.epoch import Batches, EpochOrder, unchanged
from cachepipe.torch import frameworks
from cachepipe.torch.source import BatchSource, DealtRows, RankedOrder
from cachepipe.torch.workers import Workers


class Epochs:
    """A pass takes its rank and its epoch at its first batch, since Lightning says them late."""

    def __init__(self, order: RankedOrder, workers: Workers) -> None:
        self.order, self.workers = order, workers
        self.accelerated: frameworks.Accelerated | None = None
        self._cursor = order.first(0, unchanged)
        self._is_used = False  # whether the next pass is the next epoch
        self._is_loaded = False  # whether the cursor is a state's, and nobody has named its epoch
        self._lag = 0  # how far Lightning's count of epochs is ahead
        self._counted: EpochOrder | None = None
        self._length = 0

    def __len__(self) -> int:
        """Return how many batches this rank has in each epoch."""
        if self._counted is not (order := self.order.now()):
            self._counted, self._length = order, length_hint(order.batches(0, unchanged))
        return self._length

    def accelerate(self, settings: frameworks.Accelerated) -> None:
        self.accelerated = settings
        self.order.change(is_gathered=settings.gathers)

    def set_epoch(self, epoch: int) -> None:
        if self._is_used or epoch != self._cursor.epoch:
            self._begin(epoch)
        self._is_loaded = False

    def set_epoch_of_sampler(self, epoch: int) -> None:
        if frameworks.is_fabric_counting():
            return
        if self._is_loaded and frameworks.is_lightning_within_epoch():
            self._lag = max(epoch - self._cursor.epoch, 0)
        else:
            self.set_epoch(max(epoch - self._lag, 0))

    def state_dict(self) -> dict[str, Any]:
        return self._cursor.state_dict() | ({"lag": self._lag} if self._lag else {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._move_to(self.order.at(state_dict, unchanged, is_resume=True))
        self._is_loaded, self._lag = True, state_dict.get("lag", 0)

    def read(self, skipped: int | None = None) -> Generator[Any, None, None]:
        """Yield the next pass's batches: from the cursor, or after the epoch's first `skipped`."""
        self.order.compare_builds()
        if self._is_used:
            self._begin(self._cursor.epoch + 1)
        if skipped is not None:
            self._begin(self._cursor.epoch)
        self._move_to(cursor := self._copy())
        cursor.check_remainder()
        for _ in range(skipped or 0):
            cursor.skip()
        accelerated, in_flight = self.accelerated, self.workers.in_flight
        order = self.order.now()
        with closing(cursor), accelerated.in_pass() if accelerated else nullcontext():
            cursor.fetch_ahead(in_flight, start=False)
            batches = self.workers.read(self._copy())
            cursor.fetch_ahead(in_flight)
            for batch in batches:
                rows_left = order.length - cursor.position
                cursor.skip()
                cursor.fetch_ahead(in_flight)
                self._is_used |= cursor is self._cursor
                if accelerated:
                    accelerated.end_of_dataloader = not length_hint(cursor)
                    accelerated.remainder = rows_left if order.pads_at_end else 0
                yield accelerated.moved(batch) if accelerated else batch
        if cursor is self._cursor:
            self._begin(cursor.epoch + 1)

    def tickets(self) -> Iterator["Ticket"]:
        """Yield a ticket for each batch of the next epoch, for a loader that a framework made.

        They start at the epoch's start, whatever state was loaded, as `skip_first_batches` counts
        from there. So after a state from an epoch's last step, they are the next epoch's.
        """
        self.order.compare_builds()
        was_ended = self._is_loaded and not length_hint(self._copy())
        if self._is_used or was_ended:
            self._begin(self._cursor.epoch + 1)
        epoch = self._cursor.epoch
        deals = self.order.first(epoch, unchanged)
        with closing(reading := _Reading(self)):
            for number, deal in enumerate(deals):
                yield Ticket(deal, number, reading)
            if reading.batches is not None:
                next(reading.batches, None)
            elif not was_ended:
                self.mark_used()

    def row_numbers(self) -> Iterator[Index]:
        """Yield this rank's row numbers for each batch of the epoch, and change nothing."""
        return (deal.rows for deal in self.order.first(self._cursor.epoch, unchanged))

    def mark_used(self) -> None:
        self._is_used, self._is_loaded = True, False

    def _copy(self) -> Batches[Deal]:
        return self.order.at(self._cursor.state_dict(), unchanged)

    def _begin(self, epoch: int) -> None:
        self._move_to(self.order.first(epoch, unchanged))

    def _move_to(self, cursor: Batches[Deal]) -> None:
        self._cursor.close()
        self._cursor, self._is_used, self._is_loaded = cursor, False, False


class _Reading:
    """The pass behind some tickets. It starts at the first that is used."""

    def __init__(self, epochs: Epochs) -> None:
        self.epochs = epochs
        self.batches: Generator[Any, None, None] | None = None

    def close(self) -> None:
        if self.batches is not None:
            self.batches.close()


class Ticket(DealtRows):
    """In the loader's process, it is good for the next batch of a pass."""

    def __init__(self, deal: Deal, number: int, reading: _Reading) -> None:
        super().__init__(deal)
        self._number, self._reading = number, reading

    def read(self, source: BatchSource) -> Any:
        reading = self._reading
        if reading.batches is None:
            reading.batches = reading.epochs.read(skipped=self._number)
        return next(reading.batches)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another loader's worker gets the deal, and reads it by itself."""
        if self._reading.batches is None:
            self._reading.epochs.mark_used()
        return DealtRows, (self.deal,)
