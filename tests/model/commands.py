"""Runs `cachepipe` commands in real processes, which may be killed part-way.

Starting Python for each would take most of the test's time. So this file also runs as a server,
which forks for each command, and itself only ever imports.
"""

import gc
import importlib
import itertools
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HANG_SECONDS = 300
DISK_EVENTS = {"os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"}


class Command(NamedTuple):
    arguments: list
    kill_at: int = 0  # SIGKILL comes just before this change to the disk, counted from 1
    delay: float = 0  # or so many seconds later, which may be in the middle of a write


class Result(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def was_killed(self):
        return self.status == -signal.SIGKILL


class Commands:
    def __enter__(self):
        self.server = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        return self

    def __exit__(self, *exc_info):
        self.server.communicate()

    def run(self, *commands):
        """Run the commands side by side, in this process's folder and environment."""
        request = json.dumps([os.getcwd(), dict(os.environ), commands])
        self.server.stdin.write(f"{request}\n".encode())
        self.server.stdin.flush()
        return [Result(*result) for result in json.loads(self.server.stdout.readline())]


def _arm(command):
    changes = itertools.count(1)

    def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    def count(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in DISK_EVENTS) and next(changes) == command.kill_at:
            if command.delay:
                threading.Timer(command.delay, kill).start()
            else:
                kill()

    sys.addaudithook(count)


def _be_command(command, folder, environment, files):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(["input", "output", "errors"]):
        os.dup2(os.open(files / name, os.O_RDWR | os.O_CREAT), number)
    signal.alarm(HANG_SECONDS)
    sys.dont_write_bytecode = True  # Python overlooks an edit within a second that keeps the size
    sys.argv = ["cachepipe", *command.arguments]
    if command.kill_at:
        _arm(command)

    status = 0
    try:
        runpy.run_module("cachepipe", run_name="__main__")
    except SystemExit as exit:
        status = exit.code or 0
    except BaseException:
        traceback.print_exc()
        status = 70
    sys.stdout.flush()
    sys.stderr.flush()
    (files / "modules").write_text("\n".join(sys.modules))
    os._exit(status)


def _finish(pid, files):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status == 0:  # later commands need not import these again
        for name in set((files / "modules").read_text().split()) - set(sys.modules):
            with suppress(ImportError):
                importlib.import_module(name)
        gc.freeze()
    return status, (files / "output").read_text(), (files / "errors").read_text()


def _serve():
    importlib.import_module("cachepipe")
    for line in sys.stdin:
        folder, environment, commands = json.loads(line)
        with tempfile.TemporaryDirectory() as scratch:
            started = []
            for command in commands:
                files = Path(tempfile.mkdtemp(dir=scratch))
                if (pid := os.fork()) == 0:
                    _be_command(Command(*command), folder, environment, files)
                started.append((pid, files))
            print(json.dumps([_finish(*each) for each in started]), flush=True)


if __name__ == "__main__":
    _serve()
