"""Making real archives, and looking at what a cache holds."""

import io
import os
import subprocess
import sys
import tarfile
import textwrap
import zipfile


def tar_of(members, mode="w:gz", **options):
    """`members` maps names to bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_of(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def snapshot(root):
    """Return something that any write under `root` changes, even of a file since removed."""
    return {path: (s.st_size, s.st_mtime_ns) for path in root.rglob("*") for s in [path.stat()]}


def entries(root, kind):
    return sorted((root / "v1" / kind).glob("*"))


def run_python(code, *args, env=None, timeout=120):
    """Run `code` in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
