"""Builds that share a key, but whose functions read different files, or that lost other items.

One key must never name two sets of rows, since children, remotes and pickles hold keys. So a build
that read files or left items out is published under a key made from the *plain* key, the files'
digests and the bad items. A reference, found by the plain key, lists those builds, newest first,
with what each one read and how much it left out.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cachepipe.frozen import frozen
from cachepipe.keys import Function, key_of
from cachepipe.keys.libraries import home_of, is_users_module
from cachepipe.plan.tolerance import Losses
from cachepipe.reads import record, sealing
from cachepipe.reads.digests import VARIABLE, ending_of
from cachepipe.sources import references
from cachepipe.store import Entry, EntryId, Staging, Store
from cachepipe.tracebacks import innermost

MOVED = "where the local files are"


class Found(NamedTuple):
    id: EntryId  # of the build whose files are as they were; if there is none, of no entry
    reads: record.Reads | None = None  # what that build read
    changed: tuple[str, ...] = ()  # otherwise what has changed since the newest build


@frozen
class Variants:
    store: Store
    plain: EntryId
    home: str
    local_paths: Callable[[], list[str]]  # of the local sources, as the program spelled them
    max_errors: int | float = 0
    retried: set[str] | None = None  # in a retry, the only builds with bad items that serve

    @classmethod
    def of(
        cls,
        store: Store,
        plain: EntryId,
        functions: list[Function],
        local_paths: Callable[[], list[str]] = list,
        max_errors: int | float = 0,
        retried: set[str] | None = None,
    ) -> Variants | None:
        """Return None if all the functions are cachepipe's own, and no item may be left out."""
        watched = [function for function in functions if not function.is_ours]
        if not (watched or max_errors):
            return None
        return cls(store, plain, _home_folder(watched), local_paths, max_errors, retried)

    @property
    def reference(self) -> EntryId:
        return EntryId("references", key_of("reads", self.plain.key))

    @property
    def stamps(self) -> EntryId:
        """The record that spares a hit from hashing the files. It is never pushed."""
        return EntryId("references", key_of("ledger of reads", self.plain.key))

    def find(self, *, may_write: bool) -> Found:
        builds = list(filter(self._is_tolerable, self._builds()))
        if not builds or ("errors" in builds[0] and self.store.find(self.plain)):
            return Found(self.plain)
        ledger = record.ReadsLedger(self.store, self.stamps, "stamps")
        changes: list[list[str]] = []
        found = None
        for build in builds:
            reads = self._reads_of(build).seen_from(self.home)
            has_moved = reads.places is not None and reads.places != key_of(self.local_paths())
            now = ledger.current(reads, may_write=may_write)
            if changed := reads.changed(now) + [MOVED] * has_moved:
                changes.append(changed)
            # A build whose files are absent here serves only if no other matches in full.
            elif (is_exact := now is reads.files or now == reads.files) or not found:
                found = Found(EntryId(self.plain.kind, build["key"]), reads)
                if is_exact:
                    break
        return found or self.unbuilt(changes[0])

    def _is_tolerable(self, build: dict[str, Any]) -> bool:
        if "errors" in build and self.retried is not None and build["key"] not in self.retried:
            return False
        return Losses.noted_in(build).are_within(self.max_errors)

    def unbuilt(self, changed: list[str]) -> Found:
        return Found(EntryId(self.plain.kind, key_of("unbuilt", self.plain.key)), None, (*changed,))

    def publish(self, staging: Staging, reads: record.Reads, looked_up: EntryId) -> Entry:
        if (entry_id := self.id_for(reads, looked_up, staging.meta)) != self.plain:
            staging.inputs += [self.reference, self.stamps]
        entry = self.store.publish(staging, entry_id)
        self.note(entry, reads)
        return entry

    def id_for(self, reads: record.Reads, looked_up: EntryId, meta: Mapping[str, Any]) -> EntryId:
        """A build has the plain key if it read and lost nothing, and no other such build did."""
        reads.home = self.home
        reads.places = None if reads.places is None else key_of(self.local_paths())
        lost = [meta["errors"]["digest"]] if "errors" in meta else []
        if not (reads.files or lost) and reads.places is None:
            whole = (build["key"] for build in self._builds() if "errors" not in build)
            if looked_up == self.plain or {self.plain.key}.issuperset(whole):
                return self.plain
        files = sorted((self._portable(path), digest) for path, digest in reads.files.items())
        key = key_of("variant", self.plain.key, files, reads.places, *lost)
        return EntryId(self.plain.kind, key)

    def note(self, build: Entry, reads: record.Reads) -> None:
        """List a finished build, whose id came from `id_for`."""
        if self.retried is not None:
            self.retried.add(build.id.key)
        # The plain key is listed only to take the place of builds with bad items.
        if build.id != self.plain or any("errors" in each for each in self._builds()):
            listed = self._build_of(build.id.key, reads) | Losses.noted_in(build.meta).as_facts()
            self._remember([listed, *self._builds()], build.name)
            record.ReadsLedger(self.store, self.stamps, "stamps").current(reads, may_write=True)

    def learn(self, listed: Entry) -> bool:
        """Take in a remote cache's list of builds. Return whether any of them was new."""
        known = self._builds()
        theirs = list(filter(self._is_sound, listed.meta.get("builds") or ()))
        new = [build for build in theirs if all(build["key"] != each["key"] for each in known)]
        if new:
            self._remember([*known[: record.MOST_BUILDS // 2], *new], listed.name)
        return bool(new)

    def _builds(self) -> list[dict[str, Any]]:
        return list((references.recall(self.store, self.reference) or {}).get("builds", ()))

    def _remember(self, builds: list[dict[str, Any]], name: str) -> None:
        distinct: dict[str, dict[str, Any]] = {}
        for build in builds:
            distinct.setdefault(build["key"], build)
        facts = {"builds": list(distinct.values())[: record.MOST_BUILDS]}
        references.remember(self.store, self.reference, name, facts)

    def _portable(self, path: str) -> str:
        """No absolute path enters a key."""
        return f"//{os.path.relpath(path, self.home)}{ending_of(path)}" if path[0] == "/" else path

    def _build_of(self, key: str, reads: record.Reads) -> dict[str, Any]:
        facts = reads.as_json()
        # A variable's value could be guessed from its digest, so that is sealed too.
        absolute = {
            p: d for p, d in reads.files.items() if os.path.isabs(p) or p.endswith(VARIABLE)
        }
        facts["files"] = record.packed({p: d for p, d in reads.files.items() if p not in absolute})
        private = json.dumps(
            {"home": facts.pop("home", ""), "files": record.packed(absolute)}
        ).encode()
        return {"key": key, "reads": facts, "sealed": self._sealed(key, private).hex()}

    def _reads_of(self, build: dict[str, Any]) -> record.Reads:
        private = json.loads(self._sealed(build["key"], bytes.fromhex(build["sealed"])))
        files = record.unpacked(build["reads"]["files"])
        files = files | record.unpacked(private["files"]) if private["files"] else files
        return record.Reads(**{**build["reads"], "files": files, "home": private["home"]})

    def _sealed(self, key: str, data: bytes) -> bytes:
        return sealing.masked(f"{self.plain.key} {key}", data)  # the plain key is in no record

    def _is_sound(self, build: Any) -> bool:
        try:
            reads = self._reads_of(build)
            Losses.noted_in(build)
            texts = [*reads.files, *reads.files.values(), reads.home, reads.places or ""]
            is_key = len(bytes.fromhex(build["key"])) == 16 and build["key"].isalnum()
            return is_key and all(isinstance(text, str) for text in texts)
        except (KeyError, TypeError, ValueError, AttributeError):
            return False


def _home_folder(functions: list[Function]) -> str:
    """Return the folder of the user's code, or else the working folder."""
    for function in functions:
        fn = innermost(function.fn)
        module = home_of(getattr(fn, "__func__", fn))
        file = getattr(fn, "__globals__", {}).get("__file__")
        file = file or getattr(sys.modules.get(module), "__file__", None)
        if isinstance(file, str) and is_users_module(module):
            return os.path.dirname(os.path.abspath(file))
    return os.getcwd()
