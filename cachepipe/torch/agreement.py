"""Making sure that the ranks of a job read the same builds.

A source may change, or a pointer move, between two ranks' looks at it. They would then deal out two
datasets as one. They compare notes in the job's key-value store, and not by a collective, which
would hang if only some ranks read a loader.
"""

import functools
import os
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed
from torch.utils.data import get_worker_info

from cachepipe.errors import CachepipeError
from cachepipe.keys.address import address_key
from cachepipe.log import log
from cachepipe.pipe.dataset import Dataset, view_of
from cachepipe.table.checked import CheckedTable

_SECONDS_TO_WAIT = 10  # a rank that comes later finds the others' notes, and raises by itself
_POLL_SECONDS = 0.01

_keys_read: defaultdict[str, list[str]] = defaultdict(list)  # by name, in this process's order
_agreed: set[str] = set()


def require_same_builds(dataset: Dataset, world_size: int) -> None:
    """Raise if another rank has other rows under one of this dataset's names."""
    if world_size == 1 or get_worker_info():
        return
    tables = view_of(dataset).sources
    builds = {each.key: each for each in tables if isinstance(each, CheckedTable)}
    try:
        for key, table in builds.items():
            if key not in _agreed and (job := _job()):
                _compare(table, *job, waits=job[2] == world_size)
    except RuntimeError as error:  # the job is ending, and its own collectives will say why
        log.info("could not compare builds with the other ranks: %s", error)


def _job() -> tuple[Any, int, int] | None:
    """Return the job's store, this process's rank, and the number of ranks."""
    distributed = torch.distributed
    if not distributed.is_available():
        return None
    if distributed.is_initialized():
        store = distributed.distributed_c10d._get_default_store()  # torch 2.4 has no other way
        return store, distributed.get_rank(), distributed.get_world_size()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return _launchers_store(), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None


@functools.cache
def _launchers_store() -> Any:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    timeout = timedelta(seconds=_SECONDS_TO_WAIT)
    return torch.distributed.TCPStore(host, port, timeout=timeout)  # type: ignore[attr-defined]


def _compare(table: CheckedTable, store: Any, rank: int, ranks: int, *, waits: bool) -> None:
    """Each rank counts itself in, and the first one's note is what all must match."""
    keys = _keys_read[table.name]
    if is_new := table.key not in keys:
        keys.append(table.key)
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # the store outlives a restart
    slot = f"cachepipe/{attempt}/{keys.index(table.key)}/{table.name}"

    def all_have(step: str) -> bool:
        return bool(store.add(f"{slot}/{step}", 0) >= ranks)

    if is_new:
        content = address_key(*table.checksums)
        own = f"{rank} {table.key} {content}"
        its_rank, key, its_content = store.compare_set(f"{slot}/first", "", own).decode().split()
        # Keys may differ by what changes no row, such as the device that a function captures.
        if key != table.key and its_content != content:
            pair = f"rank {its_rank} has the build {key}, and rank {rank} has {table.key}"
            store.set(f"{slot}/conflict", pair)
        store.add(f"{slot}/came", 1)
        if waits:
            _wait_until(lambda: all_have("came") or store.check([f"{slot}/conflict"]))
    is_complete = all_have("came")
    if store.check([f"{slot}/conflict"]):
        pair = store.get(f"{slot}/conflict").decode()
        store.add(f"{slot}/told", 1)
        if rank == 0:  # it may host the store, which the others have yet to read
            _wait_until(lambda: all_have("told"))
        raise CachepipeError(
            f"The ranks of this job have different rows for {table.name}: {pair}. Its sources may "
            "have changed while the job started, so start it again. To hold all ranks to one "
            f"build, open it with Dataset.from_cache({table.name!r}, key=...). If each rank is "
            "meant to have its own rows, give the loader rank=0 and world_size=1."
        )
    if is_complete:
        _agreed.add(table.key)


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
