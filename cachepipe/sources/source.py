"""The description of a file to fetch, and of a listing of them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from cachepipe.errors import CachepipeError, warn
from cachepipe.keys import key_of
from cachepipe.keys.spelling import respell
from cachepipe.reads.hooks import observer
from cachepipe.sources import address as choosers
from cachepipe.sources import digests, environment, references, refresh, servers, urls
from cachepipe.sources.local import globs
from cachepipe.sources.net import commits
from cachepipe.sources.net.transport import is_offline, require_online
from cachepipe.store import EntryId, Store

Facts = dict[str, Any]

_MOST_EARLIER_COMMITS = 4
_PLAIN_PATH = re.compile(r"/?(?:[^/:.~][^/:]*+/)*([^/:.~\0][^/:\0]{0,62})")


@dataclass(frozen=True, init=False, repr=False)
class Source:
    """One file at a URL or a local path, or one local folder.

    A plain URL or path serves wherever a source does. Use this class to add a digest, mirrors or
    credentials.

    Args:
        url: HTTP(S), Google Drive, any fsspec URL, or a path. A local file is used in place, and
            never changed.
        digest: Pins the bytes: "sha256:", "sha512:", "sha1:" or "md5:" and the hex digits, or the
            digits alone. Without one, a URL is fetched once and trusted until a refresh.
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

    url: str
    digest: str | None
    name: str
    mirrors: tuple["Source", ...]
    headers: Mapping[str, str] | None = field(hash=False)
    storage_options: Mapping[str, Any] | None = field(hash=False)
    key: str | None
    # Keywords for requests' `get`, which the old HttpReader sets on an instance. In no key.
    _request_options: ClassVar[Mapping[str, Any]] = {}
    # The working folder, if the program gave a relative path.
    _relative_to: ClassVar[str | None] = None
    _is_listed_as_empty: ClassVar[bool] = False
    # The URLs of a Hub file at other commits and on its branch, where a listing gave it a commit.
    _formerly: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        digest: str | None = None,
        name: str | None = None,
        mirrors: "Sequence[str | os.PathLike[str] | Source]" = (),
        headers: Mapping[str, str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> None:
        given, url = os.fspath(url), urls.normalized(url)
        if urls.is_local(given) and not os.path.isabs(os.path.expanduser(given)):
            vars(self)["_relative_to"] = os.getcwd()
        if name is not None and not urls.is_file_name(name):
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
    ) -> "Listing":
        """Return the files that match a pattern, as a sequence of sources sorted by path.

        A local folder is listed as by the shell, each time that a dataset's key is worked out. A
        remote listing is remembered until `warm --refresh`.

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
    ) -> list["Source"]:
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
        from cachepipe.sources.braces import expanded

        words = expanded(os.fspath(pattern))
        return [Source(url, headers=headers, storage_options=storage_options) for url in words]

    @property
    def _spelled(self) -> str:
        """A local file's path, relative or absolute as the program gave it."""
        return os.path.relpath(self.url, self._relative_to) if self._relative_to else self.url

    def _note_use(self) -> None:
        """Watch a local source of a pipe that a function makes. A hit would not open the file."""
        if (watching := observer.get()) and urls.is_local(self.url):
            watching.opened(self._spelled)

    def _fsspec_options(self) -> dict[str, Any]:
        """Return a copy, as fsspec adds to the options of a chain's link in place."""
        return environment.filled_in(self.storage_options or {})

    def _request_headers(self) -> dict[str, str]:
        """Return the headers to send. Raises `Refused` if one needs a variable that is unset."""
        return environment.filled_in(self.headers or {})

    def _hub_revision(self) -> str | None:
        """Return the `revision` in the storage options of a file on the Hub."""
        if not (self.storage_options and urls.is_hub_file(urls.links_of(self.url)[-1])):
            return None
        options = dict(servers.links_with_options(self.url, self.storage_options))["hf"]
        revision = options.get("revision")
        if isinstance(revision, environment.FromEnvironment):
            return revision.value() or f"${revision.variable}"  # the Hub says that it has none
        return None if revision is None else str(revision)

    def _name_in_keys(self) -> str:
        if "::" in self.url and self.name == urls.file_name(self.url):
            released = urls.file_name_in_first_release(self.url)
            if released != self.name and not respell("the name in a chained URL"):
                return released
        return self.name

    def __lt__(self, other: "Source") -> bool:
        return self.url < other.url if isinstance(other, Source) else NotImplemented

    def __repr__(self) -> str:
        return f"Source({urls.redacted(self.url)!r}, digest={self.digest!r}, name={self.name!r})"

    def __cachepipe_key__(self) -> object:
        return (self.digest or address_of(self), self._name_in_keys())


class _EmptyFile(Source):
    """A file that a listing gave with no bytes. Any other empty reply is taken for a failure.

    It is a class so that `dataclasses.replace` keeps the fact.
    """

    _is_listed_as_empty = True


def as_source(item: object) -> Source:
    if isinstance(item, Source):
        return item
    if isinstance(item, str | os.PathLike):
        # The constructor's checks would take most of the time of a hit on a long list of paths.
        if plain := _PLAIN_PATH.fullmatch(text := os.fspath(item)):
            base = None if text[0] == "/" else os.getcwd()
            return local_source(os.path.join(base, text) if base else text, plain[1], base)
        return Source(item)
    raise TypeError(f"Expected a Source, a URL or a path, but got a {type(item).__name__}.")


def local_source(path: str, name: str, base: str | None) -> Source:
    """Return the source at a path that is absolute already, in a tenth of the time of `Source`."""
    source = object.__new__(Source)
    fields = vars(source)
    if base:
        fields["_relative_to"] = base
    fields.update(
        url=path, digest=None, name=name, mirrors=(), headers=None, storage_options=None, key=None
    )
    return source


class LocalSources(Sequence[Source]):
    """The files that a local pattern matched. A `Source` is made only when it is asked for."""

    def __init__(self, folder: str, paths: list[str], base: str | None) -> None:
        self.folder, self.paths = folder, paths
        self.base = base  # the working folder, if the pattern was relative

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        paths = self.paths[index]
        return list(map(self._source, paths)) if isinstance(index, slice) else self._source(paths)

    def __iter__(self) -> Iterator[Source]:
        return map(self._source, self.paths)

    def _source(self, path: str) -> Source:
        return local_source(f"{self.folder}/{path}", path.rpartition("/")[2], self.base)


def address_of(source: Source) -> str:
    """Return a digest of all that chooses a source's file, and of none of its credentials."""
    spelled = _spelled_address(source)
    if urls.is_local(source.url) or urls.is_http(source.url):
        return spelled
    found, revision = servers_of(source), source._hub_revision()
    return key_of("served", spelled, found, revision) if found or revision else spelled


def servers_of(source: Source) -> list[str]:
    """Return the accounts and endpoints that the environment adds to a source's address."""
    if source.key is not None:
        return []
    return servers.from_environment(source.url, source.storage_options or {})


def other_addresses(source: Source) -> list[str]:
    """Return the addresses under which the cache may have the same file, or quite another."""
    if urls.is_local(source.url) or urls.is_http(source.url):
        return []
    places = [*(replace(source, url=url) for url in source._formerly), source]
    found = [spell(place) for place in places for spell in (address_of, _spelled_address)]
    own = found[-2]
    return [address for address in dict.fromkeys(found) if address != own]


def _spelled_address(source: Source) -> str:
    """Return the part of an address that the program spells out."""
    url, options = source.url, dict(source.storage_options or {})
    chosen = choosers.in_headers(source.headers or {}) if urls.is_http(url) else []
    if not urls.is_local(url):
        chosen += choosers.in_options(options, places=source.key is None)
    # `chosen` is spread out, so that an address with none stays what it has always been.
    if source.key is not None:
        return key_of("key", source.key, *chosen)
    options |= options.get("client_kwargs") or {}
    server = [urls.without_login(str(options.get(name, ""))) for name in choosers.SERVER_OPTIONS]
    return key_of("url", urls.without_login(url), server, *choosers.in_url(url, options), *chosen)


class Listing(Sequence[Source]):
    """What `Source.glob` gives.

    A remote listing is remembered in the root of the `Pipe` that is given it. If the program reads
    it as a sequence, it is remembered in the default root. A local one is not remembered.
    """

    _kind = "listing"

    def __init__(self, pattern: Source) -> None:
        url = pattern.url
        self._pattern = pattern
        self._folder = globs.fixed_folder(url) if urls.is_local(url) else _fixed_folder(url)
        self._listed: list[Source] | None = None
        self.is_local = urls.is_local(url)

    @property
    def reference(self) -> EntryId:
        """It is worked out on each use, as the environment may name its server only later."""
        return EntryId("references", key_of(self._kind, address_of(self._pattern)))

    def remembered(self, store: Store) -> list[Source] | None:
        """Return the remembered sources, unless the listing has to be made again."""
        facts = None if self.is_local else references.recall(store, self.reference)
        if facts is None or (self._is_due(facts) and not is_offline()):
            return None
        return self._sources(facts)

    def _is_due(self, facts: Facts) -> bool:
        """One with no commit would let each download see its branch as it then stands."""
        lacks_commit = "commits" not in facts and commits.may_move(self._pattern.url)
        return lacks_commit or bool(facts.get("expired"))

    def list_anew(self, store: Store) -> Sequence[Source]:
        """List the files that match now. Only a remote listing is written to `store`."""
        try:
            facts = (
                {"paths": self._local_paths(store)} if self.is_local else self._remote_facts(store)
            )
        except CachepipeError as error:
            if not (old := self._fallback(store)):
                raise
            warn(f"{error} Going on with the {len(old['paths']):,} files that were listed before.")
            return self._sources(old)
        if self.is_local and not self._pattern.storage_options:
            return LocalSources(self._folder, facts["paths"], self._pattern._relative_to)
        sources = self._sources(facts)
        if not self.is_local:
            references.remember(store, self.reference, self._pattern.name, facts)
            refresh.note_listed(store, self)
            if self._listed is not None and store.root == Store().root:
                self._listed = sources
        return sources

    def _fallback(self, store: Store) -> Facts | None:
        """Return the remembered listing, if it may stand in for one that failed.

        It may for an expired listing, and for a local folder that is absent: the first release
        remembered local listings, and a program that needs only the names ran without the folder.
        """
        if refresh.is_under_way() or (self.is_local and not globs.is_absent(self._folder)):
            return None
        facts = references.recall(store, self.reference) or {}
        return facts if facts.get("paths") and (self.is_local or self._is_due(facts)) else None

    def _local_paths(self, store: Store) -> list[str]:
        url, folder = self._pattern.url, self._folder
        found = globs.matches(folder, url[len(folder) + 1 :])
        if paths := globs.outside((store.base, Store().base), folder, found):
            return paths
        if globs.is_absent(folder):
            raise CachepipeError(
                f"No file matches {url}, as there is no folder {folder}. Check the path."
            )
        raise CachepipeError(
            f"No file matches {url}. Check the pattern: a wildcard matches no leading dot, and a "
            "literal [ is written [[]."
        )

    def _remote_facts(self, store: Store) -> Facts:
        from cachepipe.sources.net import remote_folders

        pattern = self._pattern
        require_online(
            pattern.url, f"The listing of {urls.redacted(pattern.url)}{_at_server(pattern)}"
        )
        if not commits.may_move(pattern.url):
            return self._facts_at(pattern)
        now = remote_folders.commits_of(pattern, self._named())
        before = references.recall(store, self.reference) or {}
        earlier = [before.get("commits"), *before.get("earlier", ())]
        earlier = [each for each in earlier if each and each != now][:_MOST_EARLIER_COMMITS]
        return self._facts_at(commits.at(pattern, now)) | {"commits": now, "earlier": earlier}

    def _named(self) -> list[Source]:
        """Return what the pattern stands for before anything is listed."""
        return [self._pattern]

    def _facts_at(self, pattern: Source) -> Facts:
        from cachepipe.sources.net import remote_folders

        if not (sizes := remote_folders.matches(pattern)):
            shown = urls.redacted(self._pattern.url)
            raise CachepipeError(f"No file matches {shown}. Check the pattern.")
        return facts_of(sizes)

    def _sources(self, facts: Facts) -> list[Source]:
        sources, earlier = self._as_spelled(facts), facts.get("earlier", ())
        if now := facts.get("commits"):
            return [commits.at(source, now, earlier) for source in sources]
        return sources

    def _as_spelled(self, facts: Facts) -> list[Source]:
        options, empty = self._pattern.storage_options, set(facts.get("empty", ()))
        before, after = (f"{self._folder}/", "") if self.is_local else self._around_paths()
        sources = [
            (_EmptyFile if path in empty else Source)(
                before + path + after, storage_options=options
            )
            for path in facts["paths"]
        ]
        for source in sources if self._pattern._relative_to else ():
            vars(source)["_relative_to"] = self._pattern._relative_to
        return sources

    def _around_paths(self) -> tuple[str, str]:
        """Return what stands before and after each listed path in its URL."""
        caches, link, archives = urls.around_path(self._pattern.url)
        fixed = globs.WILDCARD.split(link)[0]
        marks = "/:@" if link.startswith("git://") else "/"  # as in git://ref@*.txt
        return caches + fixed[: max(map(fixed.rfind, marks)) + 1], archives

    def _narrowed(self, store: Store, listed: Sequence[Source]) -> Sequence[Source]:
        """Return those of the listed files that a pipe reads. A place's split takes only some."""
        return listed

    def _in_default_root(self, *, is_new_pass: bool = False) -> list[Source]:
        """Return the sources. `len` and an index keep to the last pass, so that they stay fast."""
        if self.is_local:
            if self._listed is None or is_new_pass:
                self._listed = list(self.list_anew(Store()))
        elif self._listed is None or refresh.is_under_way():
            store = Store()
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


def _at_server(source: Source) -> str:
    return "".join(f" at {server}" for server in servers_of(source))


def _fixed_folder(pattern: str) -> str:
    return globs.WILDCARD.split(pattern)[0].rpartition("/")[0]


def facts_of(sizes: Mapping[str, int | None]) -> Facts:
    """Return what is remembered of a remote listing."""
    paths = sorted(sizes)
    empty = [path for path in paths if sizes[path] == 0]
    return {"paths": paths, "empty": empty} if empty else {"paths": paths}
