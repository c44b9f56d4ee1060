"""The key of each kind of entry that a pipe makes. A spelling changes only where the rows do."""

from collections.abc import Iterable

from cachepipe.arrow.declared import Declared
from cachepipe.keys import Function, key_of
from cachepipe.keys.address import address_key
from cachepipe.keys.values import Flattened, Mark
from cachepipe.plan.nodes import Chain, Node, Stage
from cachepipe.plan.origins import Download, identity_of
from cachepipe.sources import Wanted
from cachepipe.store import EntryId

_KEYED, _TUPLE, _END = Mark("keyed"), Mark("tuple"), Mark("end")
# Raise it when the same items would be stored as other rows, or a stage would give other items.
_ROWS_VERSION = 2


def spelling_of(chain: Chain) -> Flattened:
    """Spell `(origin, stages)`, where an origin's tuple ends with the chains that it combines."""
    tokens: list[object] = []
    pending: list[object] = [chain]
    while pending:
        if not isinstance(token := pending.pop(), Chain):
            tokens.append(token)
            continue
        origin = token.origin
        inputs = [part for each in origin.inputs for part in (_KEYED, each, _END)]
        spelled = [_KEYED, _TUPLE, *origin.__cachepipe_key__(), *inputs, _END, _END]
        pending += reversed([_TUPLE, *spelled, token.stages, _END])
    return Flattened(tokens)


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
    # A changed number under `key=` is only a warning, but shards of two values must not mix.
    settings = [function.settings for stage in stages for function in stage.functions()]
    stored = _how_stored([download, *stages], declared)
    return key_of("shards", name, download.extraction, spelled, settings, *stored)


def source_key(wanted: Wanted) -> str:
    """Return what tells a shard from the others of its family."""
    return key_of(*identity_of(wanted))


def shards_id(name: str, chain: Chain, declared: Declared) -> EntryId:
    """Return the entry that holds the shards of `chain` until their dataset is published."""
    stored = _how_stored(chain.walk(), declared)
    return EntryId("shards", key_of("indexed shards", name, chain, chain.places(), *stored))


def unindexed_shard_id(name: str, chain: Chain, declared: Declared) -> EntryId:
    """Return where an interrupted build of the first release left the shard of one source."""
    return EntryId("shards", key_of("shard", name, chain, *_how_stored(chain.walk(), declared)))
