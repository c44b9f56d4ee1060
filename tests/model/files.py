"""Source files: their formats, what they are packed in, and where they lie."""

import bz2
import csv
import gzip
import hashlib
import io
import json
import lzma
import random
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.model.oracle.values import BadItem
from tests.model.records import draw_records
from tests.support.checks import as_a_new_process


@dataclass(frozen=True)
class File:
    """A file's bytes, and what was put into them. The oracle parses nothing."""

    name: str
    data: bytes | None  # None for a folder
    items: list = field(default_factory=list)
    members: list = field(default_factory=list)

    def read(self):
        return self.data


def _text(rng, lines):
    end = rng.choice(["\n", "\n", "\r\n"])
    last = end if lines and (not lines[-1] or rng.random() < 0.7) else ""
    return (end.join(lines) + last).encode("utf-8-sig" if lines and rng.random() < 0.1 else "utf-8")


def write_lines(rng, stem, records):
    lines = [f"{r['id']} {r['text']}".replace("\n", " ") if r["ids"] else "" for r in records]
    return [File(f"{stem}.txt", _text(rng, lines), lines)]


def write_table(suffix, delimiter, rng, stem, records):
    names = rng.choice([["id", "text", "score"]] * 3 + [["text", "score", "id"]])
    rows = [names] + [["" if r.get(n) is None else str(r[n]) for n in names] for r in records]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"])).writerows(rows)
    return [File(stem + suffix, text.getvalue().encode(), rows)]


def write_jsonl(rng, stem, records):
    escapes = rng.random() < 0.5
    lines = [json.dumps(record, ensure_ascii=escapes) for record in records]
    return [File(f"{stem}.jsonl", _text(rng, lines), records)]


def write_bad_jsonl(rng, stem, records):
    """Some lines lack their last brace."""
    items = [record if record["id"] % 7 else BadItem for record in records]
    lines = [json.dumps(r)[: None if r["id"] % 7 else -1] for r in records]
    return [File(f"{stem}.jsonl", _text(rng, lines), items)]


def write_json(rng, stem, records):
    document = {"name": stem, "rows": records}
    text = json.dumps(document, indent=rng.choice([None, 1]))
    return [File(f"{stem}.json", text.encode(), [document])]


def _arrow_of(name, records):
    values = [record[name] for record in records]
    if name == "extra":  # which has no one Arrow type
        return pa.array([None if v is None else json.dumps(v) for v in values], pa.json_())
    return pa.array(values)


def write_parquet(rng, stem, records):
    table = pa.table({name: _arrow_of(name, records) for name in records[0]})
    integer = rng.choice([pa.int64(), pa.int32()])
    text = rng.choice([pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
    for at, kind in enumerate([integer, text, pa.list_(integer)]):
        table = table.set_column(at, table.column_names[at], table[at].cast(kind))
    buffer, groups = io.BytesIO(), rng.choice([1, 3, 40])
    pq.write_table(
        table,
        buffer,
        row_group_size=max(1, len(table) // groups),
        compression=rng.choice(["none", "snappy", "zstd"]),
    )
    return [File(f"{stem}.parquet", buffer.getvalue(), records)]


def write_samples(rng, stem, records):
    files = []
    for number, record in enumerate(records[:40]):
        files.append(File(f"{stem}/{number:02}.cls", str(record["id"]).encode()))
        if record["ids"]:
            suffix = rng.choice(["txt", "txt", "TXT", "seg.txt"])
            files.append(File(f"{stem}/{number:02}.{suffix}", record["text"].encode()))
    return files


@dataclass(frozen=True)
class Format:
    write: Callable  # takes (rng, stem, records), and returns files
    readers: list  # code that turns those files into items
    is_text: bool = True  # so a file may be compressed, or hold no rows
    is_regular: bool = False  # so all records of a file need one schema
    needs_archive: bool = False
    is_place: bool = False  # so `load` gives the items
    has_bad_lines: bool = False


def _table_readers(dialect):
    typed = '{"id": "int", "text": "string", "score": "float?"}'
    return [
        f".read_csv(header=True, columns={typed}{dialect})",
        f".read_csv(header=True, columns={typed}{dialect})",
        f".read_csv(header=True{dialect})",
        f".read_csv(header=False{dialect})",
    ]


FORMATS = {
    "lines": Format(
        write_lines,
        [
            ".read_lines()",
            ".read_lines(skip=1, with_name=True)",
            '.read_lines().map(lambda s: {"id": len(s), "text": s, "ids": [*s.encode()]}$parallel)',
        ],
    ),
    "CSV": Format(partial(write_table, ".csv", ","), _table_readers(', delimiter=","')),
    "TSV": Format(
        partial(write_table, ".tsv", "\t"),
        _table_readers(f', delimiter="\\t", quoting={csv.QUOTE_MINIMAL}'),
    ),
    "JSON Lines": Format(
        write_jsonl,
        [".read_jsonl()"] * 5 + ['.read_jsonl(columns=["ids", "text", "id"])'],
        is_place=True,
    ),
    "JSON Lines with bad lines": Format(write_bad_jsonl, [".read_jsonl()"], has_bad_lines=True),
    "JSON": Format(
        write_json,
        [".read_json()"] + ['.read_json().flat_map(lambda file: file["rows"]$parallel)'] * 3,
    ),
    "Parquet": Format(
        write_parquet,
        [".read_parquet()"] * 5 + ['.read_parquet(columns=["ids", "text", "id"])'],
        is_text=False,
        is_regular=True,
        is_place=True,
    ),
    "samples": Format(
        write_samples,
        [
            ".group()",
            '.group().map(lambda g: {"id": int(g["cls"]), "text": "a", "sample": g}$parallel)',
            '.map(lambda m: {"id": len(m.read()), "text": m.name, "data": m.read()}$parallel)',
        ],
        is_text=False,
        needs_archive=True,
    ),
}

CODECS = {
    ".gz": partial(gzip.compress, compresslevel=1, mtime=0),
    ".bz2": partial(bz2.compress, compresslevel=1),
    ".xz": partial(lzma.compress, preset=0),
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
}


def pack_compressed(rng, stem, files):
    suffix = rng.choice(list(CODECS))
    return replace(files[0], name=files[0].name + suffix, data=CODECS[suffix](files[0].data))


def pack_tar(rng, stem, files):
    buffer = io.BytesIO()
    kind = rng.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=buffer, mode="w", format=kind) as tar:
        for file in files:
            info = tarfile.TarInfo(file.name)
            info.size = len(file.data)
            tar.addfile(info, io.BytesIO(file.data))
    return File(f"{stem}.tar", buffer.getvalue(), members=files)


def pack_tgz(rng, stem, files):
    return File(f"{stem}.tgz", CODECS[".gz"](pack_tar(rng, stem, files).data), members=files)


def pack_zip(rng, stem, files):
    buffer, method = io.BytesIO(), rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in files:
            archive.writestr(zipfile.ZipInfo(file.name), file.data, method)
    return File(f"{stem}.zip", buffer.getvalue(), members=files)


def pack_folder(rng, stem, files):
    return File(stem, None, members=sorted(files, key=lambda file: file.name))


PACKINGS = {
    "plain": lambda rng, stem, files: files[0],
    "compressed": pack_compressed,
    "tar": pack_tar,
    "tgz": pack_tgz,
    "zip": pack_zip,
    "folder": pack_folder,
}
PLACES = ["paths", "glob", "URLs", "pinned URLs"]


def can_combine(format, packing, place):
    if packing in ("plain", "compressed") and FORMATS[format].needs_archive:
        return False
    if packing == "compressed":
        return FORMATS[format].is_text
    return packing != "folder" or place == "paths"


@dataclass(frozen=True)
class Source:
    stem: str
    parts: dict  # the records of each file in it, by that file's stem
    file: File


class Corpus:
    """The sources that a pipe starts from. They all have one format and one packing."""

    def __init__(self, name, format, packing, place, columns, server):
        self.name, self.packing, self.place, self.columns = name, packing, place, columns
        self.format, self.server = FORMATS[format], server
        self.is_archive = packing not in ("plain", "compressed")
        self.sources, self.history = [], []
        self.manifest_salt = 0

    def draw_source(self, rng, large, stem=None):
        stem = stem or f"s{rng.randrange(10**4):04}"
        count = rng.randint(1, 3) if self.is_archive else 1
        parts = {f"{stem}-{n}": self.draw_records(rng, large) for n in rng.sample(range(3), count)}
        return self.source_of(stem, parts)

    def draw_records(self, rng, large):
        count = rng.choice([0 if self.format.is_text else 1, 1, 2, 3, 5, 8, 8, 13, 13, 21])
        if rng.random() < 0.04:
            count = rng.randint(large // 2, large)
        return draw_records(rng, count, self.columns, is_regular=self.format.is_regular)

    def source_of(self, stem, parts):
        rng = random.Random(stem)  # an edit keeps the file's name, line ends and codec
        pack = partial(PACKINGS[self.packing], random.Random(stem), stem)
        files = [file for part in parts.items() for file in self.format.write(rng, *part)]
        return Source(stem, parts, pack(files))

    def address(self, source):
        path = f"{self.name}/{source.file.name}"
        return f"{self.server.url}/{path}" if "URLs" in self.place else path

    def files(self):
        return {self.address(source): source.file for source in self.sources}

    def code(self):
        if self.place == "glob":
            return f'Source.glob("{self.name}/*")'
        if self.place == "pinned URLs":
            pins = [(self.address(s), hashlib.sha256(s.file.data)) for s in self.sources]
            return f"[{', '.join(f'Source({u!r}, digest={h.hexdigest()!r})' for u, h in pins)}]"
        return repr([self.address(source) for source in self.sources])

    def become(self, sources):
        """Have these sources from now on. Files that stay as they were are not touched."""
        before = self.files()
        self.history.append(self.sources)
        self.sources = sources
        after = self.files()
        for address in sorted(before.keys() | after.keys()):
            if before.get(address) is not after.get(address):
                self._put(address, before.get(address), after.get(address))
        self.write_manifest()

    def write_manifest(self):
        names = [member.name for source in self.sources for member in source.file.members]
        chosen = [n for n in names if zlib.crc32(n.encode(), self.manifest_salt) % 4]
        chosen = chosen or sorted(names)[:1]  # an empty manifest is refused
        Path(f"{self.name}.list").write_text("".join(f"{name}\n" for name in sorted(chosen)))

    def _put(self, address, old, new):
        if "URLs" in self.place:
            if new:
                self.server.add(address.removeprefix(self.server.url), new.data)
                as_a_new_process()  # one that has checked a URL keeps to its answer
        elif self.packing != "folder":
            _put_file(Path(address), new)
        elif new is None:
            shutil.rmtree(address)
        else:
            before = {member.name: member for member in (old.members if old else [])}
            after = {member.name: member for member in new.members}
            for name in before.keys() | after.keys():
                if before.get(name) != after.get(name):
                    _put_file(Path(address, name), after.get(name))


def _put_file(path, file):
    if file is None:
        path.unlink()
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
