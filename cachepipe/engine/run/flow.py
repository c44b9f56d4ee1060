"""Pushing blocks through a row of ops. Nothing recurses, so the row may be any length."""

from collections.abc import Generator, Iterable, Sequence

from cachepipe.engine.ops import Op
from cachepipe.engine.run.blocks import Block


def push(blocks: Iterable[Block], ops: Sequence[Op]) -> Generator[Block, None, None]:
    """Yield what comes out of the last op. Each block goes all the way before the next is made."""
    stack = [iter(blocks)]
    try:
        while stack:
            block = next(stack[-1], None)
            if block is None:
                stack.pop()
            elif not len(block):
                continue
            elif len(stack) > len(ops):
                yield block
            else:
                stack.append(iter(ops[len(stack) - 1].push(block)))
    finally:
        for pending in reversed(stack):  # a traceback would keep their files and threads alive
            if isinstance(pending, Generator):
                pending.close()
