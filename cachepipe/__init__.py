"""Machine-learning datasets from a URL to a training loop, through a whole-or-absent cache.

A `Pipe` describes how to get rows from `Source`s, and its `cache` gives a `Dataset`. `load` does
both for files of a common format, and `cachepipe.datasets` has built-in ones. A dataset gives rows
or a `Batch`, and `cachepipe.torch.loader` feeds it to a training loop. `warm` builds ahead of time.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from cachepipe import lazy_names

if TYPE_CHECKING:
    from cachepipe.config import load as load
    from cachepipe.errors import CachepipeError as CachepipeError
    from cachepipe.errors import CachepipeWarning as CachepipeWarning
    from cachepipe.keys import versioned as versioned
    from cachepipe.pipe import Dataset as Dataset
    from cachepipe.pipe import Manifest as Manifest
    from cachepipe.pipe import Pipe as Pipe
    from cachepipe.pipe.dataset import concat as concat
    from cachepipe.pipe.mixing import mix as mix
    from cachepipe.pipe.reservoir import ReservoirBuffer as ReservoirBuffer
    from cachepipe.pipe.warm import warm as warm
    from cachepipe.sources import Source as Source
    from cachepipe.table.batch import Batch as Batch
    from cachepipe.table.graphs import collate_graphs as collate_graphs
    from cachepipe.table.ragged import Ragged as Ragged
    from cachepipe.this_worker import worker_index as worker_index

# Names load on first use, so that `cachepipe --help` and the pytest plugin do not wait for Arrow.
_HOMES = {
    "Batch": "table.batch",
    "CachepipeError": "errors",
    "CachepipeWarning": "errors",
    "Dataset": "pipe",
    "Manifest": "pipe",
    "Pipe": "pipe",
    "Ragged": "table.ragged",
    "ReservoirBuffer": "pipe.reservoir",
    "Source": "sources",
    "collate_graphs": "table.graphs",
    "concat": "pipe.dataset",
    "load": "config",
    "mix": "pipe.mixing",
    "versioned": "keys",
    "warm": "pipe.warm",
    "worker_index": "this_worker",
}

if not TYPE_CHECKING:

    class _FormerModules:
        """Finds the modules that pickles name and that have moved. Python asks it last."""

        @staticmethod
        def find_spec(name: str, *_: object) -> object:
            if name.startswith("cachepipe."):
                return importlib.import_module("cachepipe.store.older").FormerModule.spec(name)
            return None

    sys.meta_path.append(_FormerModules)

    __all__ = list(_HOMES)

    lazy_names.provide(
        globals(), _HOMES | {"datasets": "datasets"}, deferred="limits settings threads"
    )
