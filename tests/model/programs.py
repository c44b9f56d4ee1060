"""Random programs, as Python source that cachepipe and the oracle can both run.

An entry is a piece of code. One that does not suit the rows raises in the oracle, and another is
drawn. In an entry, `$k` is a small number that a later step may edit, `$n` is a fixed one,
`$parallel` may pass `parallel=True`, and `$other` is an earlier dataset. A dataset that calls
`checked`, or reads bad lines, is given `max_errors`.
"""

from dataclasses import dataclass, field
from string import Template

HEADER = """\
from math import inf
from os import readlink
from pathlib import Path
from time import sleep

from cachepipe import Manifest, Pipe, Source, concat, load, mix

def numbering(letters):
    from tokenizers import Tokenizer, models
    return Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))

def checked(row, k):
    # No build watches a link's text, so an outage changes no key.
    if row["id"] % (k + 3) == 0 or row["id"] % 3 == int(readlink("outage")):
        raise ValueError("a bad item")
    return row
"""

STAGES = {
    "map": '.map(lambda r: {**r, "text": r["text"] + "!" * $k}$parallel)',
    "map to some keys": '.map(lambda r: {**r, "key%d" % (r["id"] % $k): r["id"] * 2}$parallel)',
    "map to floats": '.map(lambda r: {**r, "n": r["id"] / 2 if r["id"] > 9 * $k else 1}$parallel)',
    "map into a dict": '.map(lambda r: {"id": r["id"] + $k, "text": "t", "was": r}$parallel)',
    "map to bytes": (
        '.map(lambda r: {**r, "file": {"data": r["text"].encode(), f"n{r[\'id\'] // 20}": $k}}'
        "$parallel)"
    ),
    "map to bytes in some rows": (
        '.map(lambda r: {**r, "file": {"data": b"x" if r["id"] > 9 * $k else None, '
        '"about": r.get("meta"), "n": r.get("score")}}$parallel)'
    ),
    "map renames": '.map(lambda r: {n.replace("meta", "info"): r[n] for n in sorted(r)}$parallel)',
    "map out of a dict": '.map(lambda r: {**r, **(r.get("meta") or {})}$parallel)',
    "map to tuples": '.map(lambda r: (r["id"] % $k, r["text"], r.get("meta"))$parallel)',
    "map to text": ".map(lambda item: repr(item) * $k$parallel)",
    "map from anything": (
        '.map(lambda x: {"id": len(repr(x)), "text": repr(x)[:40], "ids": [$k]}$parallel)'
    ),
    "map with a dataset": (
        '.map(lambda r, ds=$other[$k:]: {**r, "found": repr(ds[r["id"] % len(ds)])[:60]}$parallel)'
    ),
    "slow map": '.map(lambda r: sleep(0.25 * (r["id"] == $first)) or r, parallel=True)',
    "batched map": (
        '.map(lambda rows: [{**r, "peers": len(rows) * $k} for r in rows], batch_size=$n$parallel)'
    ),
    "map_batches": (
        '.map_batches(lambda b: {**b, "size": [len(t) * $k for t in b["text"]]}$parallel)'
    ),
    "map_batches of few": (
        '.map_batches(lambda b: {**b, "at": list(range(len(b["id"])))}, batch_size=$n$parallel)'
    ),
    "map_batches to fewer": (
        '.map_batches(lambda b: {"id": b["id"][::$k], "text": b["text"][::$k]}$parallel)'
    ),
    "map_batches appends": (
        '.map_batches(lambda b: {**b, "ids": [ids + [$k] for ids in b["ids"]]}$parallel)'
    ),
    "map_batches joins lists": (
        '.map_batches(lambda b: {**b, "both": [p + a for p, a in zip(b["ids"], b["ids"])]}'
        "$parallel)"
    ),
    "map_batches of Arrow": (
        ".map_batches(lambda table: table.slice($k - 1), batch_size=9, arrow=True$parallel)"
    ),
    "filter": '.filter(lambda r: r["id"] % ($k + 1) != 0$parallel)',
    "filter of whole sources": '.filter(lambda r: r["id"] > 8 * $k$parallel)',
    "filter of anything": ".filter(lambda item: len(repr(item)) % ($k + 1) != 0$parallel)",
    "flat_map": '.flat_map(lambda r: [{**r, "copy": n} for n in range(r["id"] % $k)]$parallel)',
    "map that fails": ".map(lambda r: checked(r, $k)$parallel)",
    "calls in flight that fail": ".map(lambda r: checked(r, $k), concurrency=$n$parallel)",
    "flat_map that fails midway": (
        ".flat_map(lambda r: (checked(r, $k) if n else r for n in range(2))$parallel)"
    ),
    "batched map that fails": (
        '.map(lambda rows: [{**checked(r, $k), "peers": len(rows)} for r in rows], batch_size=$n'
        "$parallel)"
    ),
    "unique": ".unique()",
    "unique by a column": '.unique("text")',
    "unique by a function": '.unique(lambda r: [r["id"] % $k, r.get("meta")])',
    "pack": '.pack("ids", $n)',
    "pack all": '.pack("ids", $n, separator=$k, drop_last=False)',
    "pack columns whole": (
        '.map(lambda r: {"a": r["ids"], "b": [-$k] * len(r["ids"])}$parallel)'
        '.pack(["a", "b"], 10**6, cut=False, separator=$k)'
    ),
    "tokenize": (
        '.map(lambda r: {**r, "words": r["text"]}$parallel)'
        '.tokenize(numbering("etaoin sr"[$k % 4:]), "words", into="ids", max_length=$n + 3)'
    ),
    "join": '.join(Pipe($other).unique("id"), "id", missing="keep")',
    "join many": '.join($other[:20], lambda r: r["id"] // $k, "id", many=True, missing="skip")',
    "join a list": (
        '.join([{"id": n, "name": "n" * $k} for n in range(50)], lambda r: r["id"] % 50, "id")'
        ".map(lambda pair: {**pair[1], **pair[0]}$parallel)"
    ),
    "concat": ".concat($other)",
    "concat a list": '.concat([{"id": $k, "text": "last", "ids": [], "meta": {"z": [$k, 0.5]}}])',
    "zip a range": ".zip(range($k, $k + $length))",
    "zip a dataset": ".zip((lambda ds: ds.select([n % len(ds) for n in range($length)]))($other))",
    "cache midway": '.cache("midway")',
}

# Here `$ds` is the dataset so far.
VIEWS = {
    "slice": "$ds[$k:]",
    "slice with a step": "$ds[-$k::-$n]",
    "select": "(lambda ds: ds.select([n * $k % len(ds) - 1 for n in range($n * 3)]))($ds)",
    "mask": "(lambda ds: ds.select([n % 3 != $k for n in range(len(ds))]))($ds)",
    "filter a view": "$ds.filter(lambda row: len(repr(row)) % 3 != $k)",
    "shuffle": "$ds.shuffle($k)",
    "split": "$ds.split([0.5, 0.3, 0.2], seed=$k)[$n % 3]",
    "split by": '$ds.split([0.5, 0.5], seed=$k, by="id")[$n % 2]',
    "stratify": '$ds.split([0.6, 0.4], seed=$k, stratify="text")[$n % 2]',
    "sort": '$ds.sort("text", reverse=$k % 2 == 0)',
    "sort by some columns": "$ds.sort([$columns][:2], reverse=$n > 2)",
    "select_columns": "$ds.select_columns($columns)",
    "drop_columns": "$ds.drop_columns(*[$columns][:1])",
    "rename_columns": '$ds.rename_columns({name: name + "_" * $k for name in [$columns][:1]})',
    "with an array": "(lambda ds: ds.with_columns(rank=[n * $k for n in range(len(ds))]))($ds)",
    "with a dataset": (
        "(lambda a, b: a.with_columns(b.select([n * $k % len(b) for n in range(len(a))])))"
        "($ds, $other)"
    ),
    "with a cached column": (
        '(lambda ds: ds.with_columns(Pipe(ds).map(lambda r: {"size": len(repr(r)) * $k}$parallel)'
        '.cache("sizes")))($ds)'
    ),
    "with a mapped column": (
        '(lambda ds: ds.with_columns(ds[::-1].map(lambda r: {"text": repr(r)[$k:30]})))($ds)'
    ),
    "encode_labels": (
        '(lambda ds: ds.with_columns(pet=["zxy"[(n + $k) % 3] for n in range(len(ds))]))($ds)'
        '.encode_labels("pet")'
    ),
    "encode_labels of a map": (
        '$ds.map(lambda r: {**r, "kind": [*"abc", None][r["id"] * $k % 4]})'
        '.encode_labels("kind", [*"cbda"])'
    ),
    "map a view": '$ds.map(lambda r: {**r, "view": {"k": [$k, r["id"] / 2]}})',
    "batched map of a view": (
        '$ds.map(lambda rows: [{**r, "id": r["id"] + $k} for r in rows], batch_size=$n)'
    ),
    "concat with itself": "(lambda ds: concat([ds[$k:], ds, ds[:$n]]))($ds)",
    "concat views": 'concat([ds.select_columns("text", "id") for ds in ($ds, $other)])',
    "mix": ('mix([ds.select_columns("id", "text") for ds in ($ds, $other)], [$n, 2], seed=$k)'),
    "mix with itself": (
        "(lambda ds: mix([ds[::2], ds[1::2]], [1, $n], length=len(ds) + 3, seed=$k))($ds)"
    ),
    "cache a view": '$ds.cache("view")',
}

# Where a program keeps a number: the line that defines it, and the code that uses it.
HOLDERS = {
    "literal": ("", "$value"),
    "global": ("$name = $value", "$name"),
    "closure": ("    $name = $value", "$name"),
    "dict": ('$name = {"sizes": [0, $value]}', '$name["sizes"][1]'),
    "helper": ("def $name(): return $value", "$name()"),
    "default": ("def $name(n=$value): return n", "$name()"),
    "class": ("class $name: size = $value", "$name.size"),
    "file": ("", 'int(Path("$name.txt").read_text())'),
}


@dataclass
class Piece:
    """A stage or a view in a program, with its number `$k`."""

    code: str
    name: str = ""
    holder: str = "literal"
    value: int = 1

    def fill(self, text):
        return Template(text).substitute(name=self.name, value=self.value)

    def definition(self):
        return self.fill(HOLDERS[self.holder][0])

    def applied_to(self, code, is_pipe):
        text = Template(self.code).safe_substitute(k=self.fill(HOLDERS[self.holder][1]))
        if "$ds" in text:
            return text.replace("$ds", code)
        return (code if is_pipe else f"Pipe({code})") + text


@dataclass
class Definition:
    """A function of the program, which returns a dataset."""

    name: str
    origin: str  # `$sources` in it stands for those of the corpus
    corpus: object = None
    pieces: list = field(default_factory=list)
    ending: str | None = ""  # further arguments of the last `.cache`; None if there is none
    parallel_share: float = 1
    max_errors: int | float = 1.0

    def expression(self):
        code = self.origin.replace("$sources", self.corpus.code() if self.corpus else "")
        is_pipe = code.startswith("Pipe(")
        for piece in self.pieces:
            code = piece.applied_to(code, is_pipe)
            is_pipe = "$ds" not in piece.code and not piece.code.startswith(".cache")
        return code

    def has_shards(self):
        """Return whether the manual promises that each source is built by itself."""
        each_item = (".map", ".filter", ".flat_map")
        return ".download(" in self.origin and all(
            piece.code.startswith(each_item)
            and "parallel=True" in piece.code
            and ".pack(" not in piece.code
            for piece in self.pieces
        )

    def may_have_bad_items(self):
        has_bad_lines = self.corpus and self.corpus.format.has_bad_lines
        return has_bad_lines or any("checked(" in piece.code for piece in self.pieces)

    def code(self):
        lines = [line for piece in self.pieces if (line := piece.definition())]
        outer = [line for line in lines if not line.startswith(" ")]
        inner = [line for line in lines if line.startswith(" ")]
        limit = f", max_errors={self.max_errors}" if self.may_have_bad_items() else ""
        cache = "" if self.ending is None else f'.cache("{self.name}"{self.ending}{limit})'
        body = f"    return {self.expression()}{cache}"
        return "\n".join([*outer, f"def {self.name}():", *inner, body, ""])
