"""Run random programs before and after one edit, and print what each run gave, as JSON.

Usage: one_edit.py FOLDER SEED... Each run is a fork, which spares it the imports.
"""

import gc
import importlib
import json
import os
import random
import signal
import sys
import traceback
import types
import warnings
from contextlib import suppress
from pathlib import Path

from cachepipe import warm
from tests.keys.native_parts import LIBRARIES
from tests.keys.program_parts import PARTS, PRELUDE, random_program, write

PART_WITH_WORKERS = "lazily loaded file"  # only one, as starting worker processes takes seconds
# What a build would import in every fork. Arrow imports pandas if it is installed.
LATE_IMPORTS = ["cachepipe.engine", "cachepipe.workers.executors", "filelock", "pandas"]
LATE_IMPORTS += ["loky", "pyarrow.compute", "pydantic.main", "pydantic.types"]
LATE_IMPORTS += ["pyarrow.dataset", "pyarrow.parquet", *LIBRARIES]


def run_here(folder, *, is_cached, has_workers):
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    os.environ["CACHEPIPE_ROOT"] = f"{folder}-{'cache' if is_cached else 'other'}"
    os.environ.update({path.name: path.read_text() for path in folder.glob("environment/*")})
    sys.argv = ["main.py", *(f"--{p.name}={p.read_text()}" for p in sorted(folder.glob("flags/*")))]
    if has_workers:
        importlib.import_module("cachepipe.workers.executors")._SECONDS_BEFORE_WORKERS = 0

    program = sys.modules["__main__"] = types.ModuleType("__main__")
    program.__file__ = str(folder / "main.py")
    program.cache = lambda pipe, name: pipe.cache(name) if is_cached else pipe
    program.view = lambda rows, fn: rows.map(fn)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        exec(compile(Path("main.py").read_text(), program.__file__, "exec"), vars(program))
        result = program.cache(program.pipe, "result")
        status = warm(result, jobs=2 if has_workers else 1)[0].status if is_cached else None
        rows = list(result)
    return {"rows": rows, "status": status, "warnings": [str(each.message) for each in caught]}


def run(folder, *, is_cached, has_workers=False):
    """Run the program in `folder` in a process that has run no other."""
    report = folder.with_suffix(".json")
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return {"error": f"exit code {code}"} if code else json.loads(report.read_text())
    signal.alarm(60)
    try:
        outcome = run_here(folder, is_cached=is_cached, has_workers=has_workers)
    except BaseException:
        outcome = {"error": traceback.format_exc()}
    try:
        report.write_text(json.dumps(outcome))
        os._exit(0)
    finally:
        os._exit(1)


def case(folder, seed):
    part = PARTS[seed % len(PARTS)]
    has_workers = part == PART_WITH_WORKERS
    before, after = random_program(random.Random(seed), part, must_be_parallel=has_workers)
    runs = {}
    for when, files, earlier in [("before", before, {}), ("after", after, before)]:
        write(folder, files, earlier)
        runs[when] = {
            "first": run(folder, is_cached=True, has_workers=has_workers),
            "again": run(folder, is_cached=True),
            "uncached": run(folder, is_cached=False),
        }
    return {"seed": seed, "part": part, "folder": str(folder), **runs}


def main(folder, *seeds):
    # Python would take the bytecode for current after an edit of the same size in the same second.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    exec(PRELUDE, {})
    for name in LATE_IMPORTS:
        with suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()  # or a collection in a fork would copy all that was imported
    print(json.dumps([case(Path(folder, seed).absolute(), int(seed)) for seed in seeds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
