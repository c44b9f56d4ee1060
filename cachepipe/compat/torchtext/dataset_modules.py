"""torchtext's module for each dataset, whose `URL` and `MD5` a program may overwrite."""

import dataclasses
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from cachepipe.datasets.catalog import CATALOG
from cachepipe.datasets.facts import Facts, File, on_drive
from cachepipe.sources import Source
from cachepipe.sources.local import files
from cachepipe.store import Store

_WIKITEXT = "https://s3.amazonaws.com/research.metamind.io/wikitext"
# By file: torchtext's URL and hash, where the catalog has others for the same bytes.
_OLD_PLACES = {
    "wikitext-2-v1.zip": (f"{_WIKITEXT}/wikitext-2-v1.zip", "542ccefacc6c27f945fb54453812b3cd"),
    "wikitext-103-v1.zip": (f"{_WIKITEXT}/wikitext-103-v1.zip", "9ddaacaf6af0710eda8c456decff7832"),
    "en.txt.xz": ("http://data.statmt.org/cc-100/%s.txt.xz", None),
}
_CNNDM_MD5 = {
    "cnn_stories.tgz": "85ac23a1926a831e8f46a6b8eaf57263",
    "dailymail_stories.tgz": "f9c5f565e8abe86c38bfa4ae8f96fd72",
}


def _files(facts: Facts) -> dict[str | None, File]:
    """Return each file by its key in `URL` and `MD5`. The key is `None` if those are no dicts."""
    if facts.name == "CNNDM":
        return dict(zip(("cnn", "dailymail"), facts.files, strict=False))
    if len(facts.files) > 1:
        return dict(zip(facts.splits, facts.files, strict=True))
    [file] = facts.files
    # Of two packings, torchtext had the one on Google Drive.
    return {None: next((p for p in file.packings if p.url.startswith(on_drive(""))), file)}


def _old_source(file: File) -> tuple[str, str | None]:
    if file.name in _OLD_PLACES:
        return _OLD_PLACES[file.name]
    digits = _CNNDM_MD5.get(file.name) or str(file.digest).partition(":")[2]
    return (file.url, *file.mirrors)[-1], digits  # a mirror in the catalog is the old URL


def _module(facts: Facts) -> ModuleType:
    module = ModuleType(f"{__package__}.{facts.name.lower()}", facts.summary)
    sources = {key: _old_source(file) for key, file in _files(facts).items()}
    for index, constant in enumerate(("URL", "MD5")):
        values = {key: place[index] for key, place in sources.items()}
        setattr(module, constant, values.get(None, values))
    return module


MODULES = {name: _module(constructor.facts) for name, constructor in CATALOG.items()}


def overwritten_sources(facts: Facts, arguments: Mapping[str, Any]) -> dict[str, Source]:
    """Return a source for each file whose `URL` or `MD5` is overwritten, unless one is given."""
    module, found = MODULES[facts.name], {}
    given = arguments.get("sources") or {}
    for key, file in _files(facts).items():
        old_url, old_hash = _old_source(file)
        url = _constant(module, "URL", key, old_url)
        digits = _constant(module, "MD5", key, old_hash)
        if (url, digits) == (old_url, old_hash):
            continue
        name = file.name
        if facts.name == "CC100":
            language = str(arguments.get("language_code", "en"))
            url, name = url.replace("%s", language), f"{language}.txt.xz"
        elif url == old_url:
            url = file.url
        if name not in given and not _is_given_repacked(facts, given):
            source = Source(url, digest=None if digits == old_hash else digits)
            found[name] = _with_old_copies(source, file, facts.name, arguments.get("root"))
    return found


def _is_given_repacked(facts: Facts, given: Mapping[str, Any]) -> bool:
    return any(each.name in given for file in facts.files if file.repack for each in file.packings)


def _with_old_copies(source: Source, file: File, dataset: str, root: Any) -> Source:
    """torchtext saved some files under their URL's name, and others under a fixed name."""
    pin, folder = source.digest or file.digest, Store(root).root
    names = dict.fromkeys((source.name, file.name))
    spots = [spot for name in names for spot in files.left_by_hand(folder, dataset, name)]
    copies = [Source(spot, digest=pin) for spot in spots if pin and os.path.isfile(spot)]
    return dataclasses.replace(source, mirrors=tuple(copies))


def _constant(module: ModuleType, name: str, key: str | None, default: str | None) -> Any:
    value = getattr(module, name)
    spelled = f"{module.__name__.rpartition('.')[2]}.{name}"
    if key is not None:
        if not isinstance(value, Mapping):
            raise TypeError(f"{spelled} must be a dict. Set one entry, as in {spelled}[{key!r}].")
        value, spelled = value.get(key, default), f"{spelled}[{key!r}]"
    if value != default and not isinstance(value, str | os.PathLike):
        raise TypeError(f"{spelled} must be a str, not {value!r}.")
    return value and os.fspath(value)
