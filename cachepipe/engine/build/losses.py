"""What a finished build makes of its bad items: the verdict, their table, and its key's part."""

import re
from typing import Any

import pyarrow as pa

from cachepipe.arrow.files import ArrowFile
from cachepipe.engine.run.bad_items import BadItem, BadItems
from cachepipe.engine.run.error_share import share_of
from cachepipe.keys import key_of
from cachepipe.plan.nodes import Chain
from cachepipe.plan.tolerance import ERRORS_FILE, ERRORS_SCHEMA, Losses
from cachepipe.store import Staging

_ROWS_IN_BATCH = 2**14


def conclude(found: BadItems, chain: Chain, staging: Staging) -> None:
    """Note the bad items beside the rows, or raise the first error if they are too many."""
    if not found.items:
        return
    count = len(found.items)
    losses = Losses(count, share_of(found.items, chain, staging.meta))
    if not losses.are_within(found.limit or 0):
        raise found.past_limit(f"The build has {losses}")
    items = sorted(found.items, key=_place)
    with ArrowFile(staging, ERRORS_FILE, ERRORS_SCHEMA) as file:
        for start in range(0, count, _ROWS_IN_BATCH):
            columns = list(zip(*items[start : start + _ROWS_IN_BATCH], strict=True))
            file.write(pa.record_batch(columns[: len(ERRORS_SCHEMA)], ERRORS_SCHEMA))
    # No message enters the key, as one may hold a time or an address.
    digest = key_of([(item.node, item.where, item.digest) for item in items])
    staging.meta["errors"] = losses.as_facts()["errors"] | {"digest": digest}


def _place(item: BadItem) -> tuple[Any, ...]:
    """Sort by file and then by line, so that the order does not tell which process came first."""
    outermost_first = " ".join(reversed(item.where.split(" of ")))
    parts: list[Any] = re.split(r"([0-9]{1,18})", outermost_first)
    parts[1::2] = map(int, parts[1::2])
    return parts, item.node, item.digest
