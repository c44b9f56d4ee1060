"""`Source.glob` lists a local folder as the shell does, each time."""

import errno
import glob
import os
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Pipe, Source
from tests.support.files import snapshot


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))


def listed(pattern):
    return [os.path.relpath(source.url) for source in Source.glob(pattern)]


def lines(pattern="d/*.txt"):
    return Pipe(Source.glob(pattern)).download().read_lines().cache("lines")


@pytest.mark.parametrize(
    "pattern",
    [
        *("d/*", "d/**", "d/**/*.txt", "d/*/*.txt", "d/*/1.txt", "**/1.txt", "d/**/**/1.txt"),
        *("d/.*", "d/.old/*", "d/.*/*.txt", "d/[!a]*", "d/?.txt", "d/a.txt", "d/a**txt"),
        *("d/x[[]1]/*", "d/a/../*.txt"),
    ],
)
def test_the_files_are_those_of_pythons_glob(pattern):
    write("d/a.txt", "d/B.txt", "d/.a.txt", "d/.old/1.txt", "d/a/1.txt", "d/a/b/1.txt")
    write("d/x[1]/1.txt", "d/folder.txt/2.txt", "disk/1.txt", "disk/deep/1.txt")
    os.symlink("../disk", "d/linked")
    os.symlink("a.txt", "d/c.txt")
    expected = sorted(set(filter(os.path.isfile, glob.glob(pattern, recursive=True))))
    assert expected and listed(pattern) == list(map(os.path.normpath, expected))


def test_whole_paths_are_sorted_as_text():
    write(*(paths := ["d/B", "d/a-b/1", "d/a.txt", "d/a/1", "d/a0"]))
    assert listed("d/**") == paths


def test_loops_of_links_give_no_file_twice():
    write("d/1.txt", "d/a/2.txt", "disk/3.txt", "beside.txt")
    links = {"d/a/up": "..", "d/out": "..", "d/self": "self", "d/b": "../disk", "disk/d": "../d"}
    for link, target in links.items():
        os.symlink(target, link)
    assert listed("d/**/*.txt") == ["d/1.txt", "d/a/2.txt", "d/b/3.txt"]


def test_a_broken_link_that_matches_fails_by_name():
    write("d/1.txt")
    os.symlink("gone", "d/2.txt")
    with pytest.raises(CachepipeError, match=r"2\.txt: No such file"):
        len(lines())


@pytest.mark.parametrize("start", ["", "~/", "{}/"])
def test_brackets_in_the_working_or_home_folder_are_literal(folder, monkeypatch, start):
    write("run[1]/d/a.txt", "run1/d/a.txt")
    if start == "~/":
        monkeypatch.setenv("HOME", str(folder / "run[1]"))
    else:
        monkeypatch.chdir("run[1]")
    assert list(lines(start.format(Path.cwd()) + "d/*.txt")) == ["run[1]/d/a.txt"]


def test_new_and_removed_files_are_seen_and_a_hit_writes_nothing(root):
    write("d/1.txt")
    assert list(lines()) == ["d/1.txt"]
    write("d/2.txt")
    assert not lines().is_warm()
    assert list(lines()) == ["d/1.txt", "d/2.txt"]
    os.remove("d/2.txt")
    before = snapshot(root)
    assert lines().is_warm() and list(lines()) == listed("d/*.txt") == ["d/1.txt"]
    assert snapshot(root) == before


def test_a_cache_inside_the_folder_is_not_listed():
    def names():
        files = Pipe(Source.glob("**/*.json"), root="cache").download()
        return list(files.map(lambda file: file.name).cache("names"))

    write("a.json")
    assert names() == names() == ["a.json"]
    assert listed("cache/v1/datasets/*/record.json")


def test_each_pass_over_one_listing_lists_again():
    write("d/1.txt")
    files = Source.glob("d/*.txt")
    assert len(files) == 1
    write("d/2.txt")
    assert len(list(files)) == len(files) == 2
    write("d/3.txt")
    assert len(files[1:]) == 2 and files[2].name == "3.txt"


@pytest.mark.parametrize("pattern", ["d/*/*.txt", "d/**/*.txt"])
@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
def test_a_folder_that_cannot_be_listed_is_an_error(monkeypatch, pattern, code):
    write("d/a/1.txt", "d/b/2.txt")
    scandir = os.scandir

    def failing(path):  # permissions would not stop root
        if str(path).endswith("/d/b"):
            raise OSError(code, os.strerror(code))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    with pytest.raises(CachepipeError, match=f"Cannot list .*/d/b .*{os.strerror(code)}"):
        len(lines(pattern))


def test_an_absent_folder_is_cold_and_then_an_error():
    assert not lines().is_warm()
    with pytest.raises(CachepipeError, match=r"there is no folder .*/d\."):
        len(lines())


def test_a_pattern_in_place_of_a_path_points_to_glob(tmp_path):
    with pytest.raises(CachepipeError, match=r"Source\.glob"):
        list(Pipe([tmp_path / "*.txt"]).download())
