import os

import pytest

from tests.support.server import sha256

DIGEST = sha256(b"one\n")
ENTRY = '# Notes\n[[datasets]]\nname   = "x"  # kept\nformat = "lines"\n'

LAYOUTS = [
    (
        "\n[datasets.sources]\n  'x.txt'  = 'x.txt'  # why\n\n# end\n",
        "\n[datasets.sources]\n  'x.txt'  = { url = 'x.txt', digest = \"D\" }  # why\n\n# end\n",
    ),
    (
        '[datasets.sources]\n"x.txt" = {url = "x.txt"} # why',
        '[datasets.sources]\n"x.txt" = { url = "x.txt", digest = "D" } # why',
    ),
    (
        '[datasets.sources."x.txt"]\nurl = "x.txt"  # why\n\n[datasets.splits.all]\n',
        '[datasets.sources."x.txt"]\nurl = "x.txt"  # why\ndigest = "D"\n\n[datasets.splits.all]\n',
    ),
    (
        'sources = { "x.txt" = "x.txt" }\n',
        'sources = { "x.txt" = { url = "x.txt", digest = "D" } }\n',
    ),
    (
        'sources."x.txt" = "x.txt"\n',
        'sources."x.txt" = { url = "x.txt", digest = "D" }\n',
    ),
    (
        '[datasets.sources]\n"x.txt".url = "x.txt"\n"x.txt".key = "k"\n',
        None,
    ),
]


@pytest.mark.parametrize(("before", "after"), LAYOUTS)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_digest_is_added(cli, write, folder, before, after, start, newline):
    def saved(text):
        return (start + ENTRY + text).replace("\n", newline).encode()

    write("x.txt", "one\n")
    config = folder / "x.toml"
    config.write_bytes(saved(before))
    assert DIGEST in cli("pin", "-c", config).out
    if after:
        assert config.read_bytes() == saved(after.replace('"D"', f'"{DIGEST}"'))
    pinned = config.stat().st_ino
    assert "already" in cli("pin", "-c", config).out and config.stat().st_ino == pinned


def test_a_pinned_file_is_not_fetched_again_and_other_bytes_are_refused(cli, notes, server):
    cli("warm", "-c", notes)
    cli("pin", "-c", notes)
    assert cli("warm", "-c", notes, "--json").by_name("status") == {"notes/train": "hit"}
    assert len(server.requests) == 1
    server.add("notes.txt", b"tampered\n")
    assert "expected the digest" in cli("warm", "-c", notes, "--root", "other", status=1).err


def test_refresh_pins_what_the_server_has_now(cli, notes, server):
    cli("warm", "-c", notes)
    server.add("notes.txt", b"one\n")
    assert DIGEST in cli("pin", "-c", notes, "--refresh").out


def test_a_link_and_a_mode_survive_and_a_failure_spares_the_rest(cli, write, folder):
    write("x.txt", "one\n")
    real = write("real/x.toml", ENTRY + 'sources = { "gone.txt" = "gone.txt", "x.txt" = "x.txt" }')
    real.chmod(0o640)
    (folder / "link.toml").symlink_to(real)
    assert "gone.txt" in cli("pin", "-c", "link.toml", status=1).err
    assert real.read_text().count("digest") == 1 and real.stat().st_mode & 0o777 == 0o640
    assert (folder / "link.toml").is_symlink() and os.listdir(real.parent) == ["x.toml"]


def test_an_edit_during_the_downloads_is_not_overwritten(cli, notes, server):
    def edit_then_serve(handler):
        notes.write_text("# edited\n")
        handler.send_file(b"one\n")

    server.add("notes.txt", edit_then_serve)
    assert "edited meanwhile" in cli("pin", "-c", notes, status=1).err
    assert notes.read_text() == "# edited\n"


def test_a_wrong_copy_of_a_built_in_file_is_not_blessed(cli, write):
    write("x.txt", "one\n")
    text = '[[datasets]]\nname = "AG_NEWS"\nsources = { "train.csv" = "x.txt" }\n'
    config = write("x.toml", text)
    assert f'write digest = "{DIGEST}" yourself' in cli("pin", "-c", config, status=1).err
    assert config.read_text() == text


def test_a_true_copy_of_a_built_in_file_gets_the_catalogs_digest(cli, write, shared):
    [copy] = (shared / "real").rglob("cola_public_1.1.zip")
    config = write("x.toml", f'[[datasets]]\nname = "CoLA"\nsources."{copy.name}" = "{copy}"\n')
    before = cli("key", "-c", config).out
    cli("pin", "-c", config)
    assert "digest" in config.read_text()
    assert cli("key", "-c", config).out == before == cli("key", "CoLA").out
