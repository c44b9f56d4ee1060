import os
import signal
import subprocess
import sys
import time

import pytest

from cachepipe import Pipe
from cachepipe.cli import main

CACHEPIPE = [sys.executable, "-m", "cachepipe"]

ODD = r"""
    import datetime
    import numpy as np
    from cachepipe import Pipe

    def rows():
        row = {
            "text\x1b[2J": "é\x1b]0;title\x07\x9b\u202e" + "x" * 1000,
            "bytes": b"\xff\x00",
            "array": np.array([[1.0, np.nan], [-np.inf, 4.0]]),
            "day": datetime.date(2024, 2, 29),
            "none": None,
        }
        return Pipe([row]).cache("odd")
"""


def test_every_command_takes_root_and_json():
    for name in main.list_commands(None):
        flags = {flag for param in main.get_command(None, name).params for flag in param.opts}
        assert {"--root", "--json"} <= flags
        assert ({"-c", "--sample", "--arg"} <= flags) == ("names" in flags)


def test_help_and_version_go_to_stdout(cli):
    assert "prune" in cli("--help").out and "--refresh" in cli("warm", "-h").out
    assert cli("--version").out.startswith("cachepipe 0.")


def test_head_shows_the_first_split_by_column(cli):
    lines = cli("head", "AG_NEWS", "--sample", "-n", 2).out.splitlines()
    assert lines[0] == "AG_NEWS-sample/train: 24 rows"
    assert [line[:9] for line in lines[1:]] == ["[0] label", "    text ", "[1] label", "    text "]


def test_head_is_safe_for_a_terminal_and_whole_in_json(cli, write):
    write("odd.py", ODD)
    lines = cli("head", "odd:rows").out.splitlines()
    assert len(lines) == 6 and all(line.isprintable() and len(line) < 500 for line in lines)
    [row] = cli("head", "odd:rows", "--json").by_name("head")["odd"]
    assert len(row.pop("text\x1b[2J")) == 1013
    assert row == {
        "bytes": {"base64": "/wA="},
        "array": [[1.0, "NaN"], ["-Infinity", 4.0]],
        "day": "2024-02-29",
        "none": None,
    }


def test_an_ascii_terminal_gets_escapes(write):
    write("odd.py", ODD)
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert rb"\xe9" in subprocess.check_output([*CACHEPIPE, "head", "odd:rows"], env=env)


def test_what_users_code_prints_stays_out_of_the_results(write):
    write(
        "noisy.py",
        """
        import os, warnings
        from cachepipe import Pipe

        def data():
            print("from Python")
            os.system("echo from a child")
            warnings.warn("take care")
            return Pipe([1]).cache("noisy")
        """,
    )
    done = subprocess.run([*CACHEPIPE, "key", "noisy:data"], capture_output=True, text=True)
    assert done.stdout.startswith("cachepipe-v1-") and done.stdout.count("\n") == 1
    said = ["cachepipe: warning: take care", "from Python", "from a child"]
    assert sorted(done.stderr.splitlines()) == said


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    for args in (["ls"], ["--help"]):
        done = subprocess.run([*CACHEPIPE, *args], stdout=writer, stderr=subprocess.PIPE)
        assert done.returncode != 0 and done.stderr == b""
    os.close(writer)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_for_the_results_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*CACHEPIPE, "ls"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "No space" in done.stderr


def test_ctrl_c_with_workers_is_quiet_and_publishes_nothing(cli, write, folder):
    write(
        "slow.py",
        """
        import os, pathlib, time
        from cachepipe import Pipe

        def data():
            def dawdle(n, parent=os.getpid()):
                if os.getpid() != parent:
                    pathlib.Path(f"worker-{os.getpid()}").touch()
                time.sleep(0.1)
                return n

            return Pipe(range(10_000)).map(dawdle, parallel=True).cache("slow")
        """,
    )
    with subprocess.Popen(
        [*CACHEPIPE, "warm", "slow:data", "-j", "2", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(list(folder.glob("worker-*"))) < 2 and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
        out, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in err, err
    assert '"ok": false' in out
    assert cli("ls", "--json").json["datasets"] == []


def test_head_takes_a_name_that_ls_shows(cli):
    for word in ("old", "new"):
        len(Pipe([word]).cache("mine/train"))
    assert "'new'" in cli("head", "mine/train").out


def test_head_says_that_cold_rows_are_not_verified_and_stores_nothing(cli, notes, root):
    shown = cli("head", "-c", notes, "-n", 1).out
    assert "not verified" in shown and "'one'" in shown and "'two'" not in shown
    (peeked,) = cli("head", "-c", notes, "--peek", "--json").json["datasets"]
    assert (peeked["verified"], peeked["rows"], root.exists()) == (False, None, False)

    cli("warm", "-c", notes)
    (built,) = cli("head", "-c", notes, "--json").json["datasets"]
    assert (peeked["head"], peeked["columns"]) == (built["head"], built["columns"])
    assert "not verified" not in cli("head", "-c", notes, "--peek").out
