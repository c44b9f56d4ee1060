"""Kill builders, readers and a pruner on one cache at random moments, and check every row.

    python scripts/soak.py --kills 1000 --locks working
    python scripts/soak.py --kills 1000 --locks lying

It prints one JSON object, and exits with 1 after a wrong row, an unexplained error, a hang, a
damaged entry, or anything that `prune` leaves behind. Each job is a fork, which spares it the
imports. The seed fixes the jobs and the draws for the kills, though not the kernel's scheduling.
"""

import argparse
import fcntl
import gzip
import hashlib
import http.server
import io
import json
import math
import os
import random
import re
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from cachepipe import CachepipeError, Manifest, Pipe, Source, progress
from cachepipe.engine.run import extract_during_download
from cachepipe.sources.net import attempt, ranges
from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import prune, verify

GROUPS = 4  # of archives; each is shared by two splits
VARIANTS = [(group, split) for group in range(GROUPS) for split in (0, 1)]
HANG_SECONDS = 120
OUTCOMES = ["done", "told of pruning", "wrong rows", "unexplained error"]
PRUNED = ("pruned while in use", "removed while in use", "removed files that were in use")


def stories(group, part):
    rng = random.Random(f"{group}-{part}")
    return {f"{group}{part}/{n}": rng.randbytes(rng.randrange(4000)).hex() for n in range(30)}


def rows_of(group, split):
    return list((stories(group, "a") | stories(group, "b")).items())[split::2]


def make_files():
    files = {}
    for group in range(GROUPS):
        for part in "ab":
            with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
                for name, text in stories(group, part).items():
                    info = tarfile.TarInfo(name)
                    info.size = len(text)
                    tar.addfile(info, io.BytesIO(text.encode()))
            files[f"/{group}{part}.tgz"] = gzip.compress(buffer.getvalue())
        for split in (0, 1):
            names = (name for name, _ in rows_of(group, split))
            files[f"/{group}-{split}.txt"] = "\n".join(names).encode()
    return files


FILES = make_files()


class Handler(http.server.BaseHTTPRequestHandler):
    """Sends slowly enough to be interrupted, and sometimes breaks off or spoils a range."""

    def do_GET(self):
        data = FILES[self.path]
        first, last = re.findall(r"(\d+)-(\d*)", self.headers.get("Range", "0-"))[0]
        start, end = int(first), int(last or len(data) - 1) + 1
        if last and (luck := random.random()) < 0.1:
            if luck < 0.05:
                return self.send_error(503)
            start, end = 0, len(data)
        if start >= len(data):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(end - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
        with suppress(ConnectionError):
            self.end_headers()
            for at in range(start, end, 2**14):
                self.wfile.write(data[at : min(at + 2**14, end)])
                time.sleep(0.01)
                if random.random() < 0.1:
                    break
        return None

    def log_message(self, *args):
        pass


def parse(member):
    return member.name, member.read().decode()


def dataset(url, root, group, split):
    def source(path):
        digest = hashlib.sha256(FILES[path]).hexdigest() if group % 2 else None
        return Source(url + path, digest=digest)

    archives = Pipe([source(f"/{group}{part}.tgz") for part in "ab"], root=root)
    archives = archives.download(keep=group < 2 or split == 0)
    layouts = {(0, 0): "files", (0, 1): "files", (3, 1): "stream"}
    members = archives.extract(layout=layouts.get((group, split), "packed"))
    chosen = members.filter_by_manifest(Manifest(source(f"/{group}-{split}.txt")))
    return chosen.map(parse, parallel=group < 3).cache(f"soak/{group}/{split}")


def job(role, url, root, rng):
    """Return the number of an outcome."""
    variants = rng.sample(VARIANTS, len(VARIANTS))
    if role == "builder":  # a hit would be over before any kill could matter
        variants = [variant for variant in variants if not dataset(url, root, *variant).is_warm()]
    if role == "pruner" or not variants:
        time.sleep(rng.uniform(0, 0.3))
        prune(Store(root))
        with suppress(ValueError):  # it is not cached just now
            prune(Store(root), [f"soak/{rng.randrange(GROUPS)}"])
        return 0
    variant = variants[0]
    rows = dataset(url, root, *variant)
    try:
        while role == "reader" and not rows.is_warm() and rng.random() < 0.9:
            time.sleep(0.05)
        len(rows)
        time.sleep(0.2 if role == "reader" else 0)  # so that it may be pruned while it is open
        return 0 if list(rows) == rows_of(*variant) else OUTCOMES.index("wrong rows")
    except CachepipeError as error:
        if not any(words in str(error) for words in PRUNED):
            raise
        return OUTCOMES.index("told of pruning")


def fork(work, *arguments):
    if pid := os.fork():
        return pid
    try:
        signal.alarm(0 if work is serve else HANG_SECONDS)
        os._exit(work(*arguments))
    except BaseException:
        traceback.print_exc()
    return os._exit(OUTCOMES.index("unexplained error"))


def serve(server):
    server.serve_forever()


def outcome_of(status):
    code = os.waitstatus_to_exitcode(status)
    by_signal = {-signal.SIGKILL: "kills", -signal.SIGALRM: "hang"}
    return OUTCOMES[code] if code >= 0 else by_signal.get(code, "unexplained error")


def storm(url, root, kills, processes, rng):
    roles = ["pruner", *["reader"] * (processes // 4), *["builder"] * processes]
    running, counts = {}, Counter()
    # Each follows the machine's pace, so that about two jobs in three are killed.
    lifetimes = dict.fromkeys(roles, 0.5)
    while running or counts["kills"] < kills:
        while roles and counts["kills"] < kills:
            role = roles.pop()
            pid = fork(job, role, url, root, random.Random(rng.random()))
            running[pid] = role, time.monotonic() + rng.expovariate(1 / lifetimes[role])
        time.sleep(0.005)
        for pid, (role, deadline) in list(running.items()):
            # The last jobs are left to finish: one that cannot is a hang.
            if time.monotonic() > deadline and counts["kills"] < kills:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del running[pid]
                roles.append(role)
                counts[outcome := outcome_of(status)] += 1
                lifetimes[role] *= 1.02 if outcome == "kills" else 0.96
                counts["kills in mid-write"] += any(
                    f".{pid}." in p.name for p in Store(root).work()
                )
    return counts


def build_all(url, root):
    wrong = any(list(dataset(url, root, *variant)) != rows_of(*variant) for variant in VARIANTS)
    return OUTCOMES.index("wrong rows") if wrong else 0


def left_overs(store):
    """Prune, and then prune every dataset: nothing of any kind should stay."""
    prune(store)
    left = [p for p in store.base.glob("*/*") if p.parent.name not in ("datasets", "references")]
    prune(store, ["soak"])
    return sorted({str(path.relative_to(store.base)) for path in (*left, *store.base.glob("*/*"))})


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=16, help="builders at one time")
    parser.add_argument("--locks", choices=["working", "lying"], default="working")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="where to make the cache, such as on a shared disk")
    options = parser.parse_args()
    if options.locks == "lying":
        fcntl.flock = lambda *_: None
    progress.hide_meters()
    # The archives are small, and must come in ranges all the same.
    attempt.LARGE_BYTES, ranges._SMALLEST_BYTES, ranges._LAG_SECONDS = 2**15, 2**13, 0
    # They must also be extracted as they arrive, however busy the machine is.
    (
        extract_during_download._SMALLEST_BYTES,
        extract_during_download._POLL_SECONDS,
        extract_during_download._MOST_CPU_SHARE,
    ) = 2**12, 0.005, math.inf

    http.server.ThreadingHTTPServer.request_queue_size = 256
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    url, server_pid = f"http://127.0.0.1:{server.server_port}", fork(serve, server)
    started = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            len(dataset(url, Path(folder, "imports"), 3, 0))  # loads what is imported lazily
            store = Store(Path(folder, "cache"))
            rng = random.Random(options.seed)
            counts = storm(url, store.root, options.kills, options.processes, rng)
            damaged = [fault.reason for fault in verify(store).faults]
            counts[outcome_of(os.waitpid(fork(build_all, url, store.root), 0)[1])] += 1
            left = left_overs(store)
    finally:
        os.kill(server_pid, signal.SIGKILL)
    report = {name: counts[name] for name in ("kills", "kills in mid-write", *OUTCOMES, "hang")}
    report |= {"damaged": damaged, "left over": left, "seconds": round(time.monotonic() - started)}
    print(json.dumps({"locks": options.locks, **report}))
    failures = ("wrong rows", "unexplained error", "hang", "damaged", "left over")
    return any(report[name] for name in failures)


if __name__ == "__main__":
    sys.exit(main())
