"""Torch keeps one table of pipes' methods for the whole process. This explains its failures."""

import sys
from typing import Any

from torch.utils.data import IterDataPipe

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
    "IterKeyZipper": "zip_with_iter",
    "LengthSetter": "set_length",
    "MapKeyZipper": "zip_with_map",
    "MapToIterConverter": None,
    "MaxTokenBucketizer": "max_token_bucketize",
    "MultiplexerLongest": "mux_longest",
    "ParquetDataFrameLoader": "load_parquet_as_df",
    "PinMemory": "pin_memory",
    "Prefetcher": "prefetch",
    "RandomSplitter": "random_split",
    "RarArchiveLoader": "load_from_rar",
    "Repeater": "repeat",
    "RoundRobinDemultiplexer": "round_robin_demux",
    "S3FileLister": "list_files_by_s3",
    "S3FileLoader": "load_files_by_s3",
    "SampleMultiplexer": None,
    "ShardExpander": "shard_expand",
    "ShardingRoundRobinDispatcher": "sharding_round_robin_dispatch",
    "ShuffledFlatMapper": "shuffled_flatmap",
    "Slicer": "slice",
    "TFRecordLoader": "load_from_tfrecord",
    "ThreadPoolMapper": "threadpool_map",
    "UnZipper": "unzip",
    "WebDataset": "webdataset",
    "ZipperLongest": "zip_longest",
}
_METHODS_NOT_COVERED = frozenset(filter(None, NOT_COVERED.values()))

_BOTH_LOADED = (
    "cachepipe.compat and torchdata's own DataPipes (0.9 or older) cannot be loaded in one "
    "process, as they give IterDataPipe the same methods. Change each import of "
    "torchdata.datapipes and torchtext.datasets to cachepipe.compat, and uninstall that torchdata."
)


def not_covered(name: str) -> str:
    return (
        f"{name} is a pipe of torchdata 0.9 that cachepipe.compat does not cover. "
        "docs/migration.md says what to use instead, and how to add a pipe of your own."
    )


def _explain_failures() -> None:
    """Methods that only raise would be simpler, but would take the names from users' own pipes."""
    look_up, register = IterDataPipe.__getattr__, IterDataPipe.register_datapipe_as_function

    def explained_look_up(pipe: IterDataPipe[Any], name: str) -> Any:
        if name in _METHODS_NOT_COVERED and name not in IterDataPipe.functions:
            raise AttributeError(not_covered(name))
        return look_up(pipe, name)

    def explained_register(
        function_name: str, cls_to_register: type, *args: Any, **kw: Any
    ) -> None:
        if cls_to_register.__module__.startswith("torchdata.datapipes."):
            raise ImportError(_BOTH_LOADED)
        register(function_name, cls_to_register, *args, **kw)

    IterDataPipe.__getattr__ = explained_look_up  # type: ignore[method-assign]
    IterDataPipe.register_datapipe_as_function = staticmethod(explained_register)  # type: ignore[method-assign]


if "torchdata.datapipes.iter" in sys.modules:
    raise ImportError(_BOTH_LOADED)
_explain_failures()
