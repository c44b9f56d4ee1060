"""Keeping credentials out of pickles that may be saved, such as a model's checkpoint.

A worker needs its sources' credentials, and is sent them by pickle too. The protocol does not say
what a pickle is for, so the code that asked for it decides.
"""

import os
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.sources import urls
from cachepipe.sources.environment import FromEnvironment

_SECRET_NAME = re.compile(
    r"auth(?!or$|ors$)|connection_string|cookie|credential|csrf|jwt|key$|passw|pwd|secret|sess"
    r"|^sid$|^sig$|signature|token",
    re.IGNORECASE,
)
_FIELD = re.compile(r"[?&;]([^=&;?/#]+)=[^&;#]")
_WAYS_TO_LOG_IN = ("anon", "browser", "cache", "cloud", "google_default")  # gcsfs's `token`

_PICKLERS = {"pickle", "cloudpickle", "dill", "copyreg"}
_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__")
# These use a pickle at once, or hand it to another process of the same program.
_SENDERS = (
    *("cachepipe.", "copy.", "multiprocessing.", "multiprocess.", "loky.", "joblib.externals."),
    *("ray._private.", "ray._common.", "ray.actor.", "ray.remote_function.", "ray.util."),
    *("torch.utils.data.", "torch.distributed.distributed_c10d.", "torch.distributed.rpc."),
    *("torchdata.", "distributed.protocol.", "dask.", "pyspark.", "mpi4py."),
)


class CredentialInPickle(CachepipeError, pickle.PicklingError):
    """Code that leaves out what cannot be pickled, as Lightning does, catches the second base."""


def keep_out_of_saved_pickle(url: str, *options: Mapping[str, Any] | None) -> None:
    """Raise if the URL, headers or options hold a credential. Call it from a pickling hook."""
    found = next(_credentials(url, *filter(None, options)), None)
    if found and not _is_being_sent(sys._getframe(1)):
        raise CredentialInPickle(
            f"This pickle would hold a credential: {found} of {urls.redacted(url)}. Leave the "
            "source or pipe out of what you save. A cached dataset is pickled without its sources "
            "once it is built, so for one of those, call cachepipe.warm(dataset) first."
        )


def _credentials(url: str, *options: Mapping[str, Any]) -> Iterator[str]:
    """Yield a description of each credential."""
    if not urls.is_local(url):
        if urls.has_secret_login(url):
            yield "the login"
        yield from (f"the field {n!r}" for n in _FIELD.findall(url) if _SECRET_NAME.search(n))
    for name, value in (pair for each in options for pair in each.items()):
        value = getattr(value, "storage_options", value)  # a file system
        if isinstance(value, FromEnvironment | bool | None):
            continue
        if _SECRET_NAME.search(str(name)):
            is_a_reference = isinstance(value, str) and (
                value in _WAYS_TO_LOG_IN or os.path.isfile(value)
            )
            if not is_a_reference and value not in ("", {}):
                yield f"the value of {name!r}"
        elif isinstance(value, Mapping):
            yield from _credentials("", value)
        elif isinstance(value, str):
            yield from (f"{each} in {name!r}" for each in _credentials(value))


def _is_being_sent(frame: FrameType | None) -> bool:
    """Whether the first caller that is not part of the pickling itself is one of `_SENDERS`."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name not in _HOOKS and _PICKLERS.isdisjoint(module.split(".")):
            return f"{module}.".startswith(_SENDERS)
        frame = frame.f_back
    return False
