"""Libraries whose version does not say which code is installed."""

import importlib
import shutil
import sys

import pytest
import xxhash

from cachepipe.keys import Function, key_of, libraries


@pytest.fixture
def key_with(tmp_path, monkeypatch):
    """Install files, and return the key of a function that imports `soup`."""
    site = tmp_path / "site-packages"

    def forget():
        sys.modules.pop("soup", None)
        for value in vars(libraries).values():
            getattr(value, "cache_clear", lambda: None)()

    def uses_soup():
        import soup

        return soup

    def take(files, fn=uses_soup):
        for name, text in {"soup/__init__.py": "", **files}.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        monkeypatch.syspath_prepend(site)
        forget()
        return Function(fn).fixed()

    yield take
    forget()


def distribution(name, version, **files):
    files["METADATA"] = f"Name: {name}\nVersion: {version}\n"
    return {
        f"{name}.dist-info/{file.replace('_json', '.json')}": text for file, text in files.items()
    }


def record(digest):
    return f"soup/__init__.py,sha256={digest},0\n"


def test_the_distribution_behind_a_stub_counts(key_with):
    stub = distribution("soup", "0.0.2", RECORD="soup.dist-info/METADATA,,\n")
    old, new = (
        key_with(stub | distribution("real", v, RECORD=record("a"))) for v in ("4.1", "4.2")
    )
    assert key_of(old) != key_of(new)
    assert "4.2" in new.parts["the library soup"]


def test_a_released_library_is_identified_by_its_version_alone(key_with):
    assert key_with(distribution("soup", "1", RECORD=record("a"))).parts["the library soup"] == "1"
    assert libraries.library_build("soup") == ""


def test_a_library_that_is_imported_by_name_counts_and_is_not_imported(key_with):
    def fn():
        return importlib.import_module("soup")

    old, new = (key_with(distribution("soup", v, RECORD=record("a")), fn) for v in "12")
    assert key_of(old) != key_of(new)
    assert "soup" not in sys.modules


@pytest.mark.parametrize(("installer", "follows"), [("pip", True), ("conda", False)])
def test_a_reinstall_from_a_folder_counts(key_with, installer, follows):
    origin = {"direct_url_json": '{"dir_info": {}, "url": "file:///src"}', "INSTALLER": installer}
    old, new = (key_with(distribution("soup", "1", RECORD=record(d), **origin)) for d in "ab")
    assert (key_of(old) != key_of(new)) == follows


def test_the_users_compiled_module_counts_by_its_bytes(tmp_path, monkeypatch):
    compiled = sys.modules[xxhash.__name__ + "._xxhash"].__file__
    module = type(sys)("own_extension")
    module.__file__ = shutil.copy(compiled, tmp_path)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    before = key_of(Function(lambda: module))
    with open(module.__file__, "ab") as file:
        file.write(b"\0")
    libraries.extension_digest.cache_clear()
    assert key_of(Function(lambda: module)) != before
