"""The stages, running them in parallel, and the lazy public `Dataset`."""

from cachepipe.pipe.dataset import Dataset
from cachepipe.pipe.manifest import Manifest
from cachepipe.pipe.pipe import Pipe

__all__ = ["Dataset", "Manifest", "Pipe"]
