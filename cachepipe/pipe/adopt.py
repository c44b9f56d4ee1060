"""Publishing an earlier build's files under the key that its program has now.

The user vouches that the rows are the same. It is refused where the record shows that they are
not, or that a fault of the build's release may have touched them.
"""

import functools
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from cachepipe.arrow.files import read_batches
from cachepipe.errors import CachepipeError
from cachepipe.keys import key_of
from cachepipe.plan import program_state, provenance
from cachepipe.plan.bind import BoundDataset
from cachepipe.reads.record import Reads, ReadsLedger, unpacked
from cachepipe.remote import Remote
from cachepipe.remote.layout import layout_of
from cachepipe.remote.push import lead_to
from cachepipe.store import DamagedEntry, Entry, EntryId, Store, older
from cachepipe.store.upkeep.inventory import dataset_records, record_of
from cachepipe.table.view import View

# What a record says of the rows themselves. The rest is of how they were made.
_ROW_FACTS = ("parts", "part_rows", "rows", "shape", "schema", "warnings", "holds_paths", "stages")


class Adoption:
    def __init__(self, dataset: BoundDataset, key: str, remote: Remote | None) -> None:
        assert dataset.chain is not None
        self._dataset, self._chain, self._remote = dataset, dataset.chain, remote
        self._store: Store = dataset.store
        self._record = functools.cache(self._read_record)
        old = self._record(EntryId("datasets", key))
        if old is None:
            raise CachepipeError(f"The build {key} is gone. `cachepipe ls --long` shows the keys.")
        self._old = old

    def run(self) -> tuple[Entry, bool]:
        """Return the new entry, and whether it is in the remote and not here."""
        reads = self._reads()
        account = provenance.made_by(self._chain, self._dataset.target.declared, reads)
        if reason := next(self._objections(account), None):
            raise self._refusal(reason)
        if program_state.has_changes(self._old.meta):
            raise self._refusal("its functions changed the program, which only a build can record")
        if "errors" in self._old.meta:
            raise self._refusal("it left out bad items, which may no longer fail")
        meta = {name: self._old.meta[name] for name in _ROW_FACTS if name in self._old.meta}
        meta |= {"made_by": account, "adopted": self._old.id.key}
        program_state.note(self._dataset.target.name, self._chain, meta, [])
        kept = [each for each in self._old.inputs if each.kind in ("downloads", "extractions")]
        inputs = [*self._dataset.references, *kept]
        if self._is_here(self._old):
            return self._link(meta, inputs, reads), False
        return self._copy_in_remote(meta, inputs, reads), True

    def _link(self, meta: dict[str, Any], inputs: list[EntryId], reads: Reads) -> Entry:
        dataset, store = self._dataset, self._store
        try:
            old = store.read(self._old.id, check=True)
        except DamagedEntry as damage:
            raise self._refusal(f"it is damaged: {damage}") from None
        plain = dataset.variants.plain if dataset.variants else dataset.id
        with store.lock(plain, old.name), store.building(dataset.id, old.name) as staging:
            staging.meta, staging.inputs = meta, inputs
            for name, info in old.files.items():
                staging.link(name, old.folder / name, info)
            if dataset.variants:
                return dataset.variants.publish(staging, reads, dataset.id)
            return store.publish(staging, dataset.id)

    def _copy_in_remote(self, meta: dict[str, Any], inputs: list[EntryId], reads: Reads) -> Entry:
        dataset, old, remote = self._dataset, self._old, self._remote
        assert remote is not None
        entry_id = (
            dataset.variants.id_for(reads, dataset.id, meta) if dataset.variants else dataset.id
        )
        folder = self._store.folder(entry_id)
        distinct = tuple(dict.fromkeys(inputs))
        entry = Entry(folder, entry_id, old.name, time.time(), old.files, distinct, meta)
        with remote.writing() as writer:
            if not writer.holds(entry):
                if not writer.has_files(old.id, old.files.values()):
                    raise self._refusal(f"some of its files are missing from {remote}")
                for info in {each.stored for each in old.files.values()}:
                    writer.copy_file(old.id, entry_id, info)
                writer.put_record(entry)
        if dataset.variants:
            dataset.variants.note(entry, reads)
        lead_to(self._store, entry, remote, dataset.references, dataset.roots)
        return entry

    def _objections(self, account: provenance.MadeBy) -> Iterator[str]:
        old, declared = self._old, self._dataset.target.declared
        for _, parent in self._dataset.parents:
            if parent.variants and not self._record(parent.id):
                raise CachepipeError(
                    f"{old.name} is made from {parent.target.name}, whose key is not final while "
                    f"it is cold. Adopt or warm {parent.target.name} first."
                )
        if then := old.meta.get("made_by"):
            yield from provenance.source_differences(then, account)
        sample = self._sample(old)
        if declared.names and list(declared.names) != sample.schema.names:
            yield f"its columns are {', '.join(sample.schema.names)}"
        if older.is_older(old):
            inferred = sample.drop_columns([*declared.typed_names & {*sample.column_names}])
            yield from older.faults(old, inferred, self._parent, self._sample, account["stages"])
            if not all(map(self._has_same_rows, self._views())):
                yield older.FORMER_DRAW

    def _views(self) -> list[View]:
        """Return the views that it is made from, if they may be shuffles or mixes."""
        views = (view for node in self._chain.walk() for view in node.views())
        return [view for view in views if not isinstance(view.index, range)]

    def _has_same_rows(self, view: View) -> bool:
        """Whether the record has this view's digest, once its datasets have their former keys."""

        def former(part: object) -> object:
            if isinstance(part, tuple):
                return tuple(map(former, part))
            return self._former_keys.get(part, part) if isinstance(part, str) else part

        digest = key_of(former(view.with_steps(lambda steps: ()).identity()))[:8]
        return any(
            digest == pair[1] for pair in self._old.meta.get("made_by", {}).get("inputs", ())
        )

    @functools.cached_property
    def _former_keys(self) -> dict[str, str]:
        records = dataset_records(self._store)
        return {each.id.key: each.meta["adopted"] for each in records if "adopted" in each.meta}

    def _reads(self) -> Reads:
        """Return the files that the build's functions read, which must not have changed."""
        old = self._old
        found = (self._record(each) for each in old.inputs if each.kind == "references")
        references = list(filter(None, found))
        builds = (build for each in references for build in each.meta.get("builds", ()))
        facts = [build["reads"] for build in builds if build["key"] == old.id.key]
        reads = (
            Reads(unpacked(facts[0]["files"]), places=facts[0].get("places")) if facts else Reads()
        )
        # Only the program's former key decrypts the absolute paths, but a ledger has them too.
        hashed: dict[str, str] = {}
        for each in references:
            if each.name == "stamps":
                ledger = ReadsLedger(self._store, each.id, each.name)
                hashed |= older.stamped_digests(each) or ledger.remembered()
        for name, digest in unpacked(old.meta.get("made_by", {}).get("files", {})).items():
            if digest and name in reads.files:
                continue
            paths = {path: its for path, its in hashed.items() if path.endswith(f"/{name}")}
            if digest or not paths:
                raise self._refusal(f"a function read {name}, and this cache does not say where")
            reads.files = reads.files | paths
        if changed := reads.changed():
            raise self._refusal(f"{changed[0]}, which a function read, has changed")
        if reads.places not in (None, key_of(self._chain.local_paths())):
            raise self._refusal("local files have moved, and a function asked for their .path")
        return reads

    def _read_record(self, entry_id: EntryId) -> Entry | None:
        here = record_of(self._store, entry_id)
        return here or (self._remote.record(self._store, entry_id) if self._remote else None)

    def _parent(self, entry_id: EntryId) -> Entry | None:
        """A parent that was adopted has been checked, and its former build may be pruned."""
        heirs = (new for new, old in self._former_keys.items() if old == entry_id.key)
        return self._record(EntryId("datasets", next(heirs, entry_id.key)))

    def _is_here(self, dataset: Entry) -> bool:
        return record_of(self._store, dataset.id) is not None

    def _sample(self, dataset: Entry) -> pa.Table:
        """Return a dataset's first rows, or only its schema if it is in the remote."""
        try:
            if self._is_here(dataset):
                path = dataset.folder / dataset.meta["parts"][0]
                schema = pa.ipc.open_file(pa.memory_map(str(path))).schema
                return pa.Table.from_batches(read_batches(path)[:1], schema)
            if (layout := layout_of(dataset)) and layout.schema is not None:
                return pa.Table.from_batches([], layout.schema)
        except (OSError, pa.ArrowException) as error:
            raise self._refusal(f"{dataset.name} is damaged: {error}") from None
        raise CachepipeError(
            f"The remote's record of {dataset.name} has no schema. Fetch it, with "
            f"len(Dataset.from_cache({dataset.name!r}, key={dataset.id.key!r})), and adopt it then."
        )

    def _refusal(self, reason: str) -> CachepipeError:
        return CachepipeError(
            f"Cannot adopt the build {self._old.id.key[:8]} of {self._old.name}: {reason}. "
            "Build it again with `cachepipe warm`. Dataset.from_cache still opens it."
        )
