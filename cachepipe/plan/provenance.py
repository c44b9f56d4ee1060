"""What a dataset's record says of how it was made, and how two such accounts differ.

Records are shared, and a whole digest of one variable could be guessed. So an account holds names
and short digests, and never a value, a URL or an absolute path.
"""

import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from cachepipe.arrow.declared import Declared
from cachepipe.keys import key_of
from cachepipe.plan.bind import NOT_FETCHED
from cachepipe.plan.nodes import Chain
from cachepipe.reads.digests import ABSENT, VARIABLE, digest_of, ending_of
from cachepipe.reads.record import Reads, packed, unpacked
from cachepipe.tracebacks import function_name
from cachepipe.version import VERSION

MadeBy = dict[str, Any]

_PYTHON = ".".join(map(str, sys.version_info[:3]))
_MOST_SOURCES_NAMED = 5
_MOST_SOURCES_LISTED = 1024


def made_by(chain: Chain, declared: Declared, reads: Reads | None = None) -> MadeBy:
    return {
        "cachepipe": VERSION,
        "python": _PYTHON,
        "sources": _packed([[wanted.source.name, wanted.digest] for wanted in chain.resolved()]),
        "inputs": [list(pair) for node in chain.walk() for pair in node.other_inputs()],
        "parents": list(map(list, dict.fromkeys(b for n in chain.walk() for b in n.builds()))),
        "stages": [node.outline() for node in chain.walk()],
        "functions": [
            {"name": function_name(each.fn), "parts": each.parts} for each in chain.functions()
        ],
        "files": packed(dict(map(_shown, sorted(reads.files.items())))) if reads else {},
        "declared": {name: key_of(value)[:8] for name, value in declared.by_argument().items()},
        "paths": _paths(chain) if reads is None or reads.places is not None else "",
    }


def _paths(chain: Chain) -> str:
    """Return a short digest of where each source is. Only a function that asks can tell."""
    local_paths = ("\0".join(wanted.local_paths()) for wanted in chain.resolved())
    return "".join(f"{zlib.crc32(os.fsencode(place)) % 16**4:04x}" for place in local_paths)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_SOURCES_NAMED
    return ", ".join(names[:_MOST_SOURCES_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _moved(old: MadeBy, new: MadeBy) -> Iterator[str]:
    def by_source(account: MadeBy) -> dict[tuple[str, str], str]:
        paths, sources = account["paths"], enumerate(sources_in(account))
        return {(name, _short(digest)): paths[4 * n : 4 * n + 4] for n, (name, digest) in sources}

    if old.get("paths"):
        before, after = by_source(old), by_source(new)
        if names := [
            source[0] for source, path in after.items() if before.get(source, path) != path
        ]:
            yield f"local files have moved ({_listed(names)}), and a function asks for their .path"


def _packed(sources: list[list[Any]]) -> list[list[Any]] | str:
    """Join many sources into one text, with digests cut short, since every hit reads the record."""
    if len(sources) <= _MOST_SOURCES_LISTED:
        return sources
    return "/".join(f"{name}/{_short(digest)}" for name, digest in sources)


def _short(digest: str) -> str:
    return digest if digest == NOT_FETCHED else digest.rpartition(":")[2][:12]


def sources_in(account: MadeBy) -> list[list[str]]:
    """Return the name and the digest of each source."""
    if not isinstance(sources := account["sources"], str):
        return list(sources)
    parts = sources.split("/")
    return [parts[at : at + 2] for at in range(0, len(parts), 2)]


def _shown(file: tuple[str, str]) -> tuple[str, str]:
    """Of a file with an absolute path, only the name is kept, so it cannot be compared later."""
    path, digest = file
    if path.endswith(VARIABLE):
        return f"${path.removesuffix(VARIABLE)}", ""
    if not os.path.isabs(path):
        return path, digest[:8]
    return os.path.basename(path.rstrip("/")) + ending_of(path), ""


def changed_files(old: MadeBy) -> list[str]:
    files = unpacked(old["files"])
    now = {path: digest_of(path) or ABSENT for path, digest in files.items() if digest}
    return [path for path, d in now.items() if d != ABSENT and d[:8] != files[path]]


def differences(old: MadeBy, new: MadeBy) -> list[str]:
    """Return a sentence for each thing that differs, with no full stop."""
    found = source_differences(old, new)
    found += _moved(old, new)
    found += _in_parts(dict(old["inputs"]), dict(new["inputs"]))
    if has_same_stages := old["stages"] == new["stages"]:
        pairs = list(zip(old["functions"], new["functions"], strict=False))
    else:
        before, after = (" | ".join(each["stages"]) for each in (old, new))
        found.append(f"the stages were {before}, and are now {after}")
        by_name = {function["name"]: function for function in old["functions"]}
        pairs = [(by_name[f["name"]], f) for f in new["functions"] if f["name"] in by_name]
    if has_same_stages and len(old["functions"]) != len(new["functions"]):
        found.append("a stage gained or lost a function")
    if old["python"].split(".")[:2] != new["python"].split(".")[:2]:
        found.append(f"Python was {old['python']} and is now {new['python']}, so bytecode differs")
    for was, now in pairs:
        found += (f"in {now['name']}, {each}" for each in _in_parts(was["parts"], now["parts"]))
    declared = dict.fromkeys(new["declared"], key_of(None)[:8]) | old["declared"]
    found += (f"{name}= changed" for name, d in new["declared"].items() if declared[name] != d)
    return list(dict.fromkeys(found))


def source_differences(old: MadeBy, new: MadeBy) -> list[str]:
    return list(_in_sources(sources_in(old), sources_in(new)))


def _in_sources(old: list[list[str]], new: list[list[str]]) -> Iterator[str]:
    old, new = ([[name, _short(digest)] for name, digest in each] for each in (old, new))
    before, after = Counter(map(tuple, old)), Counter(map(tuple, new))
    gone, came = (
        list(dict.fromkeys(name for name, _ in c)) for c in (before - after, after - before)
    )
    unknown = dict.fromkeys(name for name, digest in new if digest == NOT_FETCHED)
    were, are = set(gone), set(came)
    for names, one, many in [
        (list(unknown), "has not been fetched or found", "have not been fetched or found"),
        ([n for n in came if n in were and n not in unknown], "changed", "changed"),
        ([n for n in came if n not in were and n not in unknown], "is new", "are new"),
        ([n for n in gone if n not in are], "is gone", "are gone"),
    ]:
        if len(names) == 1:
            yield f"the source {names[0]} {one}"
        elif names:
            yield f"the sources {_listed(names)} {many}"
    if before == after and old != new:
        yield "the sources are in another order"


def _in_parts(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for label in new | old:
        if label not in old:
            yield f"{label} is new"
        elif label not in new:
            yield f"{label} is no longer used"
        elif old[label] != new[label]:
            has_versions = label.startswith("the library ")
            yield f"{label} changed" + f" from {old[label]} to {new[label]}" * has_versions
