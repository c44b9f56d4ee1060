"""A pipe as data: where its items come from, and the stages that they go through.

A node states facts about itself, such as its scope. Other code reads those facts and never tests a
node's class, so a new stage needs only its node, its op and its public method.
"""

import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from cachepipe.frozen import frozen
from cachepipe.keys import Function
from cachepipe.keys.values import Flattened, Mark
from cachepipe.sources import Source, Wanted, urls
from cachepipe.sources.location import path_as_given

T = TypeVar("T")

_KEYED, _TUPLE, _END = Mark("keyed"), Mark("tuple"), Mark("end")


class Scope(enum.IntEnum):
    """How much of its input a stage must see, in order, to give the right items."""

    ITEM = 1
    BATCH = 2
    SOURCE = 3
    ALL = 4


class Tolerance(NamedTuple):
    number: int  # the node's, in the order of `Chain.walk`
    limit: int | float | None  # its dataset's `max_errors`, or None where that cannot apply


@frozen
class Node:
    """An origin or a stage. `str` gives it much as a program would write it."""

    # Only the nodes of a cached dataset have one. It is in no key.
    tolerance: Tolerance | None = field(default=None, kw_only=True)

    # Whether one item may become many. After such a node, a batch never spans two sources.
    expands: ClassVar[bool] = False

    def __cachepipe_key__(self) -> tuple[object, ...]:
        """Return all that decides the node's items. A released spelling never changes."""
        raise NotImplementedError

    @property
    def skips(self) -> bool:
        """Whether an item that fails in it may be left out."""
        return bool(self.tolerance and self.tolerance.limit)

    @property
    def gives_plain_rows(self) -> bool:
        """Whether its items can only be files, lines or a CSV file's rows, if those are its input.

        There is nothing to decide in storing those, so their keys hold no version of the rules.
        """
        return False

    def bind(self, binder: Any) -> Self:
        """Return the node with its functions fingerprinted, and its sources' digests looked up.

        `binder` is a `bind.Binder`.
        """
        return self

    def sources(self) -> list[Source]:
        return []

    def functions(self) -> list[Function]:
        return []

    def parents(self) -> list[object]:
        """Return the cached datasets that the node reads."""
        return []

    def builds(self) -> list[tuple[str, str]]:
        """Return the name and key of each build whose rows a bound node reads."""
        return []

    def views(self) -> list[Any]:
        """Return the views of opened datasets or arrays that the node reads."""
        return []

    def resolved_sources(self) -> list[Wanted]:
        """Return the sources of a bound node, each with its digest."""
        return []

    def local_paths(self) -> list[str]:
        """Return where a bound node's local files are, as the program spelled it."""
        sources = (wanted.source for wanted in self.resolved_sources())
        return [path_as_given(source) for source in sources if urls.is_local(source.url)]

    def other_inputs(self) -> list[tuple[str, str]]:
        """Return a label and a short digest for each input that is no source and no function."""
        return []

    def outline(self) -> str:
        """Return the node's arguments that are in the key, apart from its inputs and functions."""
        return str(self)


@frozen
class Stage(Node):
    # Whether one core has to take a whole file through this stage, so that slicing it gains little.
    reads_whole_files: ClassVar[bool] = False
    # Whether a block may hold several sources' items, though its scope is `SOURCE`.
    mixes_sources: ClassVar[bool] = False
    # Whether its arguments stay out of a shard's key. Its op's evidence is checked in their place.
    needs_evidence: ClassVar[bool] = False
    drops_items: ClassVar[bool] = False
    # Whether it gives some of its items as they are, and no others.
    only_selects: ClassVar[bool] = False
    # Whether it works on Arrow rows without making Python values of them.
    takes_arrow: ClassVar[bool] = False
    # Whether its scope is `ALL` by its nature, and not because a function may keep state.
    sees_whole_stream: ClassVar[bool] = False
    # Whether what it makes of an item or a batch may be recorded, if its function keeps no state.
    may_be_reused: ClassVar[bool] = False
    # Whether the rows that it makes of a batch are numbered anew, and not as the batch's items.
    renumbers: ClassVar[bool] = False
    # Whether `processes` and `calls_in_flight` hold for each node of a cluster, and not for all.
    spreads_on_cluster: ClassVar[bool] = False

    @property
    def may_change_count(self) -> bool:
        """Whether it may give more or fewer items than it takes."""
        is_map = bool(self.functions()) and self.scope is not Scope.SOURCE
        return self.expands or self.drops_items or self.only_selects or not is_map

    @property
    def starts_a_run(self) -> bool:
        """Whether its results may be worth recording. Cachepipe's own parsers are too quick."""
        functions = self.functions()
        is_quick = bool(functions) and all(each.is_ours for each in functions)
        return self.may_be_reused and self.scope <= Scope.BATCH and not is_quick

    @property
    def gives_evidence(self) -> bool:
        """Whether its op leaves evidence with each shard, for a later build to judge or count."""
        return self.needs_evidence

    @property
    def columns_read(self) -> set[str] | None:
        """The only keys of dict rows that its results can depend on, if that is known."""
        return None

    @property
    def takes_streams(self) -> bool:
        """Whether it opens each file once, and hands no file on."""
        return False

    @property
    def seeks(self) -> bool:
        """Whether it starts at a file's end, so that it gains nothing from bytes as they arrive."""
        return False

    @property
    def scope(self) -> Scope:
        return Scope.SOURCE

    @property
    def batch_size(self) -> int | None:
        """The size of the blocks that the stage must be given, if it takes batches."""
        return None

    @property
    def processes(self) -> int | None:
        """The most processes that may run it, if it states that. With 1, it is the caller's."""
        return None

    @property
    def calls_in_flight(self) -> int | None:
        """How many calls it makes at once in all processes, if its op holds items to do that."""
        return None

    @property
    def is_extraction(self) -> bool:
        """Whether it stores an archive's members, after which the archive is not needed."""
        return False


@frozen
class Origin(Node):
    inputs: tuple["Chain", ...] = field(default=(), kw_only=True)  # the pipes that it combines

    # Whether it may call functions that keep state, apart from those of its inputs.
    keeps_state: ClassVar[bool] = False
    # Whether it matches its inputs' items by position, so that none of them may be left out.
    pairs_by_position: ClassVar[bool] = False
    # Whether it gives an item for each of its first input's, and not those of all its inputs.
    follows_first_input: ClassVar[bool] = False

    @property
    def drops_items(self) -> bool:
        return False

    def input_count(self) -> int | None:
        """Return how many items, rows or files a bound origin starts from, if that is known."""
        return None

    @property
    def given_items(self) -> Iterable[Any] | None:
        """The caller's own items, if the origin gives just those."""
        return None

    @property
    def keeps_files(self) -> bool:
        """Whether what it downloads stays in the cache."""
        return True

    def before(self, stages: tuple[Stage, ...]) -> Self:
        """Return the origin, told of all the stages that its items will go through."""
        return self

    def feeding(self, stage: Stage) -> Self:
        """Return the origin, told of the first stage that takes its items, even past a concat."""
        return self

    def only_stored(self) -> Self:
        """Return the origin, told that its items go to the row writer and nothing else runs."""
        return self

    def merged_with(self, stage: Stage) -> Self | None:
        """Return an origin that also does the work of the stage right after it, if there is one."""
        return None


@frozen
class Chain:
    """Stages are a flat tuple, and nothing recurses into inputs, so a pipe may be any length."""

    origin: Origin
    stages: tuple[Stage, ...] = ()
    root: Path | None = None  # the cache for this chain and its inputs, unless they name their own

    def then(self, stage: Stage) -> "Chain":
        if not self.stages and (origin := self.origin.merged_with(stage)):
            return replace(self, origin=origin)
        return replace(self, stages=(*self.stages, stage))

    @property
    def given_items(self) -> Iterable[Any] | None:
        return None if self.stages else self.origin.given_items

    def chains(self) -> Iterator["Chain"]:
        """Yield this chain and all that feed it, each after its inputs."""
        pending, backwards = [self], []
        while pending:
            backwards.append(chain := pending.pop())
            pending += chain.origin.inputs
        return reversed(backwards)

    def walk(self) -> Iterator[Node]:
        """Yield every node, each after those that feed it."""
        for chain in self.chains():
            yield chain.origin
            yield from chain.stages

    def sources(self) -> list[Source]:
        return [source for node in self.walk() for source in node.sources()]

    def functions(self) -> list[Function]:
        return [function for node in self.walk() for function in node.functions()]

    def resolved(self) -> list[Wanted]:
        return [wanted for node in self.walk() for wanted in node.resolved_sources()]

    def local_paths(self) -> list[str]:
        return [place for each in self.chains() for place in each.origin.local_paths()]

    def parents(self) -> list[object]:
        return [parent for node in self.walk() for parent in node.parents()]

    def serial_stages(self) -> list[Stage]:
        """Return the stages whose functions may keep state."""
        stages = (stage for each in self.chains() for stage in each.stages)
        return [each for each in stages if each.scope is Scope.ALL and not each.sees_whole_stream]

    @property
    def keeps_downloads(self) -> bool:
        return all(each.origin.keeps_files for each in self.chains())

    def describe(self) -> str:
        """Return the stages in order. A pipe that is joined to this one is shown in brackets."""

        def text(chain: Chain, inputs: list[str]) -> str:
            others = f"({', '.join(inputs[1:])})" if inputs else ""
            return " | ".join([*inputs[:1], f"{chain.origin}{others}", *map(str, chain.stages)])

        return fold(((chain, len(chain.origin.inputs)) for chain in self.chains()), text)

    def __cachepipe_key__(self) -> object:
        return _spelling_of(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would recurse into inputs, so they are written as a flat list."""
        from cachepipe.plan.pickles import ReleaseCheck
        from cachepipe.sources.credentials import keep_out_of_saved_pickle

        for each in self.chains():
            items = each.origin.given_items
            for item in items if isinstance(items, tuple) else ():
                if isinstance(item, str) and "://" in item[:40]:  # a `Source` checks itself
                    keep_out_of_saved_pickle(item)
        flat = [
            (replace(each.origin, inputs=()), each.stages, each.root, len(each.origin.inputs))
            for each in self.chains()
        ]
        return _unflattened, (ReleaseCheck(), flat)


def _unflattened(_: None, flat: list[tuple[Origin, tuple[Stage, ...], Path | None, int]]) -> Chain:
    chains = ((Chain(origin, stages, root), count) for origin, stages, root, count in flat)
    return fold(chains, with_inputs)


def _spelling_of(chain: Chain) -> Flattened:
    """Spell `(origin, stages)`, where an origin's tuple ends with the chains that it combines."""
    tokens: list[object] = []
    pending: list[object] = [chain]
    while pending:
        if not isinstance(token := pending.pop(), Chain):
            tokens.append(token)
            continue
        origin = token.origin
        inputs = [part for each in origin.inputs for part in (_KEYED, each, _END)]
        spelled = [_KEYED, _TUPLE, *origin.__cachepipe_key__(), *inputs, _END, _END]
        pending += reversed([_TUPLE, *spelled, token.stages, _END])
    return Flattened(tokens)


def fold(chains: Iterable[tuple[Chain, int]], combine: Callable[[Chain, list[T]], T]) -> T:
    """Combine each chain with the results of its inputs, without recursion.

    `chains` are in the order of `Chain.chains`, each with its number of inputs.
    """
    results: list[T] = []
    for chain, count in chains:
        first = len(results) - count
        results[first:] = [combine(chain, results[first:])]
    return results[0]


def with_inputs(chain: Chain, inputs: list[Chain]) -> Chain:
    return replace(chain, origin=replace(chain.origin, inputs=tuple(inputs)))


def call_text(name: str, *arguments: object, **options: object) -> str:
    """Write a call for a node's `str`, leaving out the options that are not set."""
    named = [f"{option}={value!r}" for option, value in options.items() if value]
    return f"{name}({', '.join([*map(str, filter(None, arguments)), *named])})"
