"""What an op is, and the tables that lead from a node to its op."""

import importlib
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from cachepipe.arrow.declared import Declared
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import Trail
from cachepipe.extraction.members import Member, StreamedMember
from cachepipe.plan.nodes import Chain, Origin, Stage
from cachepipe.sources import File

Factory = TypeVar("Factory", bound=Callable[..., Any])
# An origin gives blocks, or chains for the scheduler to run in its place.
OriginBlocks = Generator[Block | Chain, None, None]
# What takes an op's blocks: the next stage, a row writer with these declarations, or the caller.
Consumer = Stage | Declared | None

# An op with a follower yields this while it waits. The ops after it then hand on what they can, as
# no result is recorded until it has passed them all.
PAUSE = Block([], Trail(()))

_OPS: dict[type, Callable[..., Any]] = {}
# Which module registers which nodes. A build, and each of its workers, imports only those it needs.
_MODULES = {
    "batches": ("MapBatches",),
    "calls": ("Fetch", "Map", "BatchedMap", "Filter", "FlatMap"),
    "concurrent": ("Concurrently",),
    "download": ("Download",),
    "extract": ("Extract",),
    "group": ("Group",),
    "join": ("Join",),
    "manifest": ("FilterByManifest", "FilterByLines"),
    "origins": ("Items", "ArrowRows", "Concat", "Zip", "DatasetRows"),
    "pack": ("Pack",),
    "place_columns": ("PlaceColumns",),
    "read": ("Read",),
    "read_place": ("ReadAsFound", "ReadInferringTypes"),
    "tokenize": ("Tokenize",),
    "unique": ("Unique",),
}


class TypesMisjudged(Exception):
    """A row does not fit the types that its file's start showed, so the build must start over."""


class Follower(Protocol):
    """Records the results of an op's items. See `engine/reuse/op.py`."""

    def early_results(self, stage: Stage) -> Any:
        """Return the `reuse.early.EarlyResults` of a stage that has calls in flight."""

    def handed_back(self, stage: Stage, block: Block) -> Block:
        """Return these items as they are to be sent again. A task had no time for them."""


class Op:
    """Turns the blocks that are pushed into it into others. It serves one pass."""

    # With a follower, a push may stop after so many seconds, and leave the block's last items.
    follower: Follower | None = None
    turn_seconds: float | None = None
    untouched = 0

    def follow(self, follower: Follower | None, turn_seconds: float) -> None:
        self.follower, self.turn_seconds = follower, turn_seconds

    def first_held(self) -> int | None:
        """Return the first recorded item that it has taken, and has not begun to give."""
        return None

    def feeds(self, consumer: Consumer) -> None:
        """Learn what takes this op's blocks, so as to give them in the form that suits it."""

    def push(self, block: Block) -> Iterable[Block]:
        raise NotImplementedError

    def paused(self) -> Iterable[Block]:
        """Give what is ready, as the next block may be long in coming."""
        return ()

    def flush(self) -> Iterable[Block]:
        """Give what is still held, at the end of the input."""
        return ()

    def worked_on(self) -> float | None:
        """For progress: how many of its items are done, if not all. Another thread asks."""
        return None

    def promised(self) -> int | None:
        """For progress: how many items all sources together must give, if it knows. Any thread."""
        return None

    def finish(self) -> None:
        """Make the checks that need the whole input. One shard is not the whole."""

    def close(self) -> None:
        """Stop any work in the background, whether or not the input has ended."""

    # The op of a stage that `needs_evidence` describes what it did to one source. That is kept with
    # the source's shard, and shown to the ops of later builds.

    def evidence(self) -> bytes:
        return b""

    def accepts(self, evidence: bytes) -> bool:
        """Whether this op would give the blocks that the op which left `evidence` gave."""
        return True

    def count(self, evidence: bytes) -> None:
        """Take a shard's input as seen, for `finish`."""


def push(blocks: Iterable[Block], ops: Sequence[Op]) -> Generator[Block, None, None]:
    """Yield what comes out of the last op. Each block goes all the way before the next is made.

    Nothing recurses, so there may be any number of ops.
    """
    stack = [iter(blocks)]
    try:
        while stack:
            block = next(stack[-1], None)
            if block is None:
                stack.pop()
            elif not len(block) and block is not PAUSE:
                continue
            elif len(stack) > len(ops):
                yield block
            elif block is PAUSE:
                stack.append(_then_pause(ops[len(stack) - 1].paused()))
            else:
                stack.append(iter(ops[len(stack) - 1].push(block)))
    finally:
        for pending in reversed(stack):  # a traceback would keep their files and threads alive
            if isinstance(pending, Generator):
                pending.close()


def _then_pause(blocks: Iterable[Block]) -> Generator[Block, None, None]:
    yield from blocks
    yield PAUSE


def push_all(blocks: Iterable[Block], ops: Sequence[Op]) -> Generator[Block, None, None]:
    """Like `push`, but also yield what the ops hold back."""
    yield from push(blocks, ops)
    for at, op in enumerate(ops):
        yield from push(op.flush(), ops[at + 1 :])


def runs(node: type) -> Callable[[Factory], Factory]:
    """Register a stage's op, or an origin's generator. Either takes the node and a context."""

    def register(factory: Factory) -> Factory:
        _OPS[node] = factory
        return factory

    return register


def _op_of(node: type) -> Callable[..., Any]:
    for kind in node.__mro__:
        for module, names in _MODULES.items():
            if kind.__name__ in names:
                importlib.import_module(f"cachepipe.engine.ops.{module}")
        if kind in _OPS:
            return _OPS[kind]
    raise TypeError(f"No op runs a {node.__name__}.")


class Concurrently:
    """Stands in the table for every stage that has calls in flight."""


def stage_op(stage: Stage, context: BuildContext | None) -> Op:
    """A parallel stage gets no context in a worker, which may be on another machine."""
    if stage.calls_in_flight:
        return _op_of(Concurrently)(stage, context)  # type: ignore[no-any-return]
    return plain_op(stage, context)


def plain_op(stage: Stage, context: BuildContext | None) -> Op:
    """Return the op that makes one call at a time."""
    return _op_of(type(stage))(stage, context)  # type: ignore[no-any-return]


def origin_blocks(origin: Origin, context: BuildContext) -> OriginBlocks:
    return _op_of(type(origin))(origin, context)  # type: ignore[no-any-return]


def as_file(item: Any, stage: str) -> File | Member | StreamedMember:
    if not isinstance(item, File | Member | StreamedMember):
        raise TypeError(
            f"{stage} takes files, but was given a {type(item).__name__}. "
            "Put it after download(), which also opens local paths, or after extract()."
        )
    return item
