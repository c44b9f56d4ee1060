"""pandas takes a quarter of a second to import in each worker, and `pa.array` imports it."""

import json

import pytest

from tests.support.files import run_python, tar_of


def test_grouping_an_archive_does_not_import_pandas(tmp_path):
    pytest.importorskip("pandas")
    (tmp_path / "a.tar").write_bytes(tar_of({"0.jpg": b"pixels", "0.cls": b"7"}, "w"))
    code = """
        import sys
        from cachepipe import Pipe
        print(len(Pipe(sys.argv[1:]).download().extract().group().cache("a")), *sys.modules)
    """
    rows, *loaded = run_python(code, tmp_path / "a.tar").split()
    assert rows == "1" and "pandas" not in loaded


@pytest.mark.parametrize("count", [3, 3000])
def test_loading_nested_json_lines_imports_no_large_library(tmp_path, count):
    same = {"text": "é", "score": 1.0, "ok": True}
    rows = ({"n": n % 2 or None, "same": [same], "odd": {f"k{n % 2}": 0.5}} for n in range(count))
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    code = "import sys, cachepipe; print(len(cachepipe.load(sys.argv[1])), *sys.modules)"
    rows, *loaded = run_python(code, tmp_path / "a.jsonl").split()
    assert rows == str(count) and not {"pandas", "pydantic", "pyarrow.compute"} & {*loaded}
