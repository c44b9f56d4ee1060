import hashlib
import json
from pathlib import Path

import pytest

import cachepipe
from tests.support.files import snapshot

CONFIGS = Path(__file__).parents[2] / "configs"


def test_a_second_warm_makes_no_request_and_no_write(cli, notes, server, root):
    first = cli("warm", "-c", notes)
    assert first.out.split()[:6] == ["dataset", "rows", "size", "time", "status", "notes/train"]
    assert first.out.split()[-1] == "built"
    before = snapshot(root)
    assert cli("warm", "-c", notes, "--json").by_name("status") == {"notes/train": "hit"}
    assert (len(server.requests), snapshot(root)) == (1, before)


def test_check_tells_warm_from_cold_and_touches_nothing(cli, notes, server, root):
    cold = cli("warm", "--check", "-c", notes, "--json", status=1)
    assert (cold.json["ok"], cold.by_name("status")) == (False, {"notes/train": "cold"})
    assert not server.requests and not root.exists()
    cli("warm", "-c", notes)
    assert cli("warm", "--check", "-c", notes, "--json").by_name("rows") == {"notes/train": 2}
    cli("warm", "--check", "--refresh", "-c", notes, status=2)


def test_refresh_follows_an_unpinned_url(cli, notes, server):
    cli("warm", "-c", notes)
    server.add("notes.txt", b"one\ntwo\nthree\n")
    assert cli("warm", "-c", notes, "--json").by_name("rows") == {"notes/train": 2}
    assert cli("warm", "-c", notes, "--json", "--refresh").by_name("rows") == {"notes/train": 3}


def test_one_failure_leaves_the_others_built_and_hides_its_token(cli, notes, server, write):
    broken = write(
        "broken.toml",
        f"""
        [[datasets]]
        name = "gone"
        format = "lines"
        sources = {{ "gone.txt" = "{server.url}/gone.txt?token=hunter2" }}
        """,
    )
    result = cli("warm", "-c", broken, "-c", notes, "--json", status=1)
    assert result.by_name("status") == {"gone/train": "failed", "notes/train": "built"}
    assert "404" in result.json["datasets"][0]["error"] and "404" in result.err
    assert "hunter2" not in result.out + result.err and "Traceback" not in result.err


def test_splits_that_share_a_failure_report_it_once(cli, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert cli("warm", "IMDB", status=1).err.count("Could not get aclImdb_v1.tar.gz") == 1


def test_root_is_where_it_is_cached(cli, root, folder):
    cli("warm", "CoLA:dev", "--sample", "--root", "elsewhere")
    assert not root.exists()
    assert cachepipe.load("CoLA", "dev", sample=True, root=folder / "elsewhere").is_warm()
    cli("warm", "CoLA:dev", "--sample", "--root", "", status=2)


def test_a_dead_worker_is_a_failure_without_a_traceback(cli, write):
    write(
        "fatal.py",
        """
        import os, time
        from cachepipe import Pipe

        def data():
            def die_in_worker(n, parent=os.getpid()):
                time.sleep(0.05)
                return n if os.getpid() == parent else os._exit(1)

            return Pipe(range(400)).map(die_in_worker, parallel=True).cache("fatal")
        """,
    )
    result = cli("warm", "fatal:data", "-j", 2, status=1)
    assert "worker process died" in result.err and "Traceback" not in result.err


def test_real_stories_through_their_config(cli, shared):
    mini = shared / "real" / "CNNDM-mini"
    built = cli("warm", "-c", mini / "warm.toml", "--json").by_name("rows")
    assert built == {"CNNDM/train": 477, "CNNDM/val": 8, "CNNDM/test": 15}
    rows = cli("head", "cnndm:val", "-c", mini / "warm.toml", "-n", 99, "--json").by_name("head")
    lines = b"".join(json.dumps(row).encode() + b"\n" for row in rows["CNNDM/val"])
    assert hashlib.sha256(lines).hexdigest() in (mini / "expected.json").read_text()


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.name)
def test_example_configs_pass_their_smoke_test(cli, config):
    assert {c["status"] for c in cli("smoke", "-c", config, "--json").json["checks"]} == {"ok"}


def test_refresh_reaches_a_parent_that_the_program_opens(cli, server, write):
    url = server.add("n.txt", b"1\n2\n3\n4\n")
    write(
        "halves.py",
        f"""
        from cachepipe import Pipe

        def data():
            whole = Pipe([{url!r}]).download().read_lines().cache("whole")
            return {{"half": whole[: len(whole) // 2].cache("half"), "whole": whole}}
        """,
    )
    assert cli("warm", "halves:data", "--json").by_name("rows") == {"half": 2, "whole": 4}
    server.add("n.txt", b"1\n2\n3\n4\n5\n6\n")
    refreshed = cli("warm", "halves:data", "--json", "--refresh")
    assert refreshed.by_name("rows") == {"half": 3, "whole": 6}
    assert server.count("n.txt") == 2


def test_jobs_reaches_a_parent_that_the_program_opens(cli, write):
    write(
        "pids.py",
        """
        import os, time
        from cachepipe import Pipe

        def pid(_):
            time.sleep(0.05)
            return os.getpid()

        def data():
            pids = Pipe(range(24)).map(pid, parallel=True).cache("pids")
            return Pipe(sorted(set(pids))).cache("distinct")
        """,
    )
    assert cli("warm", "pids:data", "--json", "--jobs", "1").by_name("rows") == {"distinct": 1}
