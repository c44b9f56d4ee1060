"""Writing files at a program's own paths, so that none is seen before all are whole."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from cachepipe.compat.datapipes.base import DataPipe, OneForOne, method
from cachepipe.errors import CachepipeError
from cachepipe.keys.address import address_key
from cachepipe.store.locks import owner
from cachepipe.store.staging import sync_path

_MOST_SYNCED_ONE_BY_ONE = 64


class Landing:
    """Files wait in a hidden folder beside their place, as a rename cannot leave its disk.

    `label` names that folder, so the next try at the same work clears what a kill left there.
    """

    def __init__(self, label: str, mode: str) -> None:
        self._label = label
        self._mode = mode if "w" in mode else f"w{mode}"
        self._folders: dict[str, Path] = {}
        self._waiting: list[tuple[str, str]] = []

    def write(self, path: str, data: Any) -> str:
        """Take text, bytes, a stream or an iterable of pieces. Return where it waits."""
        with _saving(path):
            target = os.path.realpath(path) if os.path.islink(path) else path
            if os.path.exists(target) and not os.path.isfile(target):
                raise CachepipeError(f"Cannot save {path}: something other than a file is there.")
            waiting = f"{self._beside(os.path.dirname(target))}/{len(self._waiting)}"
            with open(waiting, self._mode) as file:
                if hasattr(data, "read"):
                    shutil.copyfileobj(data, file)
                elif isinstance(data, list | tuple | Iterator):
                    file.writelines(data)
                else:
                    file.write(data)
        self._waiting.append((waiting, target))
        return waiting

    def sync(self) -> None:
        if len(self._waiting) > _MOST_SYNCED_ONE_BY_ONE:
            os.sync()
            return
        for waiting, target in self._waiting:
            with _saving(target):
                sync_path(Path(waiting))

    def publish(self) -> None:
        for waiting, target in self._waiting:
            with _saving(target):
                os.replace(waiting, target)

    def _beside(self, folder: str) -> Path:
        if folder not in self._folders:
            shared = Path(folder, f".cachepipe-{self._label}")
            for left_over in shared.glob("*"):
                if owner.is_abandoned(left_over):
                    shutil.rmtree(left_over, ignore_errors=True)
            ours = self._folders[folder] = shared / owner.private_name("files")
            try:
                ours.mkdir(parents=True)
            except FileNotFoundError:  # another process at the same work has just tidied up
                ours.mkdir(parents=True)
        return self._folders[folder]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for ours in self._folders.values():
            shutil.rmtree(ours, ignore_errors=True)
            with suppress(OSError):
                ours.parent.rmdir()


@contextmanager
def _saving(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CachepipeError(
            f"Cannot save {path}: {error.strerror or error}. Make room or make the folder "
            "writable, or have filepath_fn choose another place."
        ) from error


@method("save_to_disk")
class Saver(OneForOne):
    """Write each item to a file, whole or not at all, and give the file's path.

    Args:
        source_datapipe: Pairs of a name and text or bytes.
        mode: As for `open`.
        filepath_fn: Turns a name into the path. By default the name is the path.

    Example:
        >>> list(Saver([("a", "rain")], filepath_fn="{}.txt".format))
        ['a.txt']
    """

    def __init__(
        self,
        source_datapipe: DataPipe,
        mode: str = "w",
        filepath_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        self.source_datapipe, self.mode, self.filepath_fn = source_datapipe, mode, filepath_fn

    def __iter__(self) -> Iterator[Any]:
        for name, data in self.source_datapipe:
            path = self.filepath_fn(name) if self.filepath_fn else name
            with Landing(address_key(os.path.basename(path)), self.mode) as landing:
                landing.write(os.fspath(path), data)
                landing.publish()
            yield path
