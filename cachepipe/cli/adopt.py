"""`cachepipe adopt`."""

import click

from cachepipe.cli.options import command
from cachepipe.cli.output import Report
from cachepipe.cli.selection import Selection, Stopped, names_datasets
from cachepipe.errors import CachepipeError
from cachepipe.pipe.adopt import Adoption
from cachepipe.pipe.stored import key_of_build
from cachepipe.remote import team_cache
from cachepipe.store import Store


@command
@names_datasets
@click.option(
    "--from",
    "digits",
    metavar="KEY",
    required=True,
    help="The earlier build's key, or its first digits, as `explain` and `ls --long` show it.",
)
def adopt(selection: Selection, digits: str) -> Report:
    """Take an earlier build's rows for those that a dataset's code gives now.

    You vouch that they are the same, as after an upgrade of cachepipe, Python or a library. A build
    that a fault of its release may have touched is refused.
    """
    datasets = selection.cached_datasets()
    if len(datasets) != 1:
        names = ", ".join(each.name for each in datasets)
        raise click.UsageError(f"A key is of one dataset. Choose one of {names}, as NAME:SPLIT.")
    if isinstance(cached := datasets[0], Stopped):
        raise CachepipeError(f"{cached.name}: {cached.reason} Adopt or warm that first.")
    name, remote = cached.name, team_cache()
    try:
        key = key_of_build(name, digits.removeprefix(f"{name}@"), Store(cached.root), remote)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--from") from None
    if (bound := cached.bound_as_cached()) is None:
        raise CachepipeError(
            f"The key of {name} cannot be worked out here: it needs a local file, a listing or the "
            "digest of an unpinned URL that this cache lacks. Adopt it where it was built."
        )
    if entry := bound.store.find(bound.id):
        status, line = "present", f"{name} is warm already, so nothing was adopted."
    elif bound.chain is None:
        raise CachepipeError(f"{name} is chosen by its key. Name the code that builds it.")
    else:
        entry, is_remote = Adoption(bound, key, remote).run()
        place = remote if is_remote else bound.store.root
        status, line = (
            "adopted",
            f"Adopted {key[:8]} as the build {entry.id.key} of {name} in {place}",
        )
    return Report({"name": name, "from": key, "key": entry.id.key, "status": status}, [line])
