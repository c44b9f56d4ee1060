from xml.etree import ElementTree

import pytest

from tests.support.server import sha256


def statuses(result, by="dataset"):
    return {check[by]: check["status"] for check in result.json["checks"]}


def test_every_built_in_passes_and_leaves_nothing(cli, root, folder):
    result = cli("smoke", "--all", "--json", "--junit", "out/smoke.xml", "--root", "scratch")
    assert list(statuses(result).values()) == ["ok"] * 31
    suite = ElementTree.parse(folder / "out/smoke.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite)) == ("31", "0", 31)
    assert not root.exists() and not any((folder / "scratch").iterdir())


def test_each_way_of_failing_is_caught_and_the_xml_stays_valid(cli, write, folder, server):
    url = server.add("real.txt", b"real\n")
    write(
        "cases.py",
        rf"""
        import os
        from cachepipe import CachepipeError, Pipe

        def raises(sample=False):
            def parse(row):
                raise CachepipeError("<bad> & \x00\x1b[31m ]]> \udcff\nsecond line")
            return Pipe([1]).map(parse).cache("raises")

        def unstable(sample=False):
            salt = os.urandom(8)
            return Pipe([1]).map(lambda n: (n, salt)).cache("unstable")

        def empty(sample=False):
            return Pipe([]).cache("empty")

        def online(sample=False):
            return Pipe(["{url}"]).download().read_lines().cache("online")

        def rooted(sample=False):
            return Pipe([1], root="fixed").cache("rooted")
        """,
    )
    said = {
        "cases:raises": "<bad> & \\x00\\x1b[31m ]]> \\udcff\nsecond line",
        "cases:unstable": "its key changes",
        "cases:empty": "no rows",
        "cases:online": "CACHEPIPE_OFFLINE",
        "cases:rooted": "cannot be tested cold",
    }
    result = cli("smoke", *said, "WNLI", "--junit", "smoke.xml", status=1)
    assert result.out.splitlines()[-1] == "5 failed, 1 ok" and "\x1b" not in result.out
    for case in ElementTree.parse(folder / "smoke.xml").findall(".//testcase[failure]"):
        assert said.pop(case.get("classname")) in case.find("failure").text
    assert not said and not server.requests


def test_a_remote_dataset_is_skipped_until_it_has_a_sample(cli, notes, write, server):
    assert statuses(cli("smoke", "-c", notes, "--json", status=1)) == {"notes": "skipped"}
    assert "1 skipped" in cli("smoke", "-c", notes, "notes", "WNLI").out
    write("few.txt", "a\n")
    url = f'"{server.url}/notes.txt"'
    notes.write_text(notes.read_text().replace(url, f'{{ url = {url}, sample = "few.txt" }}'))
    assert "1 row in 1 split" in cli("smoke", "-c", notes).out
    head = cli("head", "-c", notes, "--sample", "--json").by_name("head")
    assert head == {"notes-sample/train": ["a"]} and not server.requests


def test_only_a_real_need_of_the_network_is_a_skip(cli, write, server):
    write(
        "cases.py",
        f"""
        from cachepipe import Pipe, Source

        def lists_late():
            return Pipe(Source.glob("{server.url}/*")).download().read_lines().cache("late")

        def lists_at_once():
            return Pipe(Source.glob("{server.url}/*")[:2]).download().read_lines().cache("soon")

        def only_says_so():
            return Pipe(Source.glob("CACHEPIPE_OFFLINE/*")).download().read_lines().cache("says")
        """,
    )
    expected = {
        "cases:lists_late": "skipped",
        "cases:lists_at_once": "skipped",
        "cases:only_says_so": "failed",
    }
    assert statuses(cli("smoke", *expected, "--json", status=1)) == expected
    assert not server.requests


def test_sources_reports_each_url_and_mirror(cli, write, server, root, monkeypatch):
    server.add("good", b"x" * 5_000_000)
    server.add("page", b"<!DOCTYPE html><html>Sign in</html>")
    quota = b"<html><title>Google Drive - Quota exceeded</title></html>"
    server.add("quota", lambda handler: handler.reply(200, quota, {"Content-Type": "text/html"}))
    server.add("empty", b"")
    server.add("busy", lambda handler: handler.reply(503))
    stumbles = iter([503, 200])
    server.add("stumbles", lambda handler: handler.reply(next(stumbles), b"rows"))
    paths = "gone?token=hunter2", "page", "quota", "empty", "busy", "stumbles"
    mirrors = [f"{server.url}/{path}" for path in paths]
    config = write(
        "x.toml",
        f"""
        [[datasets]]
        name = "x"
        format = "lines"
        [datasets.sources]
        "x.txt" = {{ url = "{server.url}/good", digest = "{sha256(b"")}", mirrors = {mirrors} }}
        "local.txt" = "absent.txt"
        """,
    )
    result = cli("smoke", "--sources", "-c", config, "--json", status=1)
    found = {url.rpartition("/")[2]: status for url, status in statuses(result, "name").items()}
    assert found == {
        "good": "ok",
        "gone?token=...": "dead",
        "page": "page",
        "quota": "page",
        "empty": "dead",
        "busy": "dead",
        "stumbles": "ok",
        "absent.txt": "dead",
    }
    assert result.json["checks"][0]["detail"] == "5.0 MB" and not root.exists()

    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    server.requests.clear()
    assert "CACHEPIPE_OFFLINE" in cli("smoke", "--sources", "-c", config, status=1).err
    assert not server.requests


def test_sources_notices_a_copy_of_another_size_than_the_catalogs(cli, write, server):
    url = server.add("cola.zip", b"PK short")
    config = write(
        "x.toml", f'[[datasets]]\nname="CoLA"\nsources={{"cola_public_1.1.zip"="{url}"}}'
    )
    assert statuses(cli("smoke", "--sources", "-c", config, "--json", status=1)) == {
        "CoLA": "changed"
    }


@pytest.mark.parametrize("options", [(), ("--sources",)])
def test_what_a_module_reads_on_import_stays_out_of_the_real_cache(cli, write, root, options):
    write("parts/a.txt", "a\nb\n")
    write(
        "eager.py",
        """
        from cachepipe import Pipe, Source

        lines = Pipe(Source.glob("parts/*.txt")).download().read_lines().cache("lines")
        COUNT = len(lines)

        def doubled():
            return lines.map(lambda line: line * COUNT).cache("doubled")
        """,
    )
    result = cli("smoke", "eager:lines", "eager:doubled", *options, "--json")
    assert statuses(result) == {"eager:lines": "ok", "eager:doubled": "ok"}
    assert not root.exists()


def test_a_module_that_needs_the_network_on_import_fails_alone(cli, write, server):
    url = server.add("a.txt", b"a")
    write(
        "far.py", f"import cachepipe\nlen(cachepipe.Pipe([{url!r}]).download().map(str).cache('a'))"
    )
    result = cli("smoke", "far:rows", "WNLI", "--json", status=1)
    assert statuses(result) == {"far:rows": "failed", "WNLI": "ok"}
    assert not server.requests
