"""Pickling a chain, to send it to another process. It is not a format for keeping."""

import dataclasses
import functools
import zlib
from typing import Any

from cachepipe.plan import manifests, origins, readers, stages, table_stages
from cachepipe.plan.nodes import Chain, Origin, Stage, fold, with_inputs
from cachepipe.store.older import refuse_other_release
from cachepipe.version import VERSION


@functools.cache
def _release() -> str:
    """Identify this release's nodes. Two commits may have one version number."""
    names = [
        (name, [field.name for field in dataclasses.fields(kind)])
        for module in (manifests, origins, readers, stages, table_stages)
        for name, kind in sorted(vars(module).items())
        if dataclasses.is_dataclass(kind)
    ]
    return f"{VERSION}-{zlib.crc32(repr(names).encode()):08x}"


def _require_release(release: str) -> None:
    if release != _release():
        refuse_other_release()


class _ReleaseCheck:
    """Comes first in the pickle, so that it runs before any node's class is looked up."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _require_release, (_release(),)


def reduce_chain(chain: Chain) -> tuple[Any, ...]:
    """Pickle would recurse into inputs, so they are written as a flat list."""
    flat = [
        (
            dataclasses.replace(each.origin, inputs=()),
            each.stages,
            each.root,
            len(each.origin.inputs),
        )
        for each in chain.chains()
    ]
    return _restore, (_ReleaseCheck(), flat)


def _restore(_: None, flat: list[tuple[Origin, tuple[Stage, ...], Any, int]]) -> Chain:
    chains = ((Chain(origin, its_stages, root), count) for origin, its_stages, root, count in flat)
    return fold(chains, with_inputs)
