"""Views, batches and shared arrays, each beside its peer, after checking that they agree.

The two sides take turns, and each is given its best run.
"""

import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import torch
import torch_geometric.data as geometric
from torch.utils.data import DataLoader, TensorDataset

from cachepipe import Dataset, Pipe, collate_graphs, concat
from scripts.benchmarks.report import Headline, headline_table


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(
    measure: str,
    ours: Callable[[], object],
    peer: str,
    theirs: Callable[[], object],
    target: float,
    runs: int = 9,
) -> Headline:
    times = [(seconds(ours), seconds(theirs)) for _ in range(runs)]
    our_best, their_best = map(min, zip(*times, strict=True))
    return Headline(measure, our_best, peer, their_best, target)


def drain(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def replay(root: str, scale: float) -> Iterator[Headline]:
    """A buffer of 100 rows takes in one row of a stream and drops one, again and again."""
    rounds = int(11_552 * scale)
    rng = np.random.default_rng(0)
    keeps = [rng.permutation(101)[:100] for _ in range(rounds)]
    labels = np.arange(100 + rounds)

    ours, theirs = (
        Dataset.from_arrays(y=labels[:100]),
        datasets.Dataset.from_dict({"y": labels[:100]}),
    )
    times, their_time = [], 0.0
    for first in range(0, rounds, 64):
        # Each new row is a dataset of its own, as an online learner's samples are.
        turn = [
            (labels[100 + n : 101 + n], keeps[n]) for n in range(first, min(first + 64, rounds))
        ]
        for row, keep in [(Dataset.from_arrays(y=y), keep) for y, keep in turn]:
            start = time.perf_counter()
            ours = concat([ours, row]).select(keep)
            times.append(time.perf_counter() - start)
        their_turn = [(datasets.Dataset.from_dict({"y": y}), keep) for y, keep in turn]
        start = time.perf_counter()
        for row, keep in their_turn:
            theirs = datasets.concatenate_datasets([theirs, row]).select(keep)
        # Without this its rounds grow ever slower. Once in 64 was the best of 1, 4, 16 and 64.
        theirs = theirs.flatten_indices(keep_in_memory=True)
        their_time += time.perf_counter() - start
    assert ours.to_numpy("y").tolist() == list(theirs["y"])
    measure = f"{rounds:,} rounds of concat and select"
    yield Headline(measure, sum(times), "Hugging Face datasets", their_time, 1 / 100)
    early, late = (float(np.median(part)) for part in np.array_split(times, 10)[::9])
    yield Headline("a round in the last tenth", late, "a round in the first tenth", early, 1.25)


def ragged(root: str, scale: float) -> Iterator[Headline]:
    count, rng = int(500_000 * scale), np.random.default_rng(0)
    picks = [rng.integers(count, size=100) for _ in range(1000)]
    for longest in (40, 400):
        offsets = np.concatenate([[0], rng.integers(1, longest, count).cumsum()])
        whole = pa.ListArray.from_arrays(
            offsets, rng.integers(32_000, size=offsets[-1], dtype="i4")
        )

        def block(rows: list[int], whole: pa.Array = whole) -> pa.RecordBatch:
            return pa.record_batch({"ids": whole.slice(rows[0], len(rows))})

        pipe = Pipe(range(count), root=root).map(block, batch_size=1000, key=longest)
        ours = pipe.cache(f"ragged-{longest}")
        assert ours.take(picks[0])["ids"].tolist() == whole.take(picks[0]).to_pylist()
        yield race(
            f"1,000 takes of 100 among {count:,} cached rows of up to {longest} ids",
            lambda ours=ours: drain(map(ours.take, picks)),
            "Arrow's take on one array",
            lambda whole=whole: drain(map(whole.take, picks)),
            4,
        )


def graphs(root: str, scale: float) -> Iterator[Headline]:
    count, rng = int(10_000 * scale), np.random.default_rng(0)
    rows = [
        {
            "x": rng.random((nodes, 9), "f4"),
            "edge_index": rng.integers(nodes, size=(2, 2 * nodes)),
            "edge_attr": rng.random((2 * nodes, 3), "f4"),
            "y": rng.integers(2, size=1),
        }
        for nodes in rng.integers(10, 40, count)
    ]
    dataset = Pipe(rows, root=root).cache("graphs")
    peers = [geometric.Data(**{k: torch.tensor(v) for k, v in row.items()}) for row in rows]
    picks = [rng.integers(count, size=128) for _ in range(50)]

    def ours(pick: np.ndarray) -> dict[str, torch.Tensor]:
        return collate_graphs(dataset.take(pick)).to_torch()

    def theirs(pick: np.ndarray) -> geometric.Batch:
        return geometric.Batch.from_data_list([peers[i] for i in pick.tolist()])

    for pick in picks:
        torch.testing.assert_close(ours(pick), theirs(pick).to_dict(), rtol=0, atol=0)
    yield race(
        "50 batches of 128 graphs, from the cache to tensors",
        lambda: drain(map(ours, picks)),
        "PyTorch Geometric's Batch.from_data_list",
        lambda: drain(map(theirs, picks)),
        1 / 10,
    )


def images(root: str, scale: float) -> Iterator[Headline]:
    count, rng = int(60_000 * scale), np.random.default_rng(0)
    x, y = rng.integers(256, size=(count, 784), dtype="u1"), np.arange(count)
    in_memory = Dataset.from_arrays(x=x, y=y)
    by_rows = Pipe(range(count), root=root).map(lambda n: (x[n], n))

    def numpy_epoch() -> None:
        for rows in np.random.default_rng(0).permutation(count).reshape(-1, 100):
            x.take(rows, axis=0), y.take(rows)

    for place, dataset in {
        "in memory": in_memory,
        "cached whole": in_memory.cache("images/whole", root=root),
        "cached row by row": by_rows.cache("images/rows", columns=("x", "y")),
    }.items():
        for batch in dataset.iter_batches(100, shuffle=True):
            assert np.array_equal(batch["x"], x[batch["y"]])

        def epoch(number: int = 0, dataset: Dataset = dataset) -> None:
            drain(dataset.iter_batches(100, shuffle=True, epoch=number))

        measure = f"a shuffled epoch of {count:,} x 784 bytes in batches of 100, {place}"
        yield race(measure, epoch, "NumPy's take", numpy_epoch, 3)

    plain = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 100, shuffle=True)
    yield race(measure, epoch, "DataLoader over TensorDataset", lambda: drain(plain), 1 / 20, 5)

    tracemalloc.start()
    peaks, before = [], pa.total_allocated_bytes()
    for number in range(100):
        epoch(number)
        peaks.append(tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before)
    tracemalloc.stop()
    measure = "peak allocation in 100 epochs"
    yield Headline(measure, peaks[-1], "in one epoch", peaks[0], 1.1, "bytes")


def sharing(root: str, scale: float) -> Iterator[Headline]:
    x = np.random.default_rng(0).random((int(100_000 * scale), 768), "f4")
    in_memory = Dataset.from_arrays(x=x)
    cached = in_memory.cache("embeddings", root=root)
    for place, dataset in {"memory": in_memory, "the cache": cached}.items():
        for method in (dataset.to_numpy, dataset.to_torch):
            assert np.array_equal(method("x", copy=False), x)
            # Ten calls a turn: the first follows a copy, which has emptied the processor's caches.
            yield race(
                f"10 calls of {method.__name__}(copy=False), {len(x):,} x 768 floats from {place}",
                lambda method=method: drain(method("x", copy=False) for _ in range(10)),
                "NumPy's copy",
                lambda: drain(x.copy() for _ in range(10)),
                1 / 200,
                runs=3,
            )


def measure(work: Path, scale: float) -> list[Headline]:
    datasets.disable_progress_bars()
    jobs = replay, ragged, graphs, images, sharing
    return [row for job in jobs for row in job(str(work), scale)]


def table(results: list[Any]) -> str:
    return headline_table(Headline(*row) for row in results)
