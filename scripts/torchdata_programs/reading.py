"""Files, archives and text, read the old way."""

import bz2
import csv
import gzip
import hashlib
import lzma
import os

from torchdata.datapipes.iter import (
    FileLister,
    FileOpener,
    FSSpecFileLister,
    GDriveReader,
    HttpReader,
    IterableWrapper,
    LineReader,
    OnlineReader,
    TarArchiveLoader,
)

MEMBERS = {"./a/one.txt": b"1\n", "a/empty": b"", "b/naïve.txt": b"2\n3\n", "x" * 120: b"long"}
TABLE = b'title\r\nid,text\r\n1,"a, ""b""\nc"\r\n\r\n2,caf\xc3\xa9\r\n'


def opened(path, mode="b", **options):
    return FileOpener([path], mode=mode, **options)


def contents(pipe):
    return [(name, stream.read()) for name, stream in pipe]


def program_http(site):
    urls = IterableWrapper([site.serve("a.txt", b"one\ntwo\n"), site.serve("b.txt", b"three")])
    return [
        len(HttpReader(urls)),
        contents(HttpReader(urls, timeout=5)),
        list(OnlineReader(urls).readlines()),
        list(urls.read_from_remote().readlines(decode=True, errors="ignore", return_path=False)),
    ]


def program_http_skips_errors(site):
    urls = IterableWrapper([f"{site.url}/absent.txt", site.serve("a.txt", b"one")])
    return contents(urls.read_from_http(skip_on_error=True))


def program_http_arguments(site):
    urls = IterableWrapper([site.serve("a.txt", b"one")])
    options = {"headers": {"X-Note": "n"}, "params": {"q": "a b"}, "auth": ("u", "p")}
    found = contents(HttpReader(urls, cookies={"c": "1"}, allow_redirects=True, **options))
    path, headers = site.requests[-1]
    return found, path, [headers[name] for name in ("X-Note", "Authorization", "Cookie")]


def program_web_page(site):
    return contents(HttpReader(IterableWrapper([site.serve("today", b"<html>news</html>")])))


def program_drive(site):
    url = site.serve("uc?export=download&id=1", b"stories", file_name="cnn stories.tgz")
    return contents(GDriveReader(IterableWrapper([url])))


def program_tar(site):
    path = site.write("x.tgz", site.tar(MEMBERS, links={"a/link": "one.txt"}))
    return [
        contents(opened(path).load_from_tar()),
        contents(list(opened(path).load_from_tar())[::-1]),
        len(TarArchiveLoader(opened(path), mode="r:gz", length=4)),
    ]


def program_tar_from_http(site):
    url = site.serve("x.tar.gz", site.tar(MEMBERS))
    return contents(HttpReader(IterableWrapper([url])).load_from_tar())


def program_nested_archives(site):
    inner = {"in.tgz": site.tar({"deep.zip": site.zip({"d/": b"", "d/f.txt": b"found"})})}
    path = site.write("out.zip", site.zip(inner))
    return contents(opened(path).load_from_zip().load_from_tar().load_from_zip())


def program_compressed(site):
    text = b"one\ntwo\n"
    xz = site.write("t.txt.xz", lzma.compress(text))
    bz = site.write("t.txt.bz2", bz2.compress(text))
    gz = site.write("t.txt.gz", gzip.compress(text))
    tar = site.write("t.tar.gz", site.tar(MEMBERS))
    zipped = site.write("t.zip", site.zip(MEMBERS))
    return [
        contents(opened(xz).load_from_xz()),
        contents(opened(bz).load_from_bz2()),
        list(FileOpener([xz, bz, gz], mode="b").decompress().readlines()),
        contents(opened(site.write("plain", gzip.compress(text))).extract(file_type="gzip")),
        contents(opened(tar).decompress().load_from_tar()),
        [archive.getnames() for _, archive in opened(tar).decompress()],
        [archive.namelist() for _, archive in opened(zipped).decompress()],
    ]


def program_check_hash(site):
    path = site.write("a.txt", b"one\ntwo")
    md5 = {path: hashlib.md5(b"one\ntwo").hexdigest()}
    return [
        contents(opened(path).check_hash(md5, "md5")),
        contents(opened(path).check_hash(md5, "md5", rewind=False)),
        list(IterableWrapper([(path, b"one\ntwo")]).check_hash(md5, hash_type="md5")),
        site.raises(RuntimeError, opened(path).check_hash(md5)),
        site.raises(RuntimeError, opened(path).check_hash({})),
    ]


def program_lines(site):
    path = site.write("a.txt", b"head\n one \r\n\ncaf\xc3\xa9\x0c\nbad \xff\nlast")
    return [
        list(LineReader(opened(path))),
        list(opened(path).readlines(skip_lines=1, strip_newline=False, return_path=False)),
        list(opened(path).readlines(decode=True, errors="ignore", return_path=False)),
        list(opened(path).readlines(decode=True, errors="replace", return_path=False)),
        list(opened(path, "t", encoding="latin-1").readlines(return_path=False)),
        list(opened(path).readlines(skip_lines=99)),
    ]


def program_paragraphs(site):
    paths = [site.write("a", b"\n1\n2\n\n\n3"), site.write("b", b"4\n")]
    lines = FileOpener(paths).readlines()
    return list(lines.lines_to_paragraphs()), list(lines.lines_to_paragraphs(joiner=tuple))


def program_csv(site):
    path, tsv = site.write("t.csv", TABLE), site.write("t.tsv", b'"a\tb\n')
    return [
        list(opened(path).parse_csv()),
        list(opened(path, "t", encoding="utf-8").parse_csv(skip_lines=2, as_tuple=True)),
        list(opened(path).parse_csv_as_dict(skip_lines=1, return_path=True)),
        list(opened(path).parse_csv_as_dict(fieldnames=["k"], restkey="rest")),
        list(opened(tsv).parse_csv(delimiter="\t", quoting=csv.QUOTE_NONE)),
    ]


def program_json(site):
    path = site.write("a.json", b'{"a": [1, 2.5, null]}')
    return [
        list(opened(path).parse_json_files()),
        list(opened(path, "t").parse_json_files(parse_float=str)),
        site.raises(ValueError, opened(site.write("b.json", b"{")).parse_json_files()),
    ]


def program_save(site):
    def place(name):
        return os.path.join(site.folder, "out", "deep", name)

    saved = list(IterableWrapper([("a", b"1")]).save_to_disk(mode="b", filepath_fn=place))
    saved += IterableWrapper([(place("b"), "2")]).save_to_disk()
    return saved, sorted(contents(FileLister(site.folder, recursive=True).open_files()))


def program_fsspec(site):
    items = IterableWrapper([("a.txt", b"1"), ("b.csv", b"2")])
    found = []
    for folder in site.folder, f"file://{site.folder}", "memory://programs":
        found += items.save_by_fsspec(mode="wb", filepath_fn=f"{folder}/{{}}".format)
        found += sorted(FSSpecFileLister(folder))
        listed = IterableWrapper([folder]).list_files_by_fsspec(masks="*.txt")
        found += contents(listed.open_files_by_fsspec(mode="rb"))
        found += contents(FSSpecFileLister(f"{folder}/b.csv").open_files_by_fsspec())
    return found
