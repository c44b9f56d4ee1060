"""Machine-learning datasets from a URL to a training loop, through a whole-or-absent cache."""

from cachepipe.config import load
from cachepipe.errors import CachepipeError
from cachepipe.pipe import Dataset, Manifest, Pipe
from cachepipe.pipe.dataset import concat
from cachepipe.pipe.reservoir import ReservoirBuffer
from cachepipe.pipe.warm import warm
from cachepipe.sources import Source
from cachepipe.store import versioned
from cachepipe.table.batch import Batch
from cachepipe.table.graphs import collate_graphs
from cachepipe.table.ragged import Ragged

__all__ = [
    "Batch",
    "CachepipeError",
    "Dataset",
    "Manifest",
    "Pipe",
    "Ragged",
    "ReservoirBuffer",
    "Source",
    "collate_graphs",
    "concat",
    "load",
    "versioned",
    "warm",
]
