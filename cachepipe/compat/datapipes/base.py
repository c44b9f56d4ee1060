"""What the pipes have in common."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch.utils.data import IterDataPipe

from cachepipe.compat.datapipes import registry  # noqa: F401  (it must look before we register)
from cachepipe.sources import urls

DataPipe = IterDataPipe[Any]
Class = TypeVar("Class", bound=type)


def method(name: str) -> Callable[[Class], Class]:
    """Like `functional_datapipe`, but typed, and also for a class that makes a `MapDataPipe`."""

    def register(cls: Class) -> Class:
        IterDataPipe.register_datapipe_as_function(name, cls)
        return cls

    return register


class OneForOne(IterDataPipe[Any]):
    """A pipe that is as long as its source."""

    source_datapipe: Any

    def __len__(self) -> int:
        return len(self.source_datapipe)


def shown(name: object) -> str:
    """Return a file's name for a message. Those of `HttpReader` are URLs, with their secrets."""
    return urls.redacted(str(name))
