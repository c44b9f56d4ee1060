"""The bytes that a digest is taken of, with repeats of large values cut short.

A value is written out in full each time it occurs. That keeps a digest independent of which equal
objects are shared, but the work can grow exponentially with the number of objects. So once repeats
have used up an allowance, a large value that equals an earlier one is written as a reference to it.
That decision depends on content alone: an object's identity only saves walking it again. The one
exception is a value that contains a cycle, which is recognised by its identity.

Work is measured in steps. A step is one small piece, or 128 bytes of a long one.
"""

import hashlib
from collections.abc import Hashable
from typing import TYPE_CHECKING
from zlib import crc32

from cachepipe.errors import CachepipeError

if TYPE_CHECKING:
    from xxhash import xxh3_128

LARGE = 128  # steps. Smaller values are always written out.
LONG = LARGE * 128  # bytes
_FREE_REPEATS = 30_000  # steps
_REPEATS_PER_NEW_STEP = 8  # so that a table read by several helpers is still written out
BUFFERED_PIECES = 4 * LARGE


class TooCostly(CachepipeError):
    """A digest would take more steps than the stream's `limit`."""


def _quick_hash(data: bytes | bytearray | memoryview = b"") -> "xxh3_128":
    """Start a hash that only finds equal values, and enters no key."""
    import xxhash

    return xxhash.xxh3_128(data)


class _OpenValue:
    """A large value that is being written, with the stream's state from just before it."""

    def __init__(self, stream: "Stream") -> None:
        self.hash = stream.hash.copy()
        self.written, self.repeated = stream.written, stream.repeated
        self.content = _quick_hash()
        self.steps = 0  # that it would take with no reference in it


class Stream:
    """A walk's innermost loop is its whole cost, so it uses `pieces` and `starts` directly.

    It begins a value by adding to `starts`, and pops that again if the value ends small. If the
    value is large, its start may be gone already, and the walk calls `end_large`.
    """

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.written = 0  # steps
        self.repeated = 0  # those among them that repeat an earlier value
        self.limit: int | None = None  # of steps, past which TooCostly is raised
        self.pieces: list[bytes] = []  # not hashed yet
        self.starts: list[int] = []  # in `pieces`, of open values that are still small
        self._open: list[_OpenValue] = []
        self._numbers: dict[bytes, int] = {}  # of large values, by content
        self.known: dict[Hashable, tuple[bytes, int, object]] = {}  # content, steps, the object
        self._last_cycle = self._last_first = -1  # positions, in steps
        self._checksum: int | None = None
        self._summed = 0  # how many of `pieces` the checksum covers

    def put(self, tag: str, payload: bytes | bytearray | memoryview = b"") -> None:
        if len(payload) < LONG:
            self.pieces.append(b"%s %d:%s" % (tag.encode(), len(payload), payload))
            if len(self.pieces) > BUFFERED_PIECES:
                self.flush()
        else:
            self.pieces.append(b"%s %d:" % (tag.encode(), len(payload)))
            self.put_raw(payload)

    def put_raw(self, data: bytes | bytearray | memoryview) -> None:
        if len(data) < LONG:
            self.pieces.append(bytes(data))
            return
        self.flush(all_large=True)
        summary = _quick_hash(data).digest()  # spares two more passes over the data
        if self._checksum is not None:
            self._checksum = crc32(summary, self._checksum)
        self._write(data, len(data) // 128, summary)

    def put_joined(self, pieces: bytes, count: int) -> None:
        """Put `count` small pieces that are joined already. They must be `LARGE` or more."""
        self.pieces.append(pieces)
        self.flush(all_large=True)
        self._write(b"", count - 1)

    def hexdigest(self) -> str:
        self.flush()
        return self.hash.hexdigest()[:32]

    def swap_checksum(self, start: int | None) -> int | None:
        """Return the running CRC of what was put, and go on from `start`. None turns it off."""
        self._sum()
        checksum, self._checksum = self._checksum, start
        return checksum

    def add_to_checksum(self, text: str) -> None:
        if self._checksum is not None:
            self._sum()
            self._checksum = crc32(text.encode("utf-8", "replace"), self._checksum)

    def note_cycle(self) -> None:
        self._last_cycle = self.written + len(self.pieces)

    def note_first_visit(self) -> None:
        """The open values hold something that is spelled otherwise the next time, such as code."""
        self._last_first = self.written + len(self.pieces)

    def end_large(self, identity: Hashable, value: object) -> None:
        """End a large value, and replace it by a reference if it is one repeat too many."""
        self.flush(all_large=True)
        ended = self._open.pop()
        content, steps = ended.content.digest(), ended.steps
        if self._last_cycle > ended.written:
            if identity in self.known:
                self.repeated = ended.repeated + self.written - ended.written
            else:
                self._numbers[name := b"cyclic %d" % len(self._numbers)] = len(self._numbers)
                self.known[identity] = (name, steps, value)
        elif self._last_first > ended.written:
            pass
        elif content not in self._numbers:
            self._numbers[content] = len(self._numbers)
        else:
            # Only repeated values are held, so that temporary ones do not pile up in memory.
            self.known[identity] = (content, steps, value)
            if self._is_too_many(steps, ended.written, ended.repeated):
                self.hash, self.written, self.repeated = ended.hash, ended.written, ended.repeated
                self._refer_to(content)
            else:
                self.repeated = ended.repeated + steps
        self._count_in_parent(content, steps)

    def skip(self, identity: Hashable) -> bool:
        """Write a reference to a value in `known`, unless the allowance lets it be written out."""
        content, steps, _ = self.known[identity]
        self.flush(all_large=True)
        if not self._is_too_many(steps, self.written, self.repeated):
            return False
        self._refer_to(content)
        self._count_in_parent(content, steps)
        return True

    def _is_too_many(self, steps: int, written: int, repeated: int) -> bool:
        return repeated + steps > _FREE_REPEATS + _REPEATS_PER_NEW_STEP * (written - repeated)

    def _refer_to(self, content: bytes) -> None:
        self.hash.update(b"same %d:" % self._numbers[content])

    def _count_in_parent(self, content: bytes, steps: int) -> None:
        if self._open:
            self._open[-1].content.update(b"large 16:" + content)
            self._open[-1].steps += steps

    def _sum(self) -> None:
        if self._checksum is not None:
            self._checksum = crc32(b"".join(self.pieces[self._summed :]), self._checksum)
        self._summed = len(self.pieces)

    def flush(self, all_large: bool = False) -> None:
        """Hash the buffered pieces, except those of open values that may yet end small."""
        self._sum()
        pieces, starts, done = self.pieces, self.starts, 0
        while starts and (all_large or len(pieces) - starts[0] >= LARGE):
            start = starts.pop(0)
            self._write(b"".join(pieces[done:start]), start - done)
            self._open.append(_OpenValue(self))
            done = start
        stop = starts[0] if starts else len(pieces)
        self._write(b"".join(pieces[done:stop]), stop - done)
        del pieces[:stop]
        starts[:] = [start - stop for start in starts]
        self._summed = len(pieces)

    def _write(
        self, data: bytes | bytearray | memoryview, steps: int, summary: bytes = b""
    ) -> None:
        self.written += steps
        if self.limit is not None and self.written > self.limit:
            raise TooCostly("The value is too large.")
        self.hash.update(data)
        if self._open:
            self._open[-1].content.update(summary or data)
            self._open[-1].steps += steps
