"""`cachepipe key`."""

from cachepipe.cli.options import command
from cachepipe.cli.output import Report
from cachepipe.cli.selection import Selection, Stopped, names_datasets
from cachepipe.errors import CachepipeError
from cachepipe.keys import key_of
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.store import FORMAT_VERSION


@command
@names_datasets
def key(selection: Selection) -> Report:
    """Print a key for a CI cache that holds these datasets.

    It is the same cold or warm, and changes with their digests, arguments and functions.
    """
    keys = sorted({(each.name, _key_of(each)) for each in selection.cached_datasets("list")})
    joined = f"cachepipe-v{FORMAT_VERSION}-{key_of(*keys)}"
    datasets = [{"name": name, "key": its_key} for name, its_key in keys]
    return Report({"key": joined, "datasets": datasets}, [joined])


def _key_of(cached: CachedDataset | Stopped) -> str:
    if isinstance(cached, Stopped):
        raise CachepipeError(
            f"The key of {cached.name} is not known without a build. {cached.reason} Warm it "
            "first. For a key that needs no build, name a function that gives what is read, in a "
            "module that reads no dataset as it is imported."
        )
    return cached.declared_key()
