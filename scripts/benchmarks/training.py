"""What feeding a training loop costs: workers, seeded augmentation, and a framework around it."""

import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe import Dataset, Pipe

ROWS, TOKENS, BATCH = 64_000, 512, 32
STEPS = 1000  # of an epoch under a framework
ROUNDS = 3
MOST_SHARE = 1 / 3
MOST_MICROSECONDS = 15


def _tokens(rows: list[int]) -> pa.RecordBatch:
    ids = np.random.RandomState(rows[0]).randint(50_000, size=len(rows) * TOKENS, dtype="i4")
    return pa.record_batch({"ids": pa.FixedSizeListArray.from_arrays(ids, TOKENS)})


def _best(jobs: dict[str, Callable[[], Any]], clock: Callable[[], float]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            started = clock()
            job()
            seconds[name].append(clock() - started)
    return {name: min(each) for name, each in seconds.items()}


def _drain(batches: Iterable[Any]) -> None:
    deque(batches, maxlen=0)


def _workers(work: Path, scale: float) -> dict[str, float]:
    """Return the microseconds of a batch, by the wall clock."""
    import datasets
    from torch.utils.data import DataLoader

    from cachepipe.torch import loader

    rows = range(max(round(ROWS * scale), BATCH))
    ours = Pipe(rows, root=work / "training").map(_tokens, batch_size=2000).cache("tokens")
    datasets.disable_progress_bars()
    datasets.Dataset(ours.to_arrow(), fingerprint="tokens").save_to_disk(work / "peer")
    theirs = datasets.load_from_disk(work / "peer").with_format("torch")
    loaders = {
        "none": loader(ours, BATCH, shuffle=True),
        "two": loader(ours, BATCH, shuffle=True, num_workers=2),
        "datasets": DataLoader(theirs, BATCH, shuffle=True, num_workers=2),
    }
    seconds = _best({n: partial(_drain, each) for n, each in loaders.items()}, time.perf_counter)
    return {name: each / len(loaders[name]) * 1e6 for name, each in seconds.items()}


def _draws() -> dict[str, float]:
    """Return the microseconds that `rng` adds to a row."""
    ds = Dataset.from_arrays(n=np.arange(20_000))
    views = {
        "plain": ds.map(lambda row: row),
        "True": ds.map(lambda row, rng: row, rng=True),
        "global": ds.map(lambda row: row, rng="global"),
    }
    jobs = {n: lambda v=view: _drain(v.iter_batches(64, shuffle=True)) for n, view in views.items()}
    seconds = _best(jobs, time.process_time)
    return {name: (seconds[name] - seconds["plain"]) / len(ds) * 1e6 for name in ("True", "global")}


def _frameworks() -> dict[str, dict[str, float]]:
    """Return the microseconds that each framework adds to a batch of each loader."""
    import accelerate
    import lightning
    import torch

    from cachepipe.torch import loader

    class Idle(lightning.LightningModule):
        def training_step(self, batch: Any) -> None:
            pass

        def configure_optimizers(self) -> None:
            pass

    def fit(batches: Any) -> None:
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        lightning.Trainer(accelerator="cpu", max_epochs=1, enable_checkpointing=False, **quiet).fit(
            Idle(), batches
        )

    ids = np.zeros((STEPS * 2, TOKENS), "i8")
    makers = {
        "ours": lambda: loader(Dataset.from_arrays(ids=ids), 2, shuffle=True),
        "torch": lambda: torch.utils.data.DataLoader([{"ids": row} for row in ids], 2, True),
    }
    added: dict[str, dict[str, float]] = {}
    for name, make in makers.items():
        jobs = {
            "bare": partial(_drain, make()),
            "Lightning": partial(fit, make()),
            "Fabric": partial(
                _drain, lightning.Fabric(accelerator="cpu").setup_dataloaders(make())
            ),
            "accelerate": partial(_drain, accelerate.Accelerator(cpu=True).prepare(make())),
        }
        seconds = _best(jobs, time.process_time)
        bare = seconds.pop("bare")
        for framework, each in seconds.items():
            added.setdefault(framework, {})[name] = (each - bare) / STEPS * 1e6
    return added


def measure(work: Path, scale: float) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.disable(logging.INFO)
        try:
            return {"batch": _workers(work, scale), "rng": _draws(), "added": _frameworks()}
        finally:
            logging.disable(logging.NOTSET)


def table(results: dict[str, Any]) -> str:
    def verdict(is_met: bool) -> str:
        return "met" if is_met else "**missed**"

    batch, rng = results["batch"], results["rng"]
    share = batch["two"] / batch["datasets"]
    lines = [
        "| Microseconds | cachepipe | Peer | Target |",
        "| --- | --- | --- | --- |",
        f"| A batch of {BATCH} x {TOKENS} tokens, no workers | {batch['none']:.0f} | | |",
        f"| With two workers | {batch['two']:.0f} | `datasets` {batch['datasets']:.0f} "
        f"| At most a third: {share:.2f}x, {verdict(share <= MOST_SHARE)} |",
        f"| `rng=True` adds to a row | {rng['True']:.1f} | "
        f"| At most {MOST_MICROSECONDS}: {verdict(rng['True'] <= MOST_MICROSECONDS)} |",
        f'| `rng="global"` adds to a row | {rng["global"]:.1f} | | |',
    ]
    for name, added in results["added"].items():
        lines.append(
            f"| {name} adds to a batch | {added['ours']:.0f} | `DataLoader` {added['torch']:.0f} "
            f"| No more: {verdict(added['ours'] <= added['torch'])} |"
        )
    return "\n".join(lines)
