"""Downloads and extractions, cached the old way. Each pipe is read cold and then warm."""

import hashlib
import os
from functools import partial

from torchdata.datapipes.iter import (
    FileOpener,
    GDriveReader,
    HttpReader,
    IterableWrapper,
    OnlineReader,
)


def below(folder, name):
    return os.path.join(folder, os.path.basename(name))


def downloaded(site, url, data, name, reader=HttpReader):
    path = os.path.join(site.folder, name)
    pipe = IterableWrapper([url]).on_disk_cache(
        filepath_fn=lambda _: path, hash_dict={path: hashlib.md5(data).hexdigest()}, hash_type="md5"
    )
    return reader(pipe).end_caching(mode="wb", same_filepath_fn=True)


def program_downloads(site):
    urls = [site.serve(f"{n}.txt", b"row %d" % n) for n in range(3)]
    pipe = IterableWrapper(urls).on_disk_cache(filepath_fn=partial(below, site.folder))
    pipe = HttpReader(pipe).end_caching(same_filepath_fn=True)
    return list(pipe), list(pipe.open_files().readlines()), len(site.requests)


def program_file_already_there(site):
    site.write("right.txt", b"right")
    site.write("wrong.txt", b"stale")
    pipes = [
        downloaded(site, site.serve(name, b"right"), b"right", name).open_files().readlines()
        for name in ("right.txt", "wrong.txt")
    ]
    return [list(pipe) for pipe in pipes], [path for path, _ in site.requests]


def program_wrong_download(site):
    pipe = downloaded(site, site.serve("a.txt", b"wrong"), b"right", "a.txt")
    return site.raises(RuntimeError, pipe), os.path.exists(below(site.folder, "a.txt"))


def program_extra_check(site):
    def read(check):
        pipe = IterableWrapper([url]).on_disk_cache(
            partial(below, site.folder), extra_check_fn=check
        )
        return list(HttpReader(pipe).end_caching(same_filepath_fn=True)), len(site.requests)

    url = site.serve("a.txt", b"a")
    return read(os.path.isfile), read(os.path.isfile), read(os.path.isdir)


def program_text_mode(site):
    pipe = IterableWrapper([site.write("a.txt", b"one\ntwo\n")])
    pipe = pipe.on_disk_cache(filepath_fn="{}.upper".format).open_files().readlines()
    pipe = pipe.lines_to_paragraphs().map(str.upper, input_col=1)
    pipe = pipe.end_caching(mode="w", same_filepath_fn=True, skip_read=True).open_files()
    return list(pipe.readlines()), list(pipe.readlines())


def program_two_languages(site):
    def side(archives, name):
        pipe = archives.on_disk_cache(filepath_fn=lambda _: below(site.folder, name))
        pipe = FileOpener(pipe, mode="b").load_from_tar().filter(lambda item: name in item[0])
        pipe = pipe.end_caching(mode="wb", same_filepath_fn=True)
        return FileOpener(pipe, encoding="utf-8").readlines(return_path=False)

    data = site.tar({"train.de": "eins\nfünf\n".encode(), "train.en": b"one\nfive\n"})
    first, second = downloaded(site, site.serve("t.tgz", data), data, "t.tgz").fork(2)
    pairs = side(first, "train.de").zip(side(second, "train.en"))
    return list(pairs), list(pairs), len(site.requests)


def story_name(url):
    return f"{hashlib.sha1(url).hexdigest()}.story"


def article_and_abstract(item):
    article, *highlights = item[1].read().decode().split("@highlight")
    return " ".join(article.split()), " ".join(" ".join(highlights).split())


def program_cnn_dailymail(site):
    def stories(paper, split):
        names = set(OnlineReader(lists[split]).readlines(return_path=False).map(story_name))
        data = site.sample("CNNDM", f"{paper}_stories.tgz")
        url = site.serve(f"uc?id={paper}", data, file_name=f"{paper}_stories.tgz")
        pipe = downloaded(site, url, data, f"{paper}_stories.tgz", GDriveReader)
        pipe = pipe.on_disk_cache(filepath_fn=lambda _: below(site.folder, f"{paper}_{split}"))
        pipe = FileOpener(pipe, mode="b").load_from_tar()
        pipe = pipe.filter(lambda item: os.path.basename(item[0]) in names)
        return pipe.end_caching(filepath_fn=partial(below, f"{site.folder}/{paper}/stories"))

    lists = {
        split: IterableWrapper([site.serve(split, site.sample("CNNDM", f"all_{split}.txt"))])
        for split in ("val", "test")
    }
    found = []
    for split in "test", "val", "test":
        paths = stories("cnn", split).concat(stories("dailymail", split))
        rows = list(FileOpener(paths, mode="b").map(article_and_abstract))
        found.append((site.summary(rows), site.summary(list(paths))))
    return found
