"""What the readers of archives give, and the limits that they keep to."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from cachepipe import limits
from cachepipe.errors import CachepipeError

_SMALLEST_COUNTED_SIZE = 2**20  # a tiny archive may well be mostly padding


class Run(NamedTuple):
    """Consecutive members that are already in memory. Handling them together is what is fast."""

    names: list[str]
    contents: list[memoryview]


class Single(NamedTuple):
    """One member, which can be opened only until the next is asked for."""

    name: str
    size: int | None  # a lone compressed file does not say
    open: Callable[[], BinaryIO | None]  # None for a link that turns out to lead to a folder


def damaged(archive: str, reason: object) -> CachepipeError:
    return CachepipeError(
        f"The archive {archive} is damaged or cut short: {reason}. Nothing of it was cached. "
        "Get a sound copy (`cachepipe warm --refresh` fetches a URL with no digest again)."
    )


class Allowance:
    """How much one archive may still turn into."""

    def __init__(self, archive: str, size: int) -> None:
        self.archive = archive
        self._most_bytes = limits.EXPANSION.value * max(size, _SMALLEST_COUNTED_SIZE)
        self._members_left = limits.MEMBERS.value
        self._member_bytes = 0

    def check_bytes(self, total: int) -> None:
        if total > self._most_bytes:
            raise limits.EXPANSION.refusal(f"{self.archive} expands to {total:,} bytes, which")

    def spend(self, members: int, size: int) -> None:
        self._members_left -= members
        if self._members_left < 0:
            raise limits.MEMBERS.refusal(f"The archive {self.archive}")
        self._member_bytes += size
        self.check_bytes(self._member_bytes)
