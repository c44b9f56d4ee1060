"""What older releases stored: their builds, the faults that may be in those, and their pickles."""

import importlib
import re
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from cachepipe.errors import CachepipeError
from cachepipe.store.entry import Entry, EntryId
from cachepipe.version import VERSION

if TYPE_CHECKING:
    import pyarrow as pa

# Gives a dataset's record, or None if it cannot be had.
FindRecord = Callable[[EntryId], Entry | None]

_FIRST = "0.1.0"  # its records have no `made_by` and no `part_rows`
_PARQUET_RACE = "0.2.0"  # its threads could decode each other's bytes
_LAST_WITH_FAULTS = [0, 2]

FORMER_DRAW = "it is made from a shuffle or a mix, which may now choose other rows"
# Patterns of a record's stages, joined by " | ", and what those stages could get wrong.
_FAULTY_STAGES = {
    r"read_parquet\(": "it was read from Parquet, whose rows could be mixed up or changed",
    r"\bgroup\(": "group() now gives fields in lower case, and skips __meta__/",
    r"\bjoin\(.*missing='(skip|keep)'": "join() took keys of unlike kinds for missing",
    r"\bpack\(.* \| ": "pack() could turn ids into floats",
    # Lines and CSV have no lists, and with arrow=True a function got Arrow's own.
    r"(items|dataset|read_jsonl\(|map\(|map_batches\(|zip).* map_batches\((?![^|]*arrow=True)": (
        "map_batches() gave lists as arrays, so that + added where it now joins"
    ),
}
# The first release dropped an unfinished batch when a block with no rows came next.
_LOST_ROWS = r"(extract\(|filter_by_manifest\(|flat_map\(|batch_size=).* \| .*batch_size="


# Each module that pickles name and that is gone, with the one that has its names now.
_FORMER_MODULES = {
    "cachepipe.datasets.part": "cachepipe.datasets.request",
    "cachepipe.pipe.members": "cachepipe.extraction.members",
    "cachepipe.pipe.plan": "cachepipe.plan",
    "cachepipe.pipe.recipe": "cachepipe.pipe.cached_dataset",
}
_UNBUILT_PIPES = ("Plan", "_of_plan")  # names in the first release's pickles of those


class FormerModule:
    """A loader that stands in for a module which is gone. `cachepipe/__init__.py` asks for it."""

    @classmethod
    def spec(cls, name: str) -> ModuleSpec | None:
        return ModuleSpec(name, cls()) if name in _FORMER_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Have Python make an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(_FORMER_MODULES[module.__name__])

        def find(name: str) -> object:
            if name in _UNBUILT_PIPES:
                refuse_other_release()
            return getattr(home, name)

        vars(module)["__getattr__"] = find


def refuse_other_release() -> NoReturn:
    raise CachepipeError(
        "This pickle holds a Pipe, or a dataset that was not built yet, from another release of "
        "cachepipe. Such pickles are only for sending to workers of the same release. Make the "
        "pipe again from its code. A dataset that is pickled after its first use loads in every "
        "later release."
    )


def stamped_digests(reference: Entry) -> dict[str, str]:
    """Return the digests of the files that functions read, where a record has them itself."""
    stamps = reference.meta.get("stamp")
    return {path: each[1] for path, each in stamps.items()} if isinstance(stamps, dict) else {}


def rows_in_files(dataset: Entry) -> list[int] | None:
    """Return how many rows each of a dataset's files has, if its record tells."""
    meta = dataset.meta
    counts: list[int] | None = [meta["rows"]] if len(meta["parts"]) == 1 else None
    return meta.get("part_rows", counts)


def with_rows_counted(dataset: Entry) -> Entry:
    """Return a local dataset's entry with `part_rows`, which is read from its files if need be."""
    import pyarrow as pa

    def rows_in(name: str) -> int:
        with pa.memory_map(str(dataset.folder / name)) as file:
            return len(pa.ipc.open_file(file).read_all())

    counts = rows_in_files(dataset) or list(map(rows_in, dataset.meta["parts"]))
    return dataset._replace(meta=dataset.meta | {"part_rows": counts})


def unlisted_real_files(dataset: Entry, find: FindRecord) -> list[EntryId]:
    """Return the extractions whose paths its rows may hold, where its record would not say so."""
    if release_of(dataset) != _FIRST:
        return []
    extractions = (find(each) for each in dataset.inputs if each.kind == "extractions")
    return [entry.id for entry in extractions if entry and entry.meta.get("layout") == "files"]


def release_of(dataset: Entry) -> str:
    """Return the version of cachepipe that built a dataset."""
    return str(dataset.meta.get("made_by", {}).get("cachepipe", _FIRST))


def stages_of(dataset: Entry) -> list[dict[str, Any]]:
    """Before 0.3.0 a record named its stages at most, and counted nothing."""
    names = dataset.meta.get("made_by", {}).get("stages", ())
    unknown = dict.fromkeys(("rows_in", "rows_out", "seconds"))
    return dataset.meta.get("stages") or [{"name": name, **unknown} for name in names]


def parents_of(dataset: Entry) -> list[list[Any]]:
    """Return each parent's name and key. Before 0.3.0, the parent of a view had no name there."""
    made_by, label = dataset.meta.get("made_by", {}), "the dataset "
    if "parents" in made_by:
        return list(made_by["parents"])
    inputs = made_by.get("inputs", ())
    names = {key: text.removeprefix(label) for text, key in inputs if text.startswith(label)}
    keys = dict.fromkeys(each.key for each in dataset.inputs if each.kind == "datasets")
    return [[names.get(key[:8]), key] for key in keys]


def is_older(dataset: Entry) -> bool:
    return _feature_release(release_of(dataset)) < _feature_release(VERSION)


def recency(dataset: Entry) -> tuple[bool, float]:
    """Order the builds of a name. An older release's never comes after this one's."""
    return not is_older(dataset), dataset.created


def doubt_about(dataset: Entry, find: FindRecord, *, needs_parents: bool) -> str | None:
    """Return why a dataset's rows may be garbled, if they may be.

    With `needs_parents`, it is also in doubt if a dataset that it was made from cannot be found.
    """
    if release_of(dataset) != _PARQUET_RACE:
        return None
    fault = f"cachepipe {_PARQUET_RACE}, which could mix up the rows of a Parquet file"
    if _reads_parquet(dataset):
        return f"it was read from Parquet by {fault}"
    ancestors = list(_ancestors(dataset, find))
    for parent in filter(None, ancestors):
        if _reads_parquet(parent):
            return f"it was made from {parent.name}, and that was read from Parquet by {fault}"
    if None in ancestors and needs_parents:
        return f"it was made by {fault}, from a dataset that is gone and may have been Parquet"
    return None


def faults(
    dataset: Entry,
    sample: "pa.Table",
    find: FindRecord,
    sample_of: Callable[[Entry], "pa.Table"],
    stages_now: list[str],
) -> Iterator[str]:
    """Yield each reason why this release may give a dataset other rows than its own did.

    `sample` has its first rows, if they are at hand. `stages_now` stand in for unrecorded ones.
    """
    if not _has_faults(dataset):
        return
    by = f"in cachepipe {release_of(dataset)}"
    stages = _stages(dataset) or " | ".join(stages_now)
    yield from (f"{by}, {fault}" for fault in _own_faults(dataset, stages, sample))
    for parent in _ancestors(dataset, find):
        if parent is None:
            yield "it was made from a dataset that is gone, and so cannot be checked"
            continue
        given = sample_of(parent)
        if _has_faults(parent) and not _stages(parent):
            yield f"it was made from {parent.name}, which is to be adopted first"
        elif _has_faults(parent):
            found = _own_faults(parent, _stages(parent), given)
            yield from (f"it was made from {parent.name}, and {by}, {fault}" for fault in found)
        if _has_lost_types(stages, given.schema, sample.schema):
            yield f"{by}, columns lost the names or types that they have in {parent.name}"


def _own_faults(dataset: Entry, stages: str, sample: "pa.Table") -> Iterator[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    yield from (fault for pattern, fault in _FAULTY_STAGES.items() if re.search(pattern, stages))
    if release_of(dataset) == _FIRST and re.search(_LOST_ROWS, stages):
        yield "rows could be lost before a batched map"
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        is_matrix = re.search(r"fixed_size_list<\w+: fixed_size_list", str(column.type))
        if is_matrix and (column.null_count or re.search(r"\b(filter|unique|join)\(", stages)):
            yield f"the arrays in the column {name} could be those of other rows"
    if stages == "a dataset":
        return  # its columns were copied
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        if "struct<" in str(column.type):
            yield f"the dicts in the column {name} could get each other's keys, or wider numbers"
        elif re.search(r"list<\w+: double>", str(column.type)) and re.search("map|pack", stages):
            while not pa.types.is_floating(column.type) and "list" in str(column.type)[:16]:
                column = pc.list_flatten(column)
            is_float = pa.types.is_floating(column.type)
            if not (is_float and pc.any(pc.not_equal(column, pc.floor(column))).as_py()):
                yield f"an empty array could turn the numbers in the column {name} into floats"


def _has_lost_types(stages: str, given: "pa.Schema", stored: "pa.Schema") -> bool:
    """Whether a column that was passed on got 64 bits, or a number in place of its name."""
    if "dataset" not in stages:
        return False
    if "0" in stored.names and "0" not in given.names and "map" not in stages:
        return "zip" not in stages and "join" not in stages
    types = dict(zip(stored.names, map(str, stored.types), strict=True))
    narrow = r"u?int(8|16|32)|halffloat|float\b"
    return any(
        re.search(narrow, str(field.type)) and re.search("int64|double", types.get(field.name, ""))
        for field in given
        if str(field.type) != types.get(field.name)
    )


def _ancestors(dataset: Entry, find: FindRecord) -> Iterator[Entry | None]:
    """Yield the datasets that it was made from, and None for each that cannot be found."""
    seen, pending = {dataset.id}, list(dataset.inputs)
    while pending:
        if (parent_id := pending.pop()).kind == "datasets" and parent_id not in seen:
            seen.add(parent_id)
            yield (parent := find(parent_id))
            pending += parent.inputs if parent else ()


def _stages(dataset: Entry) -> str:
    return " | ".join(map(str, dataset.meta.get("made_by", {}).get("stages", ())))


def _reads_parquet(dataset: Entry) -> bool:
    return "read_parquet(" in _stages(dataset)


def _has_faults(dataset: Entry) -> bool:
    return _feature_release(release_of(dataset)) <= _LAST_WITH_FAULTS


def _feature_release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2] if part.isdecimal()]
