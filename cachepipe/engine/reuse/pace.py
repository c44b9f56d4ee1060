"""Whether a run is slow enough that recording its results pays."""

_TRIED_ITEMS = 128  # recorded before the run's cost is known
_LEAST_GAIN = 50  # in the same unit. Less is not worth keeping
_BYTES_LIKE_AN_ITEM = 250_000


class Pace:
    """The run earns credit by the time that it takes, and each item costs a fixed amount of it.

    That amount is about twenty times what recording an item takes. So recording only while there is
    credit costs a few percent, also where cheap and slow items alternate.
    """

    def __init__(self, least_seconds: float, free_items: int) -> None:
        self._least_seconds, self._free_items = least_seconds, free_items
        self._credit = float(_TRIED_ITEMS)
        self.has_paid = False  # whether what was recorded so far is worth keeping

    @property
    def is_slow(self) -> bool:
        return self._credit > 0 or self._free_items > 0

    def note(self, seconds: float, items: float = 0, size: float = 0) -> None:
        """Take in the time that some more items took, and their bytes."""
        cost = items + size / _BYTES_LIKE_AN_ITEM
        self._free_items -= round(cost)
        self._credit = max(self._credit + seconds / self._least_seconds - cost, 0)
        self.has_paid |= self._credit >= _TRIED_ITEMS + _LEAST_GAIN
