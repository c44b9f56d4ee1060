"""The key of each kind of entry that a pipe makes. A spelling changes only where the rows do."""

from collections.abc import Iterable

from cachepipe.arrow.declared import Declared
from cachepipe.keys import Function, key_of
from cachepipe.keys.address import address_key
from cachepipe.plan.bind import Binder, BoundDataset, Settled, Target, bind
from cachepipe.plan.nodes import Chain, Node, Stage
from cachepipe.plan.origins import Download, identity_of
from cachepipe.plan.variants import Found, Variants
from cachepipe.sources import Wanted
from cachepipe.store import EntryId

# Raise it when the same items would be stored as other rows, or a stage would give other items.
_ROWS_VERSION = 2


def _how_stored(nodes: Iterable[Node], declared: Declared) -> tuple[object, ...]:
    """Return what decides a dataset's rows, apart from its nodes' own arguments."""
    nodes = list(nodes)
    # The catalog's parsers have versions of their own.
    is_catalog = any(function.is_catalogs for node in nodes for function in node.functions())
    if is_catalog or all(node.gives_plain_rows for node in nodes):
        return declared.spelled()
    return (*declared.spelled(), ("rows", _ROWS_VERSION))


def dataset_id(name: str, chain: Chain, declared: Declared) -> EntryId:
    return EntryId("datasets", key_of("dataset", name, chain, *_how_stored(chain.walk(), declared)))


def bind_dataset(target: Target, chain: Chain, binder: Binder) -> BoundDataset:
    """Return the dataset with its key, or with the list of what is unknown."""
    with binder.as_current():
        bound = bind(chain, binder)
    return dataset_of(target, bound, binder)


def dataset_of(target: Target, bound: Chain, binder: Binder) -> BoundDataset:
    """Return the dataset of a chain that `binder` has bound."""
    store, policy = binder.store, binder.policy
    plain = dataset_id(target.name, bound, target.declared)
    retried = binder.answers.built if policy.retry else None
    variants = Variants.of(
        store, plain, bound.functions(), bound.local_paths, target.max_errors, retried
    )
    found = Found(plain)
    if variants and not (binder.unknown or policy.by_address):
        found = variants.find(may_write=policy.may_write)
        binder.used.extend([variants.reference, variants.stamps])
    return BoundDataset(
        target,
        bound,
        store,
        found.id,
        references=tuple(binder.used),
        roots=tuple(sorted(binder.roots)),
        unknown=tuple(binder.unknown),
        parents=tuple(binder.parents),
        variants=variants,
        changed_reads=found.changed,
        settled=binder.settled if binder.unknown else Settled(),
        # A listed build is made again only if it is lost. Older ones may hold failures it mended.
        retries=policy.retry or found.reads is not None,
    )


def extraction_id(archive: object, extraction: Stage) -> EntryId:
    """`archive` is the key of a file or a member."""
    return EntryId("extractions", address_key(archive, extraction))


def manifest_id(lines: object, name_fn: Function | None) -> EntryId:
    """`lines` is a file's digest, or a bound chain."""
    return EntryId("manifests", key_of("manifest", lines, name_fn))


def selection_id(extraction: EntryId, manifest: EntryId) -> EntryId:
    return EntryId("selections", address_key("selection", extraction.key, manifest.key))


def shard_family(
    name: str, download: Download, stages: tuple[Stage, ...], declared: Declared
) -> str:
    """Return what a dataset's shards have in common: all of their key but the source."""
    spelled = [type(stage).__name__ if stage.needs_evidence else stage for stage in stages]
    # A changed setting under `key=` is in no key, but shards of two values must not mix.
    settings = [function.settings for stage in stages for function in stage.functions()]
    stored = _how_stored([download, *stages], declared)
    return key_of("shards", name, download.extraction, spelled, settings, *stored)


def run_key(name: str, stages: tuple[Stage, ...], state: object) -> str:
    """Return all that decides what these stages make of an item, apart from the item."""
    settings = [function.settings for stage in stages for function in stage.functions()]
    return key_of("results", _ROWS_VERSION, name, stages, settings, state)


def source_key(wanted: Wanted) -> str:
    """Return what tells a shard from the others of its family."""
    return key_of(*identity_of(wanted))


def shards_id(name: str, chain: Chain, declared: Declared) -> EntryId:
    """Return the entry that holds the shards of `chain` until their dataset is published."""
    stored = _how_stored(chain.walk(), declared)
    return EntryId("shards", key_of("indexed shards", name, chain, chain.local_paths(), *stored))
