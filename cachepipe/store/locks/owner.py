"""Names for unfinished work that say who is doing it, so that others can tell when it was left."""

import functools
import os
import time
from contextlib import suppress
from pathlib import Path

import xxhash

from cachepipe.patterns import regex

_NOBODY = "nobody"
_WORK_NAME = regex(r"[^.]+\.([0-9a-f]{16}|nobody)\.([0-9]{1,9})\.[0-9a-f]{12}")
# We cannot check whether a process on another machine is alive, so its temporary folder is taken
# for abandoned after this long without a write.
_IDLE_SECONDS = 24 * 3600
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_PID_NAMESPACE = "/proc/self/ns/pid"


def private_name(label: str) -> str:
    """Return `<label>.<machine>.<pid>.<random>`."""
    return f"{label}.{_machine()}.{os.getpid()}.{os.urandom(6).hex()}"


def released_name(label: str) -> str:
    """Return a name for work that its owner has given up, and another process may go on with."""
    return f"{label}.{_NOBODY}.0.{os.urandom(6).hex()}"


def is_work(name: str) -> bool:
    """Whether one of the two functions above gave `name`. Anything else is a person's."""
    return _WORK_NAME.fullmatch(name) is not None


def owner_is_gone(path: Path) -> bool:
    """Whether it is certain that nothing writes to `path` any more."""
    machine, pid = _owner(path)
    if machine != _machine():
        return machine == _NOBODY
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass  # alive, and another user's
    return False


def is_abandoned(path: Path) -> bool:
    if not is_work(path.name):
        return False
    if _owner(path)[0] in (_machine(), _NOBODY):
        return owner_is_gone(path)
    try:
        last_write = max(item.lstat().st_mtime for item in (path, *path.rglob("*")))
    except OSError:
        return False  # it is changing right now
    return time.time() - last_write > _IDLE_SECONDS


def _owner(path: Path) -> tuple[str, int]:
    fields = _WORK_NAME.fullmatch(path.name)
    return (fields[1], int(fields[2])) if fields else ("unknown", 0)


@functools.cache
def boot() -> str:
    """Identify the running kernel: what was written under it can be read back, synced or not."""
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:
        import uuid

        return f"{os.uname().nodename}-{uuid.getnode():x}"  # macOS has no /proc


@functools.cache
def _machine() -> str:
    """Identify the space in which a pid means something: containers may share a host name."""
    identity = os.uname().nodename + boot()
    with suppress(OSError):
        identity += os.readlink(_PID_NAMESPACE)
    return xxhash.xxh3_64_hexdigest(identity.encode())
