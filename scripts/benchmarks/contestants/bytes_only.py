"""The limit for a cold build: download, hash, inflate, write and sync, and look at no byte.

Its argument is the size of cachepipe's cache over that of the archives, and it writes as much.
"""

import hashlib
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from common import ARCHIVES, ROOT, URL
from isal import igzip

from cachepipe.store import Staging
from cachepipe.threads import read_ahead


def move(archive: str, staging: Staging, growth: float) -> None:
    digest = hashlib.sha256()
    with urllib.request.urlopen(f"{URL}/{archive}") as reply, staging.create(archive) as download:
        while chunk := reply.read(2**20):
            digest.update(chunk)
            download.write(chunk)
    each = int(download.size * (growth - 1) / 2)
    with (
        igzip.open(ROOT / archive) as inflated,
        staging.create(f"{archive}.members") as members,
        staging.create(f"{archive}.rows") as rows,
        ThreadPoolExecutor(1) as beside,
    ):
        for chunk in read_ahead(lambda: inflated.read(2**22)):
            if kept := chunk[: each - rows.size]:
                written = beside.submit(members.write, kept)
                rows.write(kept)
                written.result()


if __name__ == "__main__":
    ROOT.mkdir()
    staging = Staging(ROOT, ROOT)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda name: move(name, staging, float(sys.argv[1])), ARCHIVES))
    staging.sync()
