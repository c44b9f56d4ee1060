"""Listing the files at a place. A remote place's listing is remembered, with its card's subsets."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places import card
from cachepipe.errors import CachepipeError, warn
from cachepipe.pipe.use import for_building
from cachepipe.sources import Listing, Source, Wanted, known, references, refresh, urls
from cachepipe.sources.local import folders
from cachepipe.sources.location import working_folder_of
from cachepipe.sources.net import commits, transport
from cachepipe.sources.source import Facts, LocalSources, facts_of, named_by_path
from cachepipe.store import Store


class Contents(NamedTuple):
    shown: str  # the place, for messages
    paths: list[str]  # below the place's folder
    subsets: Sequence[card.Subset] = ()
    is_spelled_out: bool = False  # whether the user named each file, so that none may be left out
    is_one_split: bool = False  # whether names are not to be looked at for splits
    pattern: str = ""  # what the files' names had to match
    table_logs: Sequence[str] = ()  # files that show a pattern to lie within a table


Choose = Callable[[Contents], list[str]]


class Place(NamedTuple):
    contents: Contents
    # Gives the files that a function picks. With True, each one's name is its path in `contents`.
    sources: Callable[[Choose, bool], Sequence[Source]]


def place_at(text: str, storage_options: Mapping[str, Any] | None, store: Store) -> Place:
    whole = Source(text, storage_options=storage_options)
    if urls.is_local(whole.url):
        # A name that exists is taken literally, whatever brackets or braces it holds.
        return _local(text, [whole] if os.path.lexists(whole.url) else Source.expand(text), store)
    has_wildcards = folders.WILDCARD.search(_path_in(whole.url))
    if len(named := Source.expand(text, storage_options=storage_options)) > 1:
        if has_wildcards:
            raise PlaceError(f"{urls.redacted(text)} has both braces and wildcards. Use one.")
        if commits.may_move(text):
            return _named_on_hub(whole, _spelled_out(urls.redacted(text), named), store)
        return _spelled_out(urls.redacted(text), named)
    if has_wildcards or not urls.is_http(text):
        return _remote(whole, store)
    if _path_in(text).rpartition("/")[2] == "" and "?" not in text:
        raise PlaceError(
            f"{urls.redacted(text)} is a folder on a web server, which cannot be listed. Name its "
            "files, with braces if there are several: train-{00..15}.csv"
        )
    return _spelled_out(urls.redacted(text), [whole])


def place_of_list(
    texts: list[str], storage_options: Mapping[str, Any] | None, store: Store
) -> Place:
    """Return the files of a list, in its order and as one split."""
    shown = urls.redacted(texts[0])
    if len(texts) == 1:
        place = place_at(texts[0], storage_options, store)
    else:
        shown = f"The list of {shown} and {len(texts) - 1:,} more"
        named = [Source(text, storage_options=storage_options) for text in texts]
        if twice := [url for url, count in Counter(s.url for s in named).items() if count > 1]:
            raise PlaceError(
                f"{shown} has {urls.redacted(twice[0])} twice. To repeat rows, use `concat`."
            )
        is_local = all(urls.is_local(each.url) for each in named)
        place = _local(shown, named, store) if is_local else _spelled_out(shown, named)

    def sources(choose: Choose, by_path: bool) -> Sequence[Source]:
        return place.sources(partial(_chosen_as_one, choose), by_path)

    return Place(_as_one_split(place.contents), sources)


def _as_one_split(contents: Contents) -> Contents:
    return contents._replace(is_one_split=True, subsets=())


def _chosen_as_one(choose: Choose, contents: Contents) -> list[str]:
    return choose(_as_one_split(contents))


def _path_in(url: str) -> str:
    """Return the part of a URL that may hold wildcards: not its host, query or archive."""
    link = urls.around_path(url)[1]
    if urls.is_http(link):
        return link.partition("?")[0].partition("://")[2].partition("/")[2]
    return link


def _spelled_out(shown: str, sources: list[Source]) -> Place:
    files = _by_path(sources)
    contents = Contents(shown, list(files), is_spelled_out=True)

    def chosen(choose: Choose, by_path: bool) -> list[Source]:
        return [named_by_path(files[p], p) if by_path else files[p] for p in choose(contents)]

    return Place(contents, chosen)


def _by_path(sources: list[Source]) -> dict[str, Source]:
    addresses = [
        urls.without_session(source.url.partition("?")[0])
        if urls.is_http(source.url)
        else source.url
        for source in sources
    ]
    first, last = min(addresses), max(addresses)  # all share the folders that these two share
    start = first.rfind("/") + 1
    while not last.startswith(first[:start]):
        start = first.rfind("/", 0, start - 1) + 1
    paths = [address[start:] or "/" for address in addresses]
    if len(set(paths)) < len(paths):  # they differ in their queries
        paths = [f"{number}/{path}" for number, path in enumerate(paths)]
    return dict(zip(paths, sources, strict=True))


def _local(text: str, named: list[Source], store: Store) -> Place:
    if all(os.path.lexists(each.url) and not os.path.isdir(each.url) for each in named):
        return _spelled_out(text, named)
    listings = [
        _local_files(each.url, text if len(named) == 1 else each.url, store) for each in named
    ]
    top = os.path.commonpath([folder or "/" for folder, _ in listings]).rstrip("/")
    paths = [f"{folder}/{path}"[len(top) + 1 :] for folder, found in listings for path in found]
    patterns = [each.url.rpartition("/")[2] for each in named if not os.path.isdir(each.url)]
    contents = Contents(
        text,
        list(dict.fromkeys(paths)),
        _subsets_at(Path(top), text) if len(named) == 1 and not patterns else [],
        pattern=" ".join(patterns),
        table_logs=_table_logs_around(top),
    )
    base = working_folder_of(named[0])
    return Place(
        contents, lambda choose, by_path: LocalSources(top, choose(contents), base, by_path)
    )


def _table_logs_around(folder: str) -> list[str]:
    """A Delta or Iceberg table's log may lie above the place, or outside its pattern."""
    found = []
    for top in map(str, [Path(folder or "/"), *Path(folder or "/").parents]):
        if os.path.isdir(f"{top}/_delta_log"):
            found.append(f"{top}/_delta_log/")
        if top == folder or f"{folder}/".startswith(f"{top}/data/"):
            found += glob.glob(f"{glob.escape(top)}/metadata/*.metadata.json")[:1]
    return found


def _local_files(path: str, shown: str, store: Store) -> tuple[str, list[str]]:
    """Return the fixed folder of a folder or a pattern, and the paths of its files within that."""
    is_folder = os.path.isdir(path)
    folder = path if is_folder else folders.fixed_folder(path)
    pattern = "**" if is_folder else path[len(folder) + 1 :]
    if found := folders.matches(store, folder, pattern):
        return folder, found
    if is_folder:
        raise PlaceError(f"The folder {shown} has no files. Check the path.")
    if folders.WILDCARD.search(pattern):
        raise PlaceError(f"No file matches {shown}. Check the pattern.")
    place, _, split = path.rpartition(":")
    advice = f"For a split, use --split {split}." if os.path.exists(place) else "Check the path."
    raise PlaceError(f"There is no file or folder {shown}. {advice}")


def _subsets_at(folder: Path, shown: str) -> list[card.Subset]:
    names = [name for name in card.FILE_NAMES if os.path.lexists(folder / name)]
    try:
        return card.subsets_in({name: (folder / name).read_bytes() for name in names}, shown)
    except OSError as error:
        raise PlaceError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _remote(whole: Source, store: Store) -> Place:
    _remember(listing := _RemoteListing(whole), store)
    return Place(listing.contents(store), partial(_RemoteListing, whole))


def _named_on_hub(whole: Source, named: Place, store: Store) -> Place:
    """Files that braces name need no listing, but they do need one commit."""
    try:
        _remember(listing := _NamedFiles(whole), store)
    except CachepipeError as error:
        copies = (known.digest_of(store, Wanted(each, None, None)) for each in listing._named())
        if refresh.is_under_way() or not any(copies):
            raise
        if not transport.is_offline():
            warn(f"{error} Going on with the files that were fetched before.")
        return named
    return Place(named.contents, partial(_NamedFiles, whole))


def _remember(listing: Listing, store: Store) -> None:
    with for_building(refresh=refresh.is_due(store, listing)) as use:
        use.until_known(store, lambda binder: binder.listed(listing))


class _RemoteListing(Listing):
    """All splits share one record, which a dataset refers to, so `push` and `prune` keep it."""

    _kind = "place"

    def __init__(self, place: Source, choose: Choose | None = None, by_path: bool = False) -> None:
        super().__init__(place)
        self._choose, self._by_path = choose, by_path

    def contents(self, store: Store) -> Contents:
        facts = self._facts(store)
        shown, is_file = urls.redacted(self._pattern.url), facts.get("kind") in ("file", "named")
        pattern = "" if "kind" in facts else _path_in(self._pattern.url)
        return Contents(shown, facts["paths"], facts.get("subsets", ()), is_file, pattern=pattern)

    def _visible(self, paths: list[str]) -> list[str]:
        return paths  # its layout passes over hidden files, unless a card names them

    def _facts(self, store: Store) -> Facts:
        if (facts := references.recall(store, self.reference)) is None:
            self.list_anew(store)
            return self._facts(store)
        return facts

    def narrowed(self, store: Store, listed: Sequence[Source]) -> Sequence[Source]:
        if self._choose is None:
            return listed
        paths = self._choose(self.contents(store))
        sources = self._sources({**self._facts(store), "paths": paths})
        return list(map(named_by_path, sources, paths)) if self._by_path else sources

    def _facts_at(self, place: Source) -> Facts:
        from cachepipe.sources.net import remote_folders

        if folders.WILDCARD.search(_path_in(place.url)):
            return super()._facts_at(place)
        found = remote_folders.files_at(place)
        if "" in found:
            return facts_of({place.name: found[""]}) | {"kind": "file"}
        facts = facts_of(found) | {"kind": "folder"}
        if names := [name for name in card.FILE_NAMES if name in found]:
            files = (replace(place, url=urls.below(place.url, name)) for name in names)
            contents = dict(zip(names, map(remote_folders.read, files), strict=True))
            facts["subsets"] = card.subsets_in(contents, urls.redacted(place.url))
        return facts

    def _as_spelled(self, facts: Facts) -> list[Source]:
        if facts.get("kind") != "folder":
            return super()._as_spelled(facts)
        everything = replace(self._pattern, url=urls.below(self._pattern.url, "**"))
        return Listing(everything)._as_spelled(facts)


class _NamedFiles(_RemoteListing):
    def _named(self) -> list[Source]:
        return Source.expand(self._pattern.url, storage_options=self._pattern.storage_options)

    def _facts_at(self, place: Source) -> Facts:
        return {"paths": list(_by_path(self._named())), "kind": "named"}

    def _as_spelled(self, facts: Facts) -> list[Source]:
        by_path = _by_path(self._named())
        return [by_path[path] for path in facts["paths"]]
