"""Finding splits in the names of files and folders. Each file gets one split, or none does."""

import functools
from collections.abc import Sequence
from urllib.parse import unquote

from cachepipe.patterns import regex

KEYWORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_OF = {word: split for split, words in KEYWORDS.items() for word in words}
_ANY_KEYWORD = regex("|".join(_SPLIT_OF))
_WORD = regex(r"[^\W\d_]+")
_HUMP = regex(r"(?<=[a-z])(?=[A-Z])")
_FILLER = regex(r"(set|data|dataset|split)$")
_HUB_SHARD = regex(r"data/([^/]+?)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
_PLAIN_WORDS = {"", "of", "part", "shard"}


class Unclear(Exception):
    """The names leave the splits in doubt. Its arguments are the reason and the files."""


def by_name(paths: Sequence[str], *, are_rows: bool = False) -> dict[str, list[str]]:
    """Return each split's files, or raise `Unclear`.

    With `are_rows`, each file is one row, such as an image. Its name and its class's folder may
    then hold a keyword by chance.
    """
    keys = _keys_of_splits(paths)
    words = _of_rows(paths, keys) if are_rows else [_of_table(path, keys) for path in paths]
    if not any(words):
        _check_not_paired(paths)
        return {"train": list(paths)}
    if torn := [path for path, its in zip(paths, words, strict=True) if len(its) > 1]:
        if len(paths) == 1:
            return {"train": list(paths)}
        raise Unclear("these names fit two splits", torn)
    by_word: dict[str, list[str]] = {}
    for path, its in zip(paths, words, strict=True):
        by_word.setdefault(its[0] if its else "", []).append(path)
    if unplaced := by_word.pop("", None):
        word, (example, *_) = next(iter(by_word.items()))
        raise Unclear(f"{example} is named for the split {word!r}, but these name none", unplaced)
    # Two words for one split, such as eval and test, are two splits.
    meant = [_SPLIT_OF.get(word, word) for word in by_word]
    stated = {shard[1] for shard in map(_HUB_SHARD.fullmatch, paths) if shard}
    found = {
        split if meant.count(split) == 1 and word not in stated else word: its
        for split, (word, its) in zip(meant, by_word.items(), strict=True)
    }
    usual = [split for split in KEYWORDS if split in found]
    return {split: found[split] for split in [*usual, *sorted(found.keys() - usual)]}


def is_named(path: str) -> bool:
    """Whether anything in a path names a split."""
    return bool(_of_table(path, frozenset(["split"])))


def is_plainly_named(path: str) -> bool:
    """Whether a part of the path is a split's name and no more, as train-01.csv is."""
    *folders, name = path.split("/")
    return any(map(_is_plain, [*folders, name.partition(".")[0]]))


def has_keyword(path: str, word: str) -> bool:
    return any(word.lower() in _keywords_in(part) for part in path.split("/"))


def below_split(folder: str) -> list[str]:
    """Return the parts of a folder's path after the one that names its split."""
    parts = folder.split("/")
    values = (part.rpartition("=")[2] for part in parts)
    at = next((at for at, value in enumerate(values) if _keywords_in(value)), -1)
    return parts[at + 1 :]


def repeats_split(folder: str) -> bool:
    """Whether the part after the one that names the split names it again, as in test/test."""
    own = _of_folder(folder, frozenset(["split"]), is_outermost=True)
    return any(_keywords_in(part) == own for part in below_split(folder)[:1] if own)


def _of_table(path: str, keys: frozenset[str]) -> tuple[str, ...]:
    shard = _HUB_SHARD.fullmatch(path)
    if shard and shard[1].lower() not in ("part", "shard", "data", "chunk"):
        return (shard[1].lower() if shard[1].lower() in _SPLIT_OF else shard[1],)
    folder, _, name = path.rpartition("/")
    outer, own = _of_folder(folder, keys), _keywords_in(name)
    if outer and any(f"/{key}=" in f"/{folder.lower()}" for key in keys):
        return outer
    # In train/driving_test.csv the folder decides. In train/test.csv, nothing does.
    if outer and not _is_plain(name.partition(".")[0]) and is_plainly_named(f"{folder}/"):
        return outer
    return _distinct((*outer, *own)) if own else outer


def _of_rows(paths: Sequence[str], keys: frozenset[str]) -> list[tuple[str, ...]]:
    folders = [path.rpartition("/")[0] for path in paths]
    words = {folder: _of_folder(folder, keys, is_outermost=True) for folder in set(folders)}
    named = [folder for folder, its in words.items() if its]
    if len(named) == len(words) or any(is_plainly_named(f"{each}/") for each in named):
        return [words[folder] for folder in folders]
    if _has_two_splits([words[folder] for folder in named]):
        return [words[folder] for folder in folders]
    if "train" not in "/".join(paths).lower():
        return [()] * len(paths)
    own = [_keywords_in(path.rpartition("/")[2]) for path in paths]
    return own if _has_two_splits(own) else [()] * len(paths)


def _has_two_splits(words: Sequence[tuple[str, ...]]) -> bool:
    meant = {_SPLIT_OF.get(word) for its in set(words) for word in its}
    return "train" in meant and len(meant) > 1


@functools.lru_cache(maxsize=1024)
def _of_folder(folder: str, keys: frozenset[str], is_outermost: bool = False) -> tuple[str, ...]:
    found: list[str] = []
    for part in folder.split("/"):
        key, is_partition, value = part.partition("=")
        if is_partition and key.lower() in keys:
            return (value.lower() if value.lower() in _SPLIT_OF else unquote(value),)
        if not is_partition and not (is_outermost and found):
            found += _keywords_in(part)
    return _distinct(found)


def _keys_of_splits(paths: Sequence[str]) -> frozenset[str]:
    """Return the keys of the partitions that are splits: split=a, or set=train beside set=test."""
    values: dict[str, set[tuple[str]]] = {}
    for folder in {path.rpartition("/")[0] for path in paths if "=" in path}:
        for key, is_partition, value in (part.lower().partition("=") for part in folder.split("/")):
            if is_partition:
                values.setdefault(key, set()).add((value,))
    return frozenset(["split", *(k for k, its in values.items() if _has_two_splits(list(its)))])


def _words_in(text: str) -> list[str]:
    return [_FILLER.sub("", word.lower()) for word in _WORD.findall(_HUMP.sub(" ", text))]


def _keywords_in(text: str) -> tuple[str, ...]:
    if not _ANY_KEYWORD.search(text.lower()):  # the usual case, in a tenth of the time
        return ()
    return _distinct([word for word in _words_in(text) if word in _SPLIT_OF])


def _is_plain(text: str) -> bool:
    words = set(_words_in(text.rpartition("=")[2])) - _PLAIN_WORDS
    return len(words) == 1 and words <= _SPLIT_OF.keys()


def _distinct(words: Sequence[str]) -> tuple[str, ...]:
    """Keep one word for each split, the last, as it is the nearest to the file."""
    return tuple({_SPLIT_OF.get(word, word): word for word in words}.values())


def _check_not_paired(paths: Sequence[str]) -> None:
    """Refuse names such as xtrain.csv and xtest.csv, in which no keyword stands apart."""
    lowered = {path.lower(): path for path in paths}
    for text in (text for text in lowered if "train" in text):
        for word in (*KEYWORDS["validation"], *KEYWORDS["test"]):
            if other := lowered.get(text.replace("train", word)):
                raise Unclear("these look like two splits", [lowered[text], other])
