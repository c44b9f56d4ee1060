"""Torch keeps one table of pipes' methods for the whole process. This explains its failures."""

import sys
from typing import Any

from torch.utils.data import IterDataPipe, MapDataPipe

# torchdata 0.9's other pipes, by class and by method.
NOT_COVERED = {
    "AISFileLister": "list_files_by_ais",
    "AISFileLoader": "load_files_by_ais",
    "BatchAsyncMapper": "async_map_batches",
    "BatchMapper": "map_batches",
    "DataFrameMaker": "dataframe",
    "Dropper": "drop",
    "Flattener": "flatten",
    "FullSync": "fullsync",
    "HuggingFaceHubReader": None,
    "IndexAdder": "add_index",
    "IoPathFileLister": "list_files_by_iopath",
    "IoPathFileOpener": "open_files_by_iopath",
    "IoPathSaver": "save_by_iopath",
    "MapKeyZipper": "zip_with_map",
    "MapToIterConverter": None,
    "MultiplexerLongest": "mux_longest",
    "ParquetDataFrameLoader": "load_parquet_as_df",
    "PinMemory": "pin_memory",
    "RarArchiveLoader": "load_from_rar",
    "Repeater": "repeat",
    "RoundRobinDemultiplexer": "round_robin_demux",
    "S3FileLister": "list_files_by_s3",
    "S3FileLoader": "load_files_by_s3",
    "ShardExpander": "shard_expand",
    "ShardingRoundRobinDispatcher": "sharding_round_robin_dispatch",
    "ShuffledFlatMapper": "shuffled_flatmap",
    "Slicer": "slice",
    "TFRecordLoader": "load_from_tfrecord",
    "ThreadPoolMapper": "threadpool_map",
    "ZipperLongest": "zip_longest",
}
_METHODS_NOT_COVERED = frozenset(filter(None, NOT_COVERED.values()))
_MAP_METHODS_NOT_COVERED = frozenset({"in_memory_cache", "to_iter_datapipe", "unzip"})

NO_MAP_PIPES = (
    "cachepipe.compat does not cover torchdata.datapipes.map. "
    "The basic map pipes are in torch.utils.data.datapipes.map."
)
_BOTH_LOADED = (
    "cachepipe.compat and torchdata's own DataPipes (0.9 or older) cannot be loaded in one "
    "process, as they give IterDataPipe the same methods. Change each import of "
    "torchdata.datapipes and torchtext.datasets to cachepipe.compat, and uninstall that torchdata."
)


def not_covered(name: str) -> str:
    return (
        f"{name} is a pipe of torchdata 0.9 that cachepipe.compat does not cover. "
        "docs/compat.md says what to use instead, and how to add a pipe of your own."
    )


def _explain_missing(base: Any, methods: frozenset[str]) -> None:
    """Methods that only raise would be simpler, but would take the names from users' own pipes."""
    look_up = base.__getattr__

    def explained_look_up(pipe: Any, name: str) -> Any:
        if name in methods and name not in base.functions:
            raise AttributeError(not_covered(name))
        return look_up(pipe, name)

    base.__getattr__ = explained_look_up


def _refuse_torchdata() -> None:
    if "torchdata.datapipes.iter" in sys.modules:
        raise ImportError(_BOTH_LOADED)
    register = IterDataPipe.register_datapipe_as_function

    def explained_register(
        function_name: str, cls_to_register: type, *args: Any, **kw: Any
    ) -> None:
        if cls_to_register.__module__.startswith("torchdata.datapipes."):
            raise ImportError(_BOTH_LOADED)
        register(function_name, cls_to_register, *args, **kw)

    IterDataPipe.register_datapipe_as_function = staticmethod(explained_register)  # type: ignore[method-assign]


_refuse_torchdata()
_explain_missing(IterDataPipe, _METHODS_NOT_COVERED)
_explain_missing(MapDataPipe, _MAP_METHODS_NOT_COVERED)
