"""Where a writer's rows came from, so that a conflict can name a file and a line."""

from collections import deque
from collections.abc import Callable

Where = Callable[[int], str]

# A conflict is nearly always found in the rows at hand, so only the latest blocks are remembered.
_BLOCKS_KEPT = 4096
_ROWS_KEPT = 2**18  # a block may hold a line number for each row


class Whereabouts:
    def __init__(self) -> None:
        self._blocks: deque[tuple[range, Where]] = deque()

    def add(self, rows: range, where: Where | None) -> None:
        if where is not None:
            self._blocks.append((rows, where))

    def extend(self, other: "Whereabouts", start: int) -> None:
        """Add the blocks of another writer, whose first row is row `start` of this one."""
        for rows, where in other._blocks:
            self.add(range(start + rows.start, start + rows.stop), where)

    def forget_old(self) -> None:
        blocks = self._blocks
        while len(blocks) > _BLOCKS_KEPT or (
            blocks and blocks[-1][0].start - blocks[0][0].stop > _ROWS_KEPT
        ):
            blocks.popleft()

    def name(self, row: int) -> str | None:
        return next((where(row - rows.start) for rows, where in self._blocks if row in rows), None)
