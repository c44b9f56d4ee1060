"""How a reader shows `prune` that it uses an entry, without writing anything.

It takes a shared lock on the entry's record, which needs only the right to read. The lock shows
to every user and container, and to other machines where the file system has locks. The kernel
drops it when the reader dies.
"""

import fcntl
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cachepipe.store.entry import RECORD
from cachepipe.store.locks import file_holds

# A prune holds the lock for a rename or less. A reader that cannot have it goes on without.
_PAUSES = (0.001, 0.01, 0)


def hold_for_reading(folder: Path) -> object:
    """Keep an entry from being pruned for as long as the result lives, in forked children too."""
    import pyarrow as pa  # a reader has it loaded, but `prune` and `verify` do not need it

    try:
        file = pa.memory_map(f"{folder}/{RECORD}")
    except OSError:
        return None  # the reader finds out what is wrong when it opens the other files
    for pause in _PAUSES:
        try:
            fcntl.flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(pause)
            continue
        except OSError:
            pass  # locks do not work here
        break
    if sys.platform != "linux":
        return file
    # Linux keeps the lock while the file is mapped, so an open dataset takes no descriptor.
    with file:
        return file.read_buffer(1)


@contextmanager
def without_readers(folder: Path) -> Iterator[bool]:
    """Yield whether no reader holds the entry. If none does, none can until the block ends."""
    with ExitStack() as stack:
        is_free = True
        with suppress(OSError):
            is_free = stack.enter_context(file_holds.Hold.to_change(folder / RECORD)).lock()
        yield is_free
