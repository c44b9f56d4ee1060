"""`on_disk_cache` and `end_caching`, and the pipes between them, which here are called the body.

The end drives. It draws each item from before the cache and, on a miss, runs the body over that
item alone, to its end, before it gives any path. So it knows which files belong to which item,
hits need no buffer, and a consumer that stops early cannot cut a set of files short.
"""

import filecmp
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import DataPipeGraph, traverse_dps

from cachepipe.compat.datapipes.base import DataPipe, method, shown
from cachepipe.compat.datapipes.hashes import Pins
from cachepipe.compat.datapipes.landing import Landing
from cachepipe.compat.datapipes.online import Reader, mark_as_cached, skipped_urls
from cachepipe.compat.datapipes.receipts import Claim, Receipts, as_path
from cachepipe.compat.datapipes.recipes import recipe_of
from cachepipe.errors import CachepipeError
from cachepipe.sources import digests


@method("on_disk_cache")
class OnDiskCacheHolder(IterDataPipe[Any]):
    """Skip the pipes up to `end_caching` for each item whose files are already on disk.

    Files with no hash are made again when their item or those pipes have changed.

    Args:
        source_datapipe: The items.
        filepath_fn: Takes an item. It returns the path of its file, a list of its files, or one
            path that is only a name for them.
        hash_dict: Each file's hash, by its path.
        hash_type: "sha256" or "md5".
        extra_check_fn: Takes a path, and refuses a hit by returning False. It is not asked about a
            path that is only a name.

    Example:
        >>> from cachepipe.compat.datapipes import IterableWrapper
        >>> pipe = IterableWrapper(["rain"]).on_disk_cache(lambda word: f"{word}.txt")
        >>> pipe = pipe.map(lambda word: (word, word.encode())).end_caching(same_filepath_fn=True)
        >>> list(pipe)
        ['rain.txt']
    """

    def __init__(
        self,
        source_datapipe: DataPipe,
        filepath_fn: Callable[[Any], Any] | None = None,
        hash_dict: Mapping[Any, str] | None = None,
        hash_type: str = "sha256",
        extra_check_fn: Callable[[str], object] | None = None,
    ) -> None:
        self.source_datapipe, self.filepath_fn = source_datapipe, filepath_fn
        self.extra_check_fn = extra_check_fn
        self._pins = None if hash_dict is None else Pins(hash_dict, hash_type)
        self._is_ended = False
        self._missed: tuple[Any] | None = None  # the one item that the body is running over

    def __iter__(self) -> Iterator[Any]:
        if self._missed is None:
            raise RuntimeError("Read an on_disk_cache through the pipe that end_caching returns.")
        yield from self._missed


@method("end_caching")
class EndOnDiskCacheHolder(IterDataPipe[str]):
    """Save the files that were made since `on_disk_cache`, and give their paths, on a hit too.

    Args:
        datapipe: Pairs of a name and a stream or data.
        mode: As for `open`.
        filepath_fn: Turns a name into the file's path. By default the name is the path.
        same_filepath_fn: Use the `filepath_fn` of `on_disk_cache`.
        skip_read: Ignored, as the type tells data from a stream.
        timeout: Ignored. A process that is building is waited for as long as it lives.

    Example:
        >>> from cachepipe.compat.datapipes import IterableWrapper
        >>> pipe = IterableWrapper(["rain"]).on_disk_cache(lambda word: f"{word}.txt")
        >>> pipe = pipe.map(lambda word: (word, word.encode())).end_caching(same_filepath_fn=True)
        >>> list(pipe)
        ['rain.txt']
    """

    def __init__(
        self,
        datapipe: DataPipe,
        mode: str = "wb",
        filepath_fn: Callable[[Any], Any] | None = None,
        *,
        same_filepath_fn: bool = False,
        skip_read: bool = False,
        timeout: float = 300,
    ) -> None:
        if filepath_fn is not None and same_filepath_fn:
            raise ValueError("Give filepath_fn or same_filepath_fn=True, not both.")
        found = _open_cache(traverse_dps(datapipe))
        if found is None:
            raise RuntimeError(
                "end_caching needs an on_disk_cache before it that is not yet ended."
            )
        start, body = found
        if any(hasattr(pipe, "apply_sharding") for pipe in body):
            raise ValueError(
                "A sharding_filter between on_disk_cache and end_caching would have one worker's "
                "share cached as the whole. Move it before on_disk_cache or after end_caching."
            )
        start._is_ended = True
        self.datapipe, self.mode, self._start = datapipe, mode, start
        self.filepath_fn = start.filepath_fn if same_filepath_fn else filepath_fn
        self._readers = [pipe for pipe in body if isinstance(pipe, Reader)]
        self._recipe: str | None = None
        for reader in self._readers:
            mark_as_cached(reader)

    def __iter__(self) -> Iterator[str]:
        start = self._start
        # Once only, since the body's functions may count or remember what they have seen.
        self._recipe = self._recipe or ("pinned" if start._pins else recipe_of(self, start))
        receipts = Receipts(start._pins, start.extra_check_fn, self._recipe)
        claimants: dict[str, Any] = {}
        given: set[str] = set()
        for item in start.source_datapipe:
            claim = Claim.of(item, start.filepath_fn(item) if start.filepath_fn else item)
            if not start._pins:
                _require_one_claimant(claimants.get(claim.id.key, item), item, claim)
            paths = receipts.files_of(claim)
            if paths is None:
                with receipts.store.lock(claim.id, claim.paths[0]):
                    paths = receipts.files_of(claim) or self._build(item, claim, receipts, given)
            if paths and isinstance(item, str | os.PathLike):
                claimants[claim.id.key] = item
            given.update(paths)
            yield from paths

    def _build(self, item: Any, claim: Claim, receipts: Receipts, given: set[str]) -> list[str]:
        skips = skipped_urls(self._readers)
        self._start._missed = (item,)
        try:
            with Landing(claim.id.key, self.mode) as landing:
                made = self._run_body(landing, given)
                is_whole = skips == skipped_urls(self._readers)
                paths = _in_claimed_order(made, claim, is_whole)
                landing.sync()
                landing.publish()
        finally:
            self._start._missed = None
        if paths and is_whole:
            receipts.write(claim, paths)
        return paths

    def _run_body(self, landing: Landing, given: set[str]) -> list[str]:
        pins = self._start._pins
        names: dict[str, Any] = {}
        for name, data in self.datapipe:
            path = _one_path(self.filepath_fn(name) if self.filepath_fn else name)
            if path in names:
                raise _collision(f"{shown(names[path])} and {shown(name)}", path)
            names[path] = name
            waiting = landing.write(path, data)
            if pins:
                pins.require(path, digests.of_file(Path(waiting), pins.algorithm))
            if path in given and os.path.exists(path) and not filecmp.cmp(waiting, path, False):
                raise _collision(f"{shown(name)} and a file of an earlier item", path)
        return list(names)


def _open_cache(graph: DataPipeGraph) -> tuple[OnDiskCacheHolder, list[Any]] | None:
    """Return the nearest `on_disk_cache` that has no end yet, and the pipes on the way to it."""
    for pipe, sources in graph.values():
        if isinstance(pipe, OnDiskCacheHolder) and not pipe._is_ended:
            return pipe, []
        if found := _open_cache(sources):
            return found[0], [*found[1], pipe]
    return None


def _one_path(answer: Any) -> str:
    return as_path(answer[0] if isinstance(answer, list | tuple) and len(answer) == 1 else answer)


def _in_claimed_order(made: list[str], claim: Claim, is_whole: bool) -> list[str]:
    """Return the paths that a later hit will give."""
    absolute = set(map(os.path.abspath, made))
    present = [path for path in claim.paths if os.path.abspath(path) in absolute]
    if not claim.is_list:
        if present and len(made) > 1:
            raise CachepipeError(
                f"on_disk_cache names {present[0]}, but that is one of {len(made):,} files that "
                "reached end_caching. Have its filepath_fn list them all, or name none of them."
            )
        return present or made
    if is_whole and len(present) < len(claim.paths):
        missing = [path for path in claim.paths if os.path.abspath(path) not in absolute]
        raise CachepipeError(
            f"{len(missing):,} of the {len(claim.paths):,} files that on_disk_cache lists never "
            f"reached end_caching, such as {', '.join(missing[:3])}. Check both filepath_fn."
        )
    return present


def _require_one_claimant(first: Any, item: Any, claim: Claim) -> None:
    if first is not item and first != item:
        raise _collision(f"{shown(first)} and {shown(item)}", claim.paths[0])


def _collision(both: str, path: str) -> CachepipeError:
    return CachepipeError(
        f"{both} would both be cached as {path}. Have filepath_fn give each a path of its own."
    )
