"""`Source` and `Listing`, which programs hold. Stored pickles name this module.

They share a file because each makes the other. The code that fetches knows only a `Location`.
"""

from __future__ import annotations

import fnmatch
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PosixPath
from typing import Any

from cachepipe import limits
from cachepipe.errors import CachepipeError, warn
from cachepipe.frozen import frozen_value
from cachepipe.keys.address import address_key
from cachepipe.patterns import regex
from cachepipe.sources import digests, freshness, references, refresh, urls
from cachepipe.sources.local import folders
from cachepipe.sources.location import Location, address_of, servers_of, working_folder_of
from cachepipe.sources.net import commits, transport
from cachepipe.store import EntryId, Store

Facts = dict[str, Any]

_MOST_EARLIER_COMMITS = 4
_MANY_PATHS = 128
_PLAIN_PATH = regex(r"/?(?:[^/:.~][^/:]*+/)*([^/:.~\0][^/:\0]{0,62})")


@frozen_value
class Source(Location):
    """One file at a URL or a local path, or one local folder.

    A plain URL or path works wherever a source does. Use this class to add a digest, mirrors or
    credentials.

    Args:
        url: HTTP(S), Google Drive, any fsspec URL, or a path. A local file is used in place, and
            never changed.
        digest: Pins the bytes: "sha256:", "sha512:", "sha1:" or "md5:" and the hex digits, or the
            digits alone. Without one, each process asks the server once if the file has changed.
        name: The file's name. By default it is the URL's.
        mirrors: Tried in order after `url`. Each is a URL of the same bytes, or a `Source` with its
            own digest that holds the same members in the same order.
        headers: For HTTP requests to `url`. They go to no mirror and no other host.
        storage_options: For the fsspec file system of `url`.
        key: Identifies an unpinned source in place of a URL that changes, such as a signed one.

    Example:
        >>> Source("https://data.example/v2/words.txt", mirrors=["copy.txt"]).name
        'words.txt'
    """

    mirrors: tuple[Source, ...]

    _is_named_by_path = False

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        digest: str | None = None,
        name: str | None = None,
        mirrors: Sequence[str | os.PathLike[str] | Source] = (),
        headers: Mapping[str, str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> None:
        given, url = os.fspath(url), urls.normalized(url)
        if urls.is_local(given) and not os.path.isabs(os.path.expanduser(given)):
            vars(self)["_relative_to"] = os.getcwd()
        if name is not None and not (self._is_named_by_path or urls.is_file_name(name)):
            raise ValueError(f"name={name!r} is not a file name. Give one with no folder in it.")
        if isinstance(mirrors, str | os.PathLike | Source):
            mirrors = [mirrors]
        vars(self).update(
            url=url,
            digest=None if digest is None else digests.normalized(digest),
            name=name or urls.file_name(url),
            mirrors=tuple(map(as_source, mirrors)),
            headers=dict(headers) if headers else None,
            storage_options=dict(storage_options) if storage_options else None,
            key=key,
        )

    @staticmethod
    def glob(
        pattern: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
    ) -> Listing:
        """Return the files that match a pattern, as a sequence of sources sorted by path.

        A local folder is listed as by the shell, each time that a dataset's key is worked out. A
        remote one is listed once in a process, and its last listing is used if that fails.

        Args:
            pattern: A local path or an fsspec URL, with `*`, `?`, `[...]` or `**` in it.
            storage_options: For fsspec, to list the files and to fetch them.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("a.txt").write_text("rain")
            >>> [source.name for source in Source.glob("*.txt")]
            ['a.txt']
        """
        return Listing(Source(pattern, storage_options=storage_options))

    @staticmethod
    def expand(
        pattern: str | os.PathLike[str],
        *,
        headers: Mapping[str, str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> list[Source]:
        """Return a source for each word that the shell would make of a pattern with braces.

        Nothing is listed or requested, so this suits a web server, which cannot be globbed.

        Args:
            pattern: A URL or a path, with `{a,b}`, `{000..127}` or `{0..90..10}` in it.
            headers: For each source's HTTP request.
            storage_options: For each source's fsspec file system.

        Example:
            >>> [source.name for source in Source.expand("https://host/{a,b}-{09..10}.tar")]
            ['a-09.tar', 'a-10.tar', 'b-09.tar', 'b-10.tar']
        """
        words = _expanded(os.fspath(pattern))
        return [Source(url, headers=headers, storage_options=storage_options) for url in words]

    def __lt__(self, other: Source) -> bool:
        return self.url < other.url if isinstance(other, Source) else NotImplemented

    def __repr__(self) -> str:
        return f"Source({urls.redacted(self.url)!r}, digest={self.digest!r}, name={self.name!r})"

    def __cachepipe_key__(self) -> object:
        return (self.digest or address_of(self), self.name)


def _expanded(pattern: str) -> list[str]:
    """Return the words that bash makes of `pattern`. They are counted before any is made."""
    import bracex

    limit = limits.BRACE_SOURCES
    try:
        return bracex.expand(pattern, limit=limit.value)
    except bracex.ExpansionLimitException:
        raise CachepipeError(
            f"The pattern {urls.redacted(pattern)} gives more than {limit.value:,} {limit.unit}. "
            f"Check its ranges. If so many are meant, set {limit.variable} to a higher number."
        ) from None
    except RecursionError:
        raise CachepipeError(
            f"The braces of {urls.redacted(pattern)[:60]}... are nested too deeply. Write the "
            "sources as a list."
        ) from None


class _EmptyFile(Source):
    """A file that a listing gave with no bytes. Any other empty reply is taken for a failure.

    It is a class so that `dataclasses.replace` keeps the fact.
    """

    _is_listed_as_empty = True


class _FileInFolder(Source):
    """A file whose name has folders in it. Its download is stored under the last part."""

    _is_named_by_path = True


class _EmptyFileInFolder(_EmptyFile, _FileInFolder):
    pass


def named_by_path(source: Source, path: str) -> Source:
    """Return the same file under a name that stages can take its folders from."""
    kind = _EmptyFileInFolder if isinstance(source, _EmptyFile) else _FileInFolder
    renamed = object.__new__(kind)
    folder = path.rpartition("/")[0]
    vars(renamed).update(vars(source), name=f"{folder}/{source.name}" if folder else source.name)
    return renamed


def as_source(item: object) -> Source:
    if isinstance(item, Source):
        return item
    if isinstance(item, (str, os.PathLike)):  # making a union for each path is slow
        # The constructor's checks would take most of the time of a hit on a long list of paths.
        if plain := _PLAIN_PATH.fullmatch(text := os.fspath(item)):
            base = None if text[0] == "/" else os.getcwd()
            return local_source(os.path.join(base, text) if base else text, plain[1], base)
        return Source(item)
    raise TypeError(f"Expected a Source, a URL or a path, but got a {type(item).__name__}.")


def as_sources(items: Sequence[object]) -> Sequence[Source]:
    """A long list of plain paths is kept as text, since a hit needs no `Source` for each."""
    if len(items) >= _MANY_PATHS and {*map(type, items)} <= {str, PosixPath}:
        paths = list(map(str, items))
        are_absolute = {path[:1] == "/" for path in paths}
        if len(are_absolute) == 1 and all(map(_PLAIN_PATH.fullmatch, paths)):
            if True in are_absolute:
                return LocalSources("", [path[1:] for path in paths], None)
            return LocalSources((base := os.getcwd()).rstrip("/"), paths, base)
    return tuple(map(as_source, items))


def local_source(path: str, name: str, base: str | None) -> Source:
    """Return the source at a path that is absolute already, in a tenth of the time of `Source`."""
    source = object.__new__(_FileInFolder if "/" in name else Source)
    fields = vars(source)
    if base:
        fields["_relative_to"] = base
    fields.update(
        url=path, digest=None, name=name, mirrors=(), headers=None, storage_options=None, key=None
    )
    return source


class LocalSources(Sequence[Source]):
    """Local files, as a pattern matches them. A `Source` is made only when it is asked for."""

    def __init__(
        self, folder: str, paths: list[str], base: str | None, by_path: bool = False
    ) -> None:
        self.folder, self.paths = folder, paths
        self._by_path = by_path  # whether the folders are part of the names
        self.base = base  # the working folder, if the pattern was relative

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        paths = self.paths[index]
        return list(map(self._source, paths)) if isinstance(index, slice) else self._source(paths)

    def __iter__(self) -> Iterator[Source]:
        return map(self._source, self.paths)

    def _source(self, path: str) -> Source:
        name = path if self._by_path else path.rpartition("/")[2]
        return local_source(f"{self.folder}/{path}", name, self.base)

    def names(self) -> list[str]:
        return list(self.paths) if self._by_path else [p.rpartition("/")[2] for p in self.paths]


class Listing(Sequence[Source]):
    """What `Source.glob` gives.

    A remote listing is remembered in the root of the `Pipe` that is given it. If the program reads
    it as a sequence, it is remembered in the default root. A local one is not remembered.
    """

    _kind = "listing"

    def __init__(self, pattern: Source) -> None:
        url = pattern.url
        self._pattern = pattern
        self._folder = folders.fixed_folder(url) if urls.is_local(url) else ""
        self._listed: list[Source] | None = None
        self.is_local = urls.is_local(url)

    @property
    def pattern(self) -> Source:
        return self._pattern

    @property
    def reference(self) -> EntryId:
        """It is worked out on each use, as the environment may name its server only later."""
        return EntryId("references", address_key(self._kind, address_of(self._pattern)))

    def remembered(self, store: Store) -> list[Source] | None:
        """Return the remembered sources, unless the listing has to be made again."""
        facts = None if self.is_local else references.recall(store, self.reference)
        if facts is None or (self._is_due(facts) and not transport.is_offline()):
            return None
        return None if self._is_outdated(store, facts) else self._sources(facts)

    def _is_outdated(self, store: Store, facts: Facts) -> bool:
        if not freshness.may_change(self._pattern):
            return False
        now = freshness.findings(store).listings.get(self.reference.key)
        return now not in (None, _summary_of(facts))

    def is_unchecked(self, store: Store) -> bool:
        """Whether it has a remembered listing that its server has yet to be asked about."""
        if not freshness.may_change(self._pattern):
            return False
        if (reference := self.reference).key in freshness.findings(store).listings:
            return False
        facts = references.recall(store, reference)
        return facts is not None and not self._is_due(facts)

    def check(self, store: Store) -> None:
        """List the files again, once in a process. That also checks their copies."""
        key, known = self.reference.key, freshness.findings(store)
        with freshness.turn(key):
            if not (self.is_unchecked(store) and (old := references.recall(store, self.reference))):
                return
            from cachepipe.sources.net import checks, patience

            pattern, some = self._pattern, self._sources({**old, "paths": old["paths"][:1]})
            ask = functools.partial(self._facts_now, old)
            is_alive = functools.partial(checks.is_answering, some[0] if some else pattern)
            facts = patience.or_none(pattern, lambda: patience.briefly(pattern, ask, is_alive))
            if facts and facts["paths"]:
                self._note(known, facts)
                if self._is_outdated(store, old):
                    known.changed_listings[key] = facts
            else:  # its files would fare no better
                known.note_validators((source, None) for source in self._sources(old))
                known.listings[key] = None

    def _note(self, known: freshness.Findings, facts: Facts) -> None:
        """Keep what a new listing showed, and take its files' validators out of `facts`."""
        if validators := facts.pop("validators", None):
            in_order = map(validators.get, self._visible(facts["paths"]))
            told = zip(self._sources(facts), in_order, strict=True)
            known.note_validators((source, each) for source, each in told if each)
        known.listings[self.reference.key] = _summary_of(facts)

    def _is_due(self, facts: Facts) -> bool:
        """One with no commit would let each download see its branch as it then stands."""
        lacks_commit = "commits" not in facts and commits.may_move(self._pattern.url)
        return lacks_commit or bool(facts.get("expired"))

    def list_anew(self, store: Store) -> Sequence[Source]:
        """List the files that match now. Only a remote listing is written to `store`."""
        if self.is_local:
            return self._local_sources(store)
        try:
            facts = self._remote_facts(store)
        except CachepipeError as error:
            old = references.recall(store, self.reference) or {}
            # An expired listing may stand in for one that failed, except in a refresh.
            if refresh.is_under_way() or not (old.get("paths") and self._is_due(old)):
                raise
            warn(f"{error} Going on with the {len(old['paths']):,} files that were listed before.")
            return self._sources(old)
        sources = self._sources(facts)
        references.remember(store, self.reference, self._pattern.name, facts)
        refresh.note_listed(store, self)
        if self._listed is not None and store.root == Store().root:
            self._listed = sources
        return sources

    def _local_sources(self, store: Store) -> LocalSources:
        url, folder = self._pattern.url, self._folder
        if paths := folders.matches(store, folder, url[len(folder) + 1 :]):
            return LocalSources(folder, paths, working_folder_of(self._pattern))
        if folders.is_absent(folder):
            raise CachepipeError(
                f"No file matches {url}, as there is no folder {folder}. Check the path."
            )
        raise CachepipeError(
            f"No file matches {url}. Check the pattern: a wildcard matches no leading dot, and a "
            "literal [ is written [[]."
        )

    def _remote_facts(self, store: Store) -> Facts:
        pattern = self._pattern
        servers = "".join(f" at {server}" for server in servers_of(pattern))
        transport.require_online(
            pattern.url, f"The listing of {urls.redacted(pattern.url)}{servers}"
        )
        known = freshness.findings(store)
        facts = known.changed_listings.pop(self.reference.key, None)
        if facts is None or refresh.is_under_way():
            self._note(known, facts := self._facts_now({}))
        if not (now := facts.get("commits")):
            return facts
        before = references.recall(store, self.reference) or {}
        earlier = [before.get("commits"), *before.get("earlier", ())]
        earlier = [each for each in earlier if each and each != now][:_MOST_EARLIER_COMMITS]
        return facts | {"earlier": earlier}

    def _facts_now(self, known: Facts) -> Facts:
        """Ask the server. If `known` is of the commit that the branch is at, nothing is listed."""
        from cachepipe.sources.net import remote_folders

        if not commits.may_move((pattern := self._pattern).url):
            return self._facts_at(pattern)
        now = remote_folders.commits_of(pattern, self._named())
        if now == known.get("commits"):
            return dict(known)
        return self._facts_at(commits.at(pattern, now)) | {"commits": now}

    def _named(self) -> list[Source]:
        """Return what the pattern stands for before anything is listed."""
        return [self._pattern]

    def _facts_at(self, pattern: Source) -> Facts:
        from cachepipe.sources.net import remote_folders

        if not self._visible(list(files := remote_folders.matches(pattern))):
            shown = urls.redacted(self._pattern.url)
            raise CachepipeError(f"No file matches {shown}. Check the pattern.")
        return facts_of(files)

    def _visible(self, paths: list[str]) -> list[str]:
        """As in the shell, and unlike in fsspec, a wildcard matches no leading dot."""
        dotted = [p for p in urls.around_path(self._pattern.url)[1].split("/") if p.startswith(".")]

        def is_asked_for(part: str) -> bool:
            return part[:1] != "." or any(fnmatch.fnmatchcase(part, each) for each in dotted)

        return [p for p in paths if "/." not in f"/{p}" or all(map(is_asked_for, p.split("/")))]

    def _sources(self, facts: Facts) -> list[Source]:
        facts = facts | {"paths": self._visible(facts["paths"])}
        sources, earlier = self._as_spelled(facts), facts.get("earlier", ())
        if now := facts.get("commits"):
            return [commits.at(source, now, earlier) for source in sources]
        return sources

    def _as_spelled(self, facts: Facts) -> list[Source]:
        options, empty = self._pattern.storage_options, set(facts.get("empty", ()))
        before, after = self._around_paths()
        return [
            (_EmptyFile if path in empty else Source)(
                before + path + after, storage_options=options
            )
            for path in facts["paths"]
        ]

    def _around_paths(self) -> tuple[str, str]:
        """Return what stands before and after each listed path in its URL."""
        caches, link, archives = urls.around_path(self._pattern.url)
        fixed = folders.WILDCARD.split(link)[0]
        marks = "/:@" if link.startswith("git://") else "/"  # as in git://ref@*.txt
        return caches + fixed[: max(map(fixed.rfind, marks)) + 1], archives

    def narrowed(self, store: Store, listed: Sequence[Source]) -> Sequence[Source]:
        """Return those of the listed files that a pipe reads. A place's split takes only some."""
        return listed

    def _in_default_root(self, *, is_new_pass: bool = False) -> list[Source]:
        """Return the sources. `len` and an index keep to the last pass, so that they stay fast."""
        if self.is_local:
            if self._listed is None or is_new_pass:
                self._listed = list(self.list_anew(Store()))
        elif self._listed is None or refresh.is_under_way():
            store = Store()
            if not refresh.is_under_way():
                self.check(store)
            known = None if refresh.is_due(store, self) else self._listed or self.remembered(store)
            self._listed = known or list(self.list_anew(store))
            refresh.note_read(store, self, self._listed)
        return self._listed

    def __getitem__(self, index: Any) -> Any:
        return self._in_default_root(is_new_pass=isinstance(index, slice))[index]

    def __iter__(self) -> Iterator[Source]:
        return iter(self._in_default_root(is_new_pass=True))

    def __len__(self) -> int:
        return len(self._in_default_root())


def facts_of(files: Mapping[str, Mapping[str, Any]]) -> Facts:
    """Return what is remembered of a remote listing, and its files' validators."""
    from cachepipe.sources.net.validators import in_info

    paths = sorted(files)
    facts: Facts = {"paths": paths, "validators": {path: in_info(files[path]) for path in paths}}
    empty = [path for path in paths if files[path].get("size") == 0]
    return facts | {"empty": empty} if empty else facts


def _summary_of(facts: Facts) -> str:
    return freshness.summary_of({k: v for k, v in facts.items() if k not in ("earlier", "expired")})
