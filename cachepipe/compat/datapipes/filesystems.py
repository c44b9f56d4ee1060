"""Pipes that list, open and save files wherever fsspec reaches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.utils.common import StreamWrapper, match_masks

from cachepipe.compat.datapipes.base import DataPipe, OneForOne, method
from cachepipe.sources import address, urls
from cachepipe.sources.net.transport import require_online


def _locate(url: Any, options: Mapping[str, Any]) -> tuple[Any, str]:
    import fsspec

    require_online(urls.normalized(url), urls.redacted(str(url)))
    filesystem, path = fsspec.url_to_fs(url, **options)
    return filesystem, path


@method("list_files_by_fsspec")
class FSSpecFileLister(IterDataPipe[str]):
    """Give the URL of each file or folder in some folders, sorted.

    Args:
        root: A folder's fsspec URL, or an iterable of them.
        masks: A pattern, or a list of them, that names must match.
        kwargs: Passed to the file system.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("a.txt").write_text("rain")
        >>> [Path(url).name for url in FSSpecFileLister(".", "*.txt")]
        ['a.txt']
    """

    def __init__(
        self, root: str | Iterable[str], masks: str | list[str] = "", **kwargs: Any
    ) -> None:
        self._roots = [root] if isinstance(root, str) else root
        self.masks, self._options = masks, kwargs

    def __iter__(self) -> Iterator[str]:
        for root in self._roots:
            filesystem, path = _locate(root, self._options)
            if filesystem.isfile(path):
                yield root
                continue
            protocol, mark, _ = str(root).partition("://")
            for name in sorted(filesystem.ls(path, detail=False)):
                if match_masks(name, self.masks):
                    yield f"{protocol}://{name}" if mark and "://" not in name else name


@method("open_files_by_fsspec")
class FSSpecFileOpener(OneForOne):
    """Give `(url, stream)` for each fsspec URL.

    Args:
        source_datapipe: The URLs.
        mode: As for `open`.
        kwargs_for_open: Passed to the file system's `open`.
        kwargs: Passed to the file system.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("a.txt").write_text("rain")
        >>> [stream.read() for _, stream in FSSpecFileOpener(["a.txt"])]
        ['rain']
    """

    def __init__(
        self,
        source_datapipe: DataPipe,
        mode: str = "r",
        *,
        kwargs_for_open: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.source_datapipe, self.mode = source_datapipe, mode
        self._open_options, self._options = kwargs_for_open or {}, kwargs

    def __iter__(self) -> Iterator[tuple[str, StreamWrapper]]:
        for url in self.source_datapipe:
            filesystem, path = _locate(url, self._options)
            yield url, StreamWrapper(filesystem.open(path, self.mode, **self._open_options))


@method("save_by_fsspec")
class FSSpecSaver(OneForOne):
    """Write each item to an fsspec URL, and give that URL.

    Args:
        source_datapipe: Pairs of a name and text or bytes.
        mode: As for `open`.
        filepath_fn: Turns a name into the URL. By default the name is the URL.
        kwargs_for_open: Passed to the file system's `open`.
        kwargs: Passed to the file system.

    Example:
        >>> list(FSSpecSaver([("a.txt", "rain")]))
        ['a.txt']
    """

    def __init__(
        self,
        source_datapipe: DataPipe,
        mode: str = "w",
        filepath_fn: Callable[[Any], str] | None = None,
        *,
        kwargs_for_open: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.source_datapipe, self.mode, self.filepath_fn = source_datapipe, mode, filepath_fn
        self._open_options, self._options = kwargs_for_open or {}, kwargs

    def __iter__(self) -> Iterator[str]:
        for name, data in self.source_datapipe:
            url = self.filepath_fn(name) if self.filepath_fn else name
            filesystem, path = _locate(url, self._options)
            with filesystem.open(path, self.mode, **self._open_options) as file:
                file.write(data)
            yield url


def storage_choices(opener: FSSpecFileOpener) -> object:
    """Return the options that choose an opener's files, without credentials."""
    return address.in_options({"storage": opener._options, "open": opener._open_options})
