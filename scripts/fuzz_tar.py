"""Fuzz the tar reader: any input is refused with a clear error, or read as `tarfile` reads it.

    pip install atheris
    python scripts/fuzz_tar.py CORPUS_FOLDER -max_total_time=120

The folder is seeded if it is empty. What this finds belongs in tests/formats/test_tar.py, which
also uses the comparison here.
"""

import io
import sys
import tarfile
from pathlib import Path

from cachepipe import CachepipeError
from cachepipe.formats.archives.tar import read_tar
from cachepipe.formats.members import Allowance, MemberBatch
from cachepipe.formats.streams import Cursor

MOST_READ = 2**16  # a sparse member can be far larger than its archive


def ours(data, chunk_size, most=MOST_READ):
    def chunks():
        return (data[at : at + chunk_size] for at in range(0, len(data), chunk_size))

    members, allowance = [], Allowance("x.tar", len(data))
    for piece in read_tar(Cursor(chunks()), allowance, lambda: io.BytesIO(data)):
        if isinstance(piece, MemberBatch):
            members += zip(piece.names, (bytes(c[:most]) for c in piece.contents), strict=True)
        elif content := piece.open():
            members.append((piece.name, content.read(most)))
    return members


def theirs(data):
    with tarfile.TarFile(fileobj=io.BytesIO(data), encoding="utf-8") as tar:
        files = [(m.name, tar.extractfile(m)) for m in tar if m.type not in (b"V", b"D")]
        found = [(name, file.read(MOST_READ)) for name, file in files if file]
    # tarfile gives an old-style folder as an empty file.
    return [(name, content) for name, content in found if content or not name.endswith("/")]


def differs_on_purpose(block):
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError as error:
        # The fast path reads no mode, owner or time, so junk there does not stop it.
        return str(error) == "invalid header"
    return block[257:265] == tarfile.GNU_MAGIC and block[345]  # tarfile takes a time for a folder


def check(data, chunk_size):
    try:
        members = ours(data, chunk_size)
    except CachepipeError:
        return
    if any(differs_on_purpose(data[at : at + 512]) for at in range(0, len(data), 512)):
        return
    try:
        expected = theirs(data)
    except (KeyError, RecursionError):  # tarfile follows fewer links
        return
    except tarfile.ReadError:  # and takes a global header with no member for damage
        expected = []
    assert members == expected


def with_checksums(data):
    """Mend each header's checksum, or nearly every change to a header would stop there."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    return b"".join(
        b"%b%06o\0 %b" % (b[:148], sum(b[:148]) + 256 + sum(b[156:]), b[156:])
        if b[257:262] == b"ustar"
        else b
        for b in blocks
    )


def seeds():
    sparse = {"GNU.sparse.map": "2,2,8,3", "GNU.sparse.realsize": "20"}
    specials = [
        {},
        {"mtime": 1.5},
        {"name": "d/" * 60 + "long"},
        {"type": tarfile.LNKTYPE, "linkname": "a", "size": 0},
        {"type": tarfile.SYMTYPE, "linkname": "a", "size": 0},
        {"type": tarfile.DIRTYPE, "size": 0},
        {"pax_headers": sparse},
        {"pax_headers": {"size": "5", "path": "p"}},
    ]
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        for special in specials:
            data = b""
            for fields in ({"name": "a"}, special):
                info = tarfile.TarInfo()
                for field, value in {"name": "b", "size": 5, **fields}.items():
                    setattr(info, field, value)
                data += info.tobuf(format) + (b"12345".ljust(512, b"\0") if info.size else b"")
            yield data


def fuzz_one(data):
    whole = with_checksums(data + bytes(-len(data) % 512 + 1024))
    check(whole, 2**22)
    check(whole, 700)


if __name__ == "__main__":
    import atheris

    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    if not any(corpus.iterdir()):
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
    for name, module in list(sys.modules.items()):
        if name == "tarfile" or name.startswith("cachepipe.formats."):
            owners = [module, *(v for v in vars(module).values() if isinstance(v, type))]
            for function in (value for owner in owners for value in vars(owner).values()):
                function = getattr(function, "__func__", function)
                if hasattr(function, "__code__") and function.__module__ == name:
                    atheris.instrument_func(function)
    atheris.Setup(sys.argv, fuzz_one)
    atheris.Fuzz()
