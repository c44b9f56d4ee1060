"""From the arguments of `iter_batches` to the order that they ask for."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import replace

from cachepipe.table.order.buckets import Buckets
from cachepipe.table.order.budget import BudgetOrder
from cachepipe.table.order.epoch import EpochOrder
from cachepipe.table.order.weights import Weights
from cachepipe.table.view import View


def chosen_weights(
    view: View, weights: str | Iterable[float] | None, balance: str | None
) -> Weights | None:
    if weights is None and balance is None:
        return None
    if weights is not None and balance is not None:
        raise ValueError("Give weights or balance, not both.")
    view.refuse_if_streamed(
        "Drawing by weight",
        "Leave out .stream(). Or, to weight whole datasets, give each to cachepipe.torch.as_node, "
        "and the nodes to torchdata's MultiNodeWeightedSampler.",
    )
    if not len(view):
        return None
    return (
        Weights.balancing(view, str(balance)) if weights is None else Weights.given(view, weights)
    )


def bucketed(order: EpochOrder, buckets: Buckets, max_total: float | None) -> EpochOrder:
    order = replace(order, buckets=buckets.drawn_by(order.weights) if order.weights else buckets)
    if max_total is None:
        return order
    if not isinstance(max_total, numbers.Real) or not 0 < max_total < math.inf:
        raise ValueError(f"max_total must be a number above 0, not {max_total!r}.")
    assert order.buckets is not None
    most = int(max_total) if max_total == int(max_total) else float(max_total)
    return BudgetOrder(**vars(order), max_total=most, sizes=order.buckets.sizes(order.size, most))
