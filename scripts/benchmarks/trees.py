"""Copies of cachepipe, from this checkout and from earlier commits, for one Python to run."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scripts.benchmarks.measure import PROJECT, Measured, run

LAST_RELEASE = "e1438d2"
EARLIER = os.environ.get("BENCHMARK_COMMIT") or LAST_RELEASE
CHECKOUT = "checkout"


class Tree(NamedTuple):
    """A folder that holds the package `cachepipe`, and the Python that runs it."""

    folder: Path
    python: str

    def run(
        self, arguments: Sequence[object], env: dict[str, str], *, memory: bool = False
    ) -> Measured:
        # PYTHONPATH is searched before the editable install. But `-m` and `-c` search the working
        # folder before both, so that must be the tree too.
        env = env | {"PYTHONPATH": str(self.folder)}
        return run([self.python, *arguments], env, memory=memory, cwd=self.folder)


def commit_id(revision: str) -> str:
    """Return the short id of the commit that `revision` names, or raise ValueError."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--short", f"{revision}^{{commit}}"]
    found = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    if found.returncode:
        raise ValueError(f"{revision} is not a commit in this clone. Is the clone shallow?")
    return found.stdout.strip()


def prepare(commits: Sequence[str], python: str, work: Path) -> dict[str, Tree]:
    """Return a byte-compiled tree for this checkout, and then one for each commit.

    The checkout is copied with its uncommitted changes. So all trees are imported in the same way
    from the same disk, and an edit during the run changes nothing.
    """
    trees = {name: Tree(work / "trees" / name, python) for name in (CHECKOUT, *commits)}
    for name, tree in trees.items():
        tree.folder.mkdir(parents=True)
        if name == CHECKOUT:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(PROJECT / "cachepipe", tree.folder / "cachepipe", ignore=ignore)
        else:
            archive = subprocess.check_output(["git", "archive", name, "cachepipe"], cwd=PROJECT)
            subprocess.run(["tar", "-x", "-C", tree.folder], input=archive, check=True)
        tree.run(["-m", "compileall", "-q", tree.folder], {})
        _check_import(tree)
    return trees


def _check_import(tree: Tree) -> None:
    """Try with the working folder on the path, as for `-m`, and without it, as for a script."""
    for flags in [], ["-P"]:
        code = "import cachepipe; print(cachepipe.__file__)"
        found = Path(tree.run([*flags, "-c", code], {}).printed.strip())
        if found.resolve() != (tree.folder / "cachepipe" / "__init__.py").resolve():
            raise RuntimeError(f"{tree.python} imports {found}, not the tree in {tree.folder}")
