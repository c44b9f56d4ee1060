"""`max_errors`: how many bad items a dataset may leave out, and which nodes may leave them out."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe.plan.nodes import Chain, Tolerance, fold, with_inputs

ERRORS_FILE = "errors.arrow"  # beside the rows of a build that left items out
ERRORS_SCHEMA = pa.schema((name, pa.string()) for name in ("stage", "where", "error", "message"))


def checked_limit(max_errors: Any) -> int | float:
    """Return a number of items as an int, or a share as a float."""
    if isinstance(max_errors, bool) or not isinstance(max_errors, numbers.Real):
        raise TypeError(
            f"max_errors is a number of items, or a share such as 0.05, not {max_errors!r}."
        )
    is_count = isinstance(max_errors, numbers.Integral)
    limit = int(max_errors) if is_count else float(max_errors)  # type: ignore[call-overload]
    if not (limit >= 0 and (is_count or limit <= 1)):
        raise ValueError(
            f"max_errors={max_errors!r} is neither a whole number of items, 0 or more, nor a share "
            "from 0.0 to 1.0."
        )
    return limit


class Losses(NamedTuple):
    """How much a build left out. Its record holds this under "errors"."""

    items: int = 0
    share: float = 0.0

    @classmethod
    def noted_in(cls, facts: Mapping[str, Any]) -> "Losses":
        noted = facts.get("errors")
        return cls(int(noted["count"]), float(noted["share"])) if noted else cls()

    def as_facts(self) -> dict[str, Any]:
        return {"errors": {"count": self.items, "share": self.share}} if self.items else {}

    def are_within(self, limit: int | float) -> bool:
        return (self.share if isinstance(limit, float) else self.items) <= limit

    def __str__(self) -> str:
        return f"{self.items:,} bad item{'s' * (self.items != 1)} ({100 * self.share:.3g}%)"


def tolerating(chain: Chain, limit: int | float) -> Chain:
    """Return the chain with each node numbered, and told the limit.

    Any other chain that runs during the build, such as a manifest's or one that a function
    iterates, has no such marks, and so leaves nothing out.
    """
    limits: list[int | float | None] = []  # of each chain, in the reverse of their order
    pending: list[tuple[Chain, int | float | None]] = [(chain, limit)]
    while pending:
        each, its_limit = pending.pop()
        limits.append(its_limit)
        inner = None if each.origin.pairs_by_position else its_limit
        pending += ((its_input, inner) for its_input in each.origin.inputs)
    marked, first = [], 0
    for each, its_limit in zip(chain.chains(), reversed(limits), strict=True):
        origin, *stages = (
            replace(node, tolerance=Tolerance(number, its_limit))
            for number, node in enumerate((each.origin, *each.stages), first)
        )
        first += 1 + len(stages)
        marked.append((Chain(origin, (*stages,), each.root), len(each.origin.inputs)))  # type: ignore[arg-type]
    return fold(marked, with_inputs)
