"""Which download an unpinned URL stands for, and whether its server still agrees.

A URL's reference has the download's "digest", the "validators" that came with those bytes, and the
address of the "mirror" if one gave them. An empty list says that the server gave no validator. A
reference with no list, as older releases wrote, gets one at its first check.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from cachepipe.errors import CachepipeError
from cachepipe.log import log
from cachepipe.sources import failed, freshness, lfs, references, urls
from cachepipe.sources.file import stored_name
from cachepipe.sources.location import address_of, other_addresses, shared_address
from cachepipe.sources.mirrors import locations_of
from cachepipe.sources.net.transport import is_barred
from cachepipe.sources.source import Source
from cachepipe.sources.wanted import Wanted, download_id, reference_to
from cachepipe.store import Entry, Store

if TYPE_CHECKING:
    from cachepipe.sources.net.checks import Copy

_MOST_VALIDATORS = 4  # the servers behind one name may each have their own for the same bytes


class Copies(NamedTuple):
    store: Store
    may_write: bool = True
    may_ask: bool = True

    @property
    def _known(self) -> freshness.Findings:
        return freshness.findings(self.store)

    def unchecked(self, sources: Iterable[Wanted]) -> list[Wanted]:
        """Return those that have a copy which their server has yet to be asked about."""
        return [wanted for wanted, _ in self._unchecked(sources)]

    def check(self, sources: Iterable[Wanted]) -> None:
        """Ask the servers of unpinned URLs whether their copies are current, once in a process."""
        if not (self.may_ask and (unchecked := self._unchecked(sources))):
            return
        from cachepipe.sources.net import checks

        copies = [self._copy(w, self._origin(w, entry.meta), entry) for w, entry in unchecked]
        checks.check(copies)
        for (wanted, entry), copy in zip(unchecked, copies, strict=True):
            # Only with a validator does the next change show for certain.
            validator = self._known.validator(copy.location)
            if validator and not copy.validators and self._known.verdict(copy.location, entry.meta):
                with suppress(CachepipeError):  # the cache may be read-only
                    self.remember(wanted, copy.digest, {"validators": [validator]})

    def _unchecked(self, sources: Iterable[Wanted]) -> list[tuple[Wanted, Entry]]:
        unpinned = (w for w in sources if not w.digest and freshness.may_change(w.source))
        found = ((w, w.reference and self.store.find(w.reference)) for w in unpinned)
        return [(w, entry) for w, entry in found if entry and self.verdict(w, entry.meta) is None]

    def digest_of(self, wanted: Wanted) -> str | None:
        """Return the digest of a URL's copy, unless this process has found it to be out of date."""
        facts = references.recall(self.store, wanted.reference) if wanted.reference else None
        if not facts or self.verdict(wanted, facts) is False:
            return None
        return None if self.is_pointer(wanted.source, facts["digest"]) else facts["digest"]

    def is_pointer(self, source: Source, digest: str) -> bool:
        """Whether a cached download is a Git LFS pointer, and so not the file that is wanted."""
        folder = self.store.folder(download_id(digest, source.name))
        return lfs.is_pointer_at(folder / stored_name(source.name))

    def verdict(self, wanted: Wanted, facts: freshness.Facts) -> bool | None:
        """Return whether the copy that a reference leads to serves, or None if it is unchecked."""
        if not freshness.may_change(wanted.source):
            return True
        return self._known.verdict(self._origin(wanted, facts), facts)

    def _origin(self, wanted: Wanted, facts: freshness.Facts) -> Source:
        """Return the location that gave a copy, since no other knows its validators."""
        locations = locations_of(wanted, self.store.root) if "mirror" in facts else ()
        return next((p for p in locations if address_of(p) == facts["mirror"]), wanted.source)

    def _copy(self, wanted: Wanted, location: Source, reference: Entry) -> "Copy":
        from cachepipe.sources.net.checks import Copy

        meta, name = reference.meta, wanted.source.name
        if meta.get("mirror") not in (None, address_of(location)):  # that mirror is no longer given
            reference = reference._replace(meta={"digest": meta["digest"]})
        folder = self.store.folder(download_id(meta["digest"], name))
        return Copy(location, reference, folder / stored_name(name), self._known)

    def recognized(self, wanted: Wanted) -> str | None:
        """Return and remember the digest of a copy from another address, if it is this file.

        Such a copy is from another commit, or was fetched with no word of its server or its login.
        Only the source's own server can show that it is the same.
        """
        source = wanted.source
        if is_barred(source.url) or (wanted.reference and self.store.find(wanted.reference)):
            return None
        for reference in self.at_other_addresses(source):
            from cachepipe.sources.net import checks

            copy = self._copy(wanted, source, reference)
            is_shared = reference.id == reference_to(shared_address(source))
            if checks.is_same_file(copy) if is_shared else checks.has_checksum(copy):
                log.debug("the cached copy of %s is the file that its server has", source.name)
                self._known.note(source, None, copy.digest, serves=True)
                self.remember(wanted, copy.digest)
                return copy.digest
        return None

    def at_other_addresses(self, source: Source) -> list[Entry]:
        addresses = [] if source.digest else other_addresses(source)
        known = filter(None, (self.store.find(reference_to(each)) for each in addresses))
        return list({entry.meta["digest"]: entry for entry in known}.values())

    def remember(self, wanted: Wanted, digest: str, proof: freshness.Facts | None = None) -> None:
        """Note what an unpinned URL has just resolved to.

        `proof` has the "validators" that came with those bytes, and the "mirror" if one gave them.
        Without it, the validator is the one that this process was told before they were fetched.
        """
        if not wanted.reference or urls.is_local(wanted.source.url):
            return
        before = references.recall(self.store, wanted.reference) or {}
        kept = before if before.get("digest") == digest else {}
        if not proof and not (kept and self.verdict(wanted, kept)):
            told = self._known.validator(wanted.source)
            is_of_other_bytes = not kept and told in before.get("validators", ())
            proof = {"validators": [told]} if told and not is_of_other_bytes else None
        facts: dict[str, Any] = {**(proof or kept), "digest": digest}
        if proof and proof.get("validators") and proof.get("mirror") == kept.get("mirror"):
            both = dict.fromkeys([*proof["validators"], *kept.get("validators", ())])
            is_new = len(both) > len(kept.get("validators", ()))
            facts["validators"] = list(both)[:_MOST_VALIDATORS] if is_new else kept["validators"]
        newest = next(iter(proof.get("validators", ())), None) if proof else None
        self._known.note(self._origin(wanted, facts), newest, digest, serves=True)
        self._write(wanted, facts)

    def recalled(self, wanted: Wanted) -> dict[str, Any]:
        """Return the reference of an unpinned URL with that digest, for another machine."""
        reference = None if urls.is_local(wanted.source.url) else wanted.reference
        facts = references.recall(self.store, reference) if reference else None
        return facts if facts and facts["digest"] == wanted.digest else {}

    def adopt(self, wanted: Wanted, facts: freshness.Facts) -> None:
        """Take over another machine's reference, if there is none here or that one is current."""
        digest = facts.get("digest")
        if wanted.reference and isinstance(digest, str) and digest != failed.FAILED:
            own = references.recall(self.store, wanted.reference)
            if own is None or (self.verdict(wanted, own) is False and self.verdict(wanted, facts)):
                self._write(wanted, dict(facts))

    def _write(self, wanted: Wanted, facts: dict[str, Any]) -> None:
        if self.may_write and wanted.reference:
            # It lists the download, which may have been made only to learn the digest.
            name = wanted.source.name
            download = download_id(facts["digest"], name)
            references.remember(self.store, wanted.reference, name, facts, download)
            failed.unmark(self.store, wanted)

    def is_outdated(self, wanted: Wanted) -> bool:
        facts = wanted.reference and references.recall(self.store, wanted.reference)
        return bool(facts and self.verdict(wanted, facts) is False)
