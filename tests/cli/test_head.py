"""What `head` does with bytes."""

import os

from cachepipe import Pipe

JPEG = b"\xff\xd8\xff\xe0" + bytes(5796)


def test_bytes_are_summarized_at_any_depth(cli):
    row = {"image": {"bytes": JPEG, "path": "a.jpg"}, "parts": [bytes(2000), b"ok"]}
    len(Pipe([row]).cache("pets"))
    assert cli("head", "pets").out.splitlines()[1:] == [
        "[0] image  {'bytes': <JPEG, 5.8 kB>, 'path': 'a.jpg'}",
        "    parts  [<bytes, 2.0 kB>, b'ok']",
    ]


def test_saved_files_stay_in_the_folder_and_replace_nothing(cli, tmp_path):
    folder, outside = tmp_path / "saved", tmp_path / "outside"
    row = {"image": {"bytes": JPEG, "path": "../outside"}, "../../up": b"1", "/": b"2", "//": b"3"}
    len(Pipe([row | {"é" * 300: b"4"}]).cache("pets"))
    folder.mkdir()
    (folder / "pets-0-image.jpg").symlink_to(outside)
    (folder / "pets-0-up.bin").write_bytes(b"mine")

    (shown,) = cli("head", "pets", "--save", folder, "--json").json["datasets"]
    assert {os.path.dirname(path) for path in shown["saved"]} == {str(folder)}
    saved = {os.path.basename(path): (folder / path).read_bytes() for path in shown["saved"]}
    assert list(saved.values()) == [JPEG, b"1", b"2", b"3", b"4"]
    assert list(saved)[:2] == ["pets-0-image.2.jpg", "pets-0-up.2.bin"]
    assert (folder / "pets-0-up.bin").read_bytes() == b"mine" and not outside.exists()


def test_a_cold_folder_of_images_is_saved_with_no_build(cli, tmp_path, root):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.jpg").write_bytes(JPEG)
    assert "not built" in cli("head", tmp_path / "photos", "--save", tmp_path / "new/out").out
    assert [path.read_bytes() for path in (tmp_path / "new/out").iterdir()] == [JPEG]
    assert not list(root.glob("*/datasets/*"))
