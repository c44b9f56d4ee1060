"""Pipes that list, open and save files wherever fsspec reaches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.utils.common import StreamWrapper, match_masks

from cachepipe.compat.datapipes.base import DataPipe, OneForOne, method
from cachepipe.sources import urls
from cachepipe.sources.transport import require_online


def _locate(url: Any, options: Mapping[str, Any]) -> tuple[Any, str]:
    import fsspec

    require_online(urls.normalized(url), urls.redacted(str(url)))
    filesystem, path = fsspec.url_to_fs(url, **options)
    return filesystem, path


@method("list_files_by_fsspec")
class FSSpecFileLister(IterDataPipe[str]):
    """Give what each folder holds that matches `masks`, sorted. Keywords go to the file system."""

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
    """Give `(url, stream)`. Keywords go to the file system, and `kwargs_for_open` to its `open`."""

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
    """Write each `(name, data)` to `filepath_fn(name)`, and give that URL."""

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
