"""Warnings that a cached dataset may not have the rows which its pipe would give now."""

import os

from cachepipe.errors import warn
from cachepipe.keys import key_of
from cachepipe.plan.bind import BoundDataset
from cachepipe.store import Entry, EntryId, Store
from cachepipe.store.older import FindRecord, doubt_about
from cachepipe.tracebacks import function_name


def warn_on_hit(dataset: BoundDataset, entry: Entry) -> None:
    for message in entry.meta.get("warnings", ()):
        warn(str(message))
    _warn_of_settings(dataset, entry)
    warn_if_doubted(entry, dataset.store.find, needs_parents=False)
    if "holds_paths" in entry.meta and has_lost_paths(entry, dataset.input_store):
        warn(
            f"The rows of {entry.name} hold paths of files in a cache, and those files are not "
            f"there any more, or that cache is another. Run `cachepipe prune {entry.name}` and "
            "build it here, or store the files' bytes in place of their paths."
        )


def warn_if_doubted(entry: Entry, find: FindRecord, *, needs_parents: bool) -> None:
    """No program's key leads to such a build, but its own key, a pointer or a pickle does."""
    if doubt := doubt_about(entry, find, needs_parents=needs_parents):
        warn(
            f"The build {entry.id.key[:8]} of {entry.name} may be wrong: {doubt}. Run the program "
            "that made it, which builds it again, and push that if it is shared."
        )


def has_lost_paths(entry: Entry, store: Store) -> bool:
    """Whether a dataset's rows hold paths of cached files that `store` does not have."""
    if not (paths := entry.meta.get("holds_paths")):
        return False
    folders = (store.folder(EntryId(*pair)) for pair in paths["entries"])
    return paths["root"] != root_digest(store) or not all(map(os.path.exists, folders))


def root_digest(store: Store) -> str:
    return key_of(str(store.root))[:8]


def _warn_of_settings(dataset: BoundDataset, entry: Entry) -> None:
    recorded = entry.meta.get("made_by", {}).get("functions", ())
    functions = dataset.chain.functions() if dataset.chain else ()
    for function, then in zip(functions, recorded, strict=False):
        now = function.settings
        if names := [name for name in now if then["settings"].get(name, now[name]) != now[name]]:
            warn(
                f"{entry.name} was built with another value of {', '.join(names)}, which "
                f"{function_name(function.fn)} captures. key= replaces all that a function "
                f"captures, so these are the old rows. Put {names[0]} into key= to rebuild them."
            )
