"""The programs of the pages on long jobs, as they are printed, and killed twice."""

import io
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cachepipe import Dataset
from tests.bad_items.flaky import command
from tests.support.server import Handler
from tests.test_docs import EXAMPLE, PROJECT

pytestmark = pytest.mark.slow

ROWS = 600
SECONDS_TO_SAVE = 2.5  # a young build saves its finished work every second


class Job:
    """A page's program. Each piece of its work goes by `called`, which may hold it for a kill."""

    def __init__(self):
        self.calls = []
        self._turns, self._hold_at = itertools.count(), None
        self._is_held, self._is_dead = threading.Event(), threading.Event()

    def write(self, page, *replacements, blocks=1):
        examples = EXAMPLE.findall((PROJECT / "docs" / page).read_text())
        code = "\n".join(code for _, _, code in examples[:blocks])
        for old, new in replacements:
            assert old in code
            code = code.replace(old, new)
        Path("job.py").write_text(code)

    def called(self, what):
        self.calls.append(what)
        if self._hold_at is not None and next(self._turns) >= self._hold_at:
            self._is_held.set()
            self._is_dead.wait()

    def run(self, root, *, kill_at=None, **variables):
        """Return the calls that it made."""
        self.calls, self._turns, self._hold_at = [], itertools.count(), kill_at
        self._is_held, self._is_dead = threading.Event(), threading.Event()
        variables = {"CACHEPIPE_ROOT": root, "API_KEY": "one", "HF_HUB_OFFLINE": "1"} | variables
        process = subprocess.Popen(
            [sys.executable, "job.py"], env=os.environ | variables, process_group=0
        )
        try:
            if kill_at is not None:
                while not self._is_held.wait(0.1):
                    assert process.poll() is None, "it ended before it was killed"
                time.sleep(SECONDS_TO_SAVE)
                process.kill()
            assert process.wait(300) == (0 if kill_at is None else -signal.SIGKILL)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self._is_dead.set()
        return self.calls

    def survives_two_kills(self, name):
        """Return the dataset, and the calls of an unbroken run."""
        calls = self.run("unbroken")
        for _ in range(2):
            self.run("killed", kill_at=len(calls) // 3)
        assert len(self.run("killed")) < len(calls), "the last run started over"
        whole, resumed = (Dataset.from_cache(name, root=root) for root in ("unbroken", "killed"))
        assert pa.table(resumed) == pa.table(whole)
        for column in "stage", "where", "error":  # a message may hold an address
            assert list(resumed.errors[column]) == list(whole.errors[column])
        assert resumed.info["key"] == whole.info["key"]
        return resumed, calls


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Job()


def write_reviews():
    rows = ({"id": n, "text": f"film {n} " + "good " * (n % 5)} for n in range(ROWS))
    Path("reviews.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_labelling(job, server, monkeypatch):
    failing = {7, 500}

    def answer(handler):
        request = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        text = request["messages"][0]["content"]
        job.called(number := int(text.partition("film ")[2].split()[0]))
        reply = {"choices": [{"message": {"content": "good" if "good" in text else "bad"}}]}
        with suppress(ConnectionError):
            handler.reply(503 if number in failing else 200, json.dumps(reply).encode())

    monkeypatch.setattr(Handler, "do_POST", answer, raising=False)
    write_reviews()
    job.write("labelling.md", address := ("http://localhost:8000", server.url))
    labelled, calls = job.survives_two_kills("labelled")
    assert sorted(calls) == list(range(ROWS))
    expected = [(n, "good" if n % 5 else "bad") for n in range(ROWS)]
    assert [(r["id"], r["label"]) for r in labelled] == [e for e in expected if e[0] not in failing]
    assert job.run("killed", API_KEY="two") == []

    failing.clear()
    job.write("labelling.md", address, blocks=2)
    assert sorted(job.run("killed")) == [7, 500]
    assert len(Dataset.from_cache(f"labelled@{labelled.info['key']}", root="killed")) == ROWS - 2
    assert command("prune", "--superseded", "--force", "--root", "killed") == 0
    retried = Dataset.from_cache("labelled", root="killed")
    assert [(row["id"], row["label"]) for row in retried] == expected
    Path("reviews.jsonl").write_text(
        '{"id":-1,"text":"film -1"}\n' + Path("reviews.jsonl").read_text()
    )
    assert job.run("killed") == [-1]


def test_embedding(job, server):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "film", "good", *map(str, range(ROWS))]
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained("model")
    Path("model/vocab.txt").write_text("\n".join(words))

    def note(handler):
        job.called(handler.path.partition("?")[2])
        handler.reply(200)

    url = server.add("note", note)
    write_reviews()
    job.write(
        "embedding.md",
        ("sentence-transformers/all-MiniLM-L6-v2", "model"),
        ("batch_size=64", "batch_size=16"),  # so that a kill comes after the first tasks
        ("import functools", "import functools, sys\nfrom urllib.request import urlopen"),
        ("    gpus =", f"    urlopen(f'{url}?load{{cachepipe.worker_index()}}')\n    gpus ="),
        ("    inputs =", f"    urlopen('{url}?batch')\n    inputs ="),
        ("print(", "assert 'torch' not in sys.modules\nprint("),
    )
    vectors, calls = job.survives_two_kills("vectors")
    assert calls.count("load0") == 1 >= calls.count("load1")
    assert set(calls) <= {"load0", "load1", "batch"}
    assert (vectors["embedding"].shape, vectors["embedding"].dtype) == ((ROWS, 8), "float32")
    assert len({tuple(row["embedding"]) for row in vectors}) == ROWS
    assert job.run("killed") == []


def test_fetching(job, server):
    image = pytest.importorskip("PIL.Image")

    def picture(handler):
        job.called(number := int(handler.path.partition("?")[2]))
        image.new("L", (512, 8), number % 256).save(file := io.BytesIO(), "JPEG")
        handler.reply(404 if number % 40 == 9 else 200, file.getvalue()[number % 40 == 19 :])

    urls = [f"{server.add('picture', picture)}?{n}" for n in range(ROWS)]
    pq.write_table(pa.table({"n": range(ROWS), "url": urls}), "urls.parquet")
    job.write("fetching.md")
    thumbs, calls = job.survives_two_kills("thumbs")
    assert sorted(calls) == list(range(ROWS))
    assert thumbs["n"].tolist() == [n for n in range(ROWS) if n % 40 not in (9, 19)]
    assert thumbs.errors.counts("error") == {"FetchError": 15, "UnidentifiedImageError": 15}
    for row in thumbs:
        thumb = image.open(io.BytesIO(row["jpg"]))
        assert (thumb.size, thumb.getpixel((0, 0))[0]) == (
            (256, 4),
            pytest.approx(row["n"] % 256, abs=2),
        )
    pq.write_table(
        pa.table({"n": range(ROWS + 1), "url": [*urls, f"{urls[0]}600"]}), "urls.parquet"
    )
    assert sorted(job.run("killed")) == [n for n in range(ROWS) if n % 40 in (9, 19)] + [600]
