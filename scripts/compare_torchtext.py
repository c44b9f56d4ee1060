#!/usr/bin/env python3
"""Run torchtext 0.18 on every dataset's sample, and compare its rows with cachepipe's.

torchtext runs in an environment of its own: the one given by --torchtext-python, or else
.venv-torchtext, which is made on first use. --write records its output for the tests.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import types
import venv
import warnings
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
SAMPLES = PROJECT / "cachepipe" / "datasets" / "samples"
RECORD = PROJECT / "tests" / "datasets" / "torchtext_rows.json"
PEER_PACKAGES = ["numpy", "torchtext==0.18.0", "torchdata==0.9.0", "portalocker"]
OTHER_ARGUMENTS = {
    "IWSLT2016": {"language_pair": ["en", "cs"], "valid_set": "dev2010", "test_set": "tst2011"},
    "IWSLT2017": {"language_pair": ["ro", "it"]},
    "Multi30k": {"language_pair": ["en", "de"]},
}


def cases() -> list[tuple[str, dict]]:
    from cachepipe.datasets.catalog import CATALOG

    found = []
    for name, constructor in CATALOG.items():
        facts = constructor.facts
        for arguments in [{}, *([OTHER_ARGUMENTS[name]] if name in OTHER_ARGUMENTS else [])]:
            for split in facts.splits:
                found.append((name, {"split": split, **arguments} if facts.takes_split else {}))
    return found


def title(name: str, arguments: dict) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def summary(rows: list) -> str:
    """By `repr`, so that a tuple differs from a list and 1 from 1.0."""
    return f"{len(rows)} rows, sha256:{hashlib.sha256(ascii(rows).encode()).hexdigest()}"


def ours(name: str, arguments: dict, root: Path) -> str:
    """Summarize cachepipe's rows, with torchtext's two known mistakes made on purpose."""
    from cachepipe.datasets.catalog import CATALOG

    rows = list(CATALOG[name](root, sample=True, **arguments))
    if name == "CoLA":
        del rows[0]  # it skips a header that is not there
    if name == "Multi30k" and arguments["split"] != "test":
        rows.append(("", ""))  # it pairs the files' blank last lines
    return summary(rows)


def theirs(name: str, arguments: dict, root: Path) -> str:
    from torchtext import datasets

    folder = shutil.copytree(SAMPLES / name, root / "datasets" / name)
    for repacked in folder.glob("*_csv.tgz"):
        repacked.rename(repacked.with_suffix(".tar.gz"))
    if name == "Multi30k":
        remove_litter(folder / "mmt16_task1_test.tar.gz")
    for key in datasets.cnndm.SPLIT_LIST:
        datasets.cnndm.SPLIT_LIST[key] = str(folder / f"all_{key.partition('_')[2]}.txt")
    arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
    return summary(list(getattr(datasets, name)(root=str(root), **arguments)))


def remove_litter(archive: Path) -> None:
    """torchtext fails on the `._` members of this archive."""
    original = archive.rename(archive.with_name("original"))
    with tarfile.open(original) as old, tarfile.open(archive, "w:gz") as new:
        for member in old:
            if "/._" not in member.name:
                new.addfile(member, old.extractfile(member))


def run_as_peer() -> None:
    def refuse_network(event: str, _: tuple) -> None:
        if event in ("socket.connect", "socket.getaddrinfo"):
            raise RuntimeError("torchtext missed a sample and went to the network.")

    sys.addaudithook(refuse_network)
    warnings.simplefilter("ignore")
    # Its compiled extension does not load on today's torch, and the datasets do not use it.
    sys.modules["torchtext._extension"] = types.ModuleType("torchtext._extension")
    import torchdata.datapipes.iter as datapipes
    import torchtext.datasets

    datapipes.util.cacheholder._hash_check = lambda *_: True  # samples are not the pinned bytes
    torchtext.datasets.cnndm.OnlineReader = lambda paths: datapipes.FileOpener(paths, mode="b")
    datapipes.OnlineReader = torchtext.datasets.cnndm.OnlineReader
    found = {}
    for name, arguments in json.load(sys.stdin):
        with tempfile.TemporaryDirectory() as root:
            found[title(name, arguments)] = theirs(name, arguments, Path(root))
    json.dump(found, sys.stdout)


def peer_environment() -> Path:
    folder = PROJECT / ".venv-torchtext"
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    for packages in ["torch==2.13.0"], PEER_PACKAGES:
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torchtext-python", type=Path, help="a Python that has torchtext 0.18")
    parser.add_argument("--write", action="store_true", help=f"update {RECORD.name}")
    options = parser.parse_args()
    peer = [options.torchtext_python or peer_environment(), __file__, "--as-peer"]
    output = subprocess.check_output(peer, input=json.dumps(cases()), text=True)
    expected = json.loads(output)
    if options.write:
        RECORD.write_text(json.dumps(expected, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as root:
        found = {title(*case): ours(*case, Path(root)) for case in cases()}
    different = [case for case in found if found[case] != expected[case]]
    for case in different:
        print(f"{case}\n  torchtext: {expected[case]}\n  cachepipe: {found[case]}")
    print(f"{len(found) - len(different)} of {len(found)} splits agree with torchtext.")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(run_as_peer() if sys.argv[1:] == ["--as-peer"] else main())
