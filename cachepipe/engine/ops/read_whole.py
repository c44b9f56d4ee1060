"""Reading a file that may be left out, and so must give all its sound rows or none."""

import functools
from collections.abc import Callable, Generator, Iterator

from cachepipe.engine.run.bad_items import leave_out
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.item_locations import Inside, Trail
from cachepipe.errors import CachepipeError
from cachepipe.formats import bad_lines
from cachepipe.plan.nodes import Node
from cachepipe.threads import checkpoint

_MOST_HELD_BYTES = 64 * 2**20
_BYTES_OF_AN_ERROR = 2**12


def whole_or_nothing(
    read: Callable[[], Generator[Block, None, None]], node: Node, file: object, lines: Inside
) -> Iterator[Block]:
    """Read to the end before any row is given. If the rows are too many to hold, read again."""
    held: list[Block | tuple[CachepipeError, int]] = []
    size = 0

    def hold(found: Block | tuple[CachepipeError, int]) -> None:
        nonlocal size
        size += found.nbytes if isinstance(found, Block) else _BYTES_OF_AN_ERROR
        if size <= _MOST_HELD_BYTES:
            held.append(found)
        else:
            held.clear()

    try:
        for block in bad_lines.told_to(lambda *bad_line: hold(bad_line), read()):
            checkpoint()
            hold(block)
    except Exception as error:
        leave_out(node, error, lines.file, file)
        return
    if size > _MOST_HELD_BYTES:
        yield from as_read(read, node, file, lines)
        return
    held.reverse()
    while held:
        if isinstance(found := held.pop(), Block):
            yield found
        else:
            _leave_out_line(node, file, lines, *found)


def as_read(
    read: Callable[[], Generator[Block, None, None]], node: Node, file: object, lines: Inside
) -> Iterator[Block]:
    """Leave out bad lines. Any other error is raised, as rows have been given by then."""
    return bad_lines.told_to(functools.partial(_leave_out_line, node, file, lines), read())


def _leave_out_line(
    node: Node, file: object, lines: Inside, error: CachepipeError, line: int
) -> None:
    trail = Trail.of(lines, range(line - 1, line), lines.file.source)
    leave_out(node, error, trail, file, is_part=True)
