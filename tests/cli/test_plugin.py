import subprocess
import sys

from tests.support.files import run_python


def test_the_fixture_gives_each_test_an_empty_offline_root(write, server, root):
    url = server.add("x.txt", b"x\n")
    write(
        "test_theirs.py",
        f"""
        import os, pytest, cachepipe

        @pytest.mark.parametrize("turn", [1, 2])
        def test_cold_and_offline(cachepipe_root, turn):
            dev = cachepipe.load("CoLA", "dev", sample=True)
            assert not dev.is_warm() and len(dev) and any(cachepipe_root.iterdir())
            with pytest.raises(cachepipe.CachepipeError, match="CACHEPIPE_OFFLINE"):
                list(cachepipe.Pipe(["{url}"]).download())

        def test_others_are_left_alone():
            assert "CACHEPIPE_OFFLINE" not in os.environ
        """,
    )
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp=temp"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
    assert not root.exists() and not server.requests


def test_the_plugin_and_load_bring_in_no_command_line_or_config_library():
    loaded = run_python("""
        import sys, cachepipe, cachepipe.testing
        cachepipe.load("CNNDM")
        print(*sys.modules)
    """)
    assert not {"click", "pydantic", "tomlkit", "requests", "tqdm"} & set(loaded.split())


def test_looking_after_the_cache_does_not_wait_for_arrow():
    loaded = run_python("""
        import sys, cachepipe.cli.ls, cachepipe.cli.verify
        print(*sys.modules)
    """)
    assert "cachepipe.cli.program" in loaded and not {"pyarrow", "numpy"} & set(loaded.split())
