"""`Dataset.write`: what a path asks for, and the files that it gets."""

import itertools
import math
import os
import re
from contextlib import closing

from cachepipe.errors import CachepipeError
from cachepipe.exchange.batches import Batches, with_all_types
from cachepipe.exchange.destination import Destination, destination_at
from cachepipe.exchange.json_lines import write_json_lines
from cachepipe.exchange.parquet import encoded_groups, file_schema, is_ours, write_parquet
from cachepipe.sources import urls
from cachepipe.table.view import View

_FILE_BYTES = 2**28  # of each file in a folder
_CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bzip2", "xz": "xz"}
_JSON_LINES = re.compile(rf".*\.(?:jsonl|ndjson)(?:\.({'|'.join(_CODECS)}))?")
_PARQUET = re.compile(r".*?(?:\.(gz|gzip|zst|zstd))?\.(?:parquet|pq)")
_FOLDER = re.compile(r"\.?[^.]*|.*\.v?\d[^.]*")  # a name with no ending, or with a version
_SPLITS = ("train", "validation", "valid", "val", "dev", "test", "eval")


def write(view: View, path: str | os.PathLike[str]) -> None:
    given = os.fspath(path)
    if not given or urls.is_http(given):
        raise ValueError(
            f"Cannot write to {urls.redacted(given)!r}. Give a path, or a URL such as s3://bucket/a."
        )
    url = urls.normalized(given)
    name = urls.around_path(url)[1].rstrip("/").rpartition("/")[2].lower()
    if (
        given.endswith("/")
        or (urls.is_local(url) and os.path.isdir(url))
        or _FOLDER.fullmatch(name)
    ):
        with destination_at(url, is_folder=True) as (destination, _):
            _write_folder(view, destination, name if name in _SPLITS else "train")
        return
    if not (ending := _JSON_LINES.fullmatch(name) or _PARQUET.fullmatch(name)):
        raise ValueError(
            f"write knows no format for {name!r}. End the name in .parquet, .zstd.parquet, .jsonl, "
            ".jsonl.gz or .jsonl.zst, or for a folder of Parquet files in a slash."
        )
    codec = _CODECS.get(ending[1])
    with destination_at(url, is_folder=False) as (destination, own_name):
        if ending.re is _PARQUET:
            _write_parquet_files(view, destination, codec, math.inf)
        else:
            _write_lines(view, destination, codec)
        destination.publish([own_name])


def _write_folder(view: View, destination: Destination, split: str) -> None:
    _earlier_files(destination, split)  # a refusal should come before the work
    count = _write_parquet_files(view, destination, None, _FILE_BYTES)
    names = [f"data/{split}-{number:05}-of-{count:05}.parquet" for number in range(count)]
    destination.publish(names, _earlier_files(destination, split))


def _earlier_files(destination: Destination, split: str) -> list[str]:
    """Return the files that a reader would take for rows of this split. They must be ours."""
    of_split = re.compile(rf"(?i)(?!.*(^|/)\.)(.*[^a-z])?{split}(?![a-z]).*\.(parquet|pq)")
    names = list(filter(of_split.fullmatch, destination.names()))
    for name in names:
        with destination.open(name) as file:
            if not (re.fullmatch(rf"data/{split}-\d+-of-\d+\.parquet", name) and is_ours(file)):
                raise CachepipeError(
                    f"The folder has {name}, whose rows would be read with the new ones. No "
                    "earlier write to this folder made it. Move it away, or write elsewhere."
                )
    return names


def _write_parquet_files(
    view: View, destination: Destination, codec: str | None, most_bytes: float
) -> int:
    def attempt(batches: Batches) -> int:
        destination.discard()
        schema = file_schema(batches.schema, batches.shape)
        with closing(encoded_groups(batches, schema, codec or "snappy")) as groups:
            ahead, count = list(itertools.islice(groups, 1)), 0
            while ahead or not count:
                with destination.new_file() as file:
                    write_parquet(file, schema, itertools.chain(ahead, groups), most_bytes)
                ahead, count = list(itertools.islice(groups, 1)), count + 1
        return count

    return with_all_types(view, attempt)


def _write_lines(view: View, destination: Destination, codec: str | None) -> None:
    def attempt(batches: Batches) -> None:
        destination.discard()
        with destination.new_file() as file:
            write_json_lines(file, batches, batches.shape, codec)

    with_all_types(view, attempt)
