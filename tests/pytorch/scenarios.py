"""One of two ranks, which trains under each framework in turn, since importing them is slow.

It runs the scenarios that its arguments name, and leaves a file for each that held.
"""

import itertools
import logging
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import accelerate
import lightning
import numpy as np
import torch
import torch.distributed as dist
import transformers
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint

from cachepipe import Dataset, Pipe
from cachepipe.torch import loader

ROWS, SIZE, STEPS, EPOCHS = 17, 3, 3, 3
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def augment(row, rng):
    return {"n": row["n"], "noise": int(rng.integers(2**40))}


def plain(rows=ROWS):
    return (
        Dataset.from_arrays(n=np.arange(rows)).map(lambda row: {"n": row[0]}).map(augment, rng=True)
    )


def streamed(rows=ROWS):
    return Dataset.from_cache("numbers").stream("1MB", window=2)[:rows].map(augment, rng=True)


def listed(batch):
    return [batch["n"].tolist(), batch["noise"].tolist()]


def unbroken(dataset):
    ranks = {"rank": dist.get_rank(), "world_size": 2}
    epochs = (dataset.iter_batches(SIZE, shuffle=True, epoch=n, **ranks) for n in range(EPOCHS))
    return [listed(batch) for epoch in epochs for batch in epoch]


def of_both_ranks(items):
    both = [None, None]
    dist.all_gather_object(both, items)
    return sorted(both[0] + both[1])


def same(got, expected, label=None):
    assert got == expected, f"{label}: {got} is not {expected}"


class Model(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.make_loader, self.seen, self.validated = make_loader, [], []

    def train_dataloader(self):
        return self.make_loader()

    predict_dataloader = train_dataloader

    def training_step(self, batch):
        self.seen.append(listed(batch))
        return self.weight.sum()

    def validation_step(self, batch):
        self.validated += batch["n"].tolist()

    def predict_step(self, batch):
        return batch["n"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(*callbacks, **options):
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    options |= {"callbacks": list(callbacks), "enable_checkpointing": saves}
    return lightning.Trainer(accelerator="cpu", devices=2, **QUIET, **options)


def saver(folder, **options):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, **options)


def lightning_shares_out_a_loader_made_before_the_group():
    batches, model = loader(plain(), SIZE, shuffle=True, num_workers=2), Model()
    assert not dist.is_initialized()
    trainer(max_epochs=EPOCHS).fit(model, batches)
    same(model.seen, unbroken(plain()))


def lightning_resumes_from_each_step_and_each_epochs_end():
    for make, workers in (plain, 0), (streamed, 1):

        def made(make=make, workers=workers):
            return loader(make(), SIZE, shuffle=True, num_workers=workers)

        whole, name = unbroken(make()), make.__name__
        savers = saver(f"{name}/steps", every_n_train_steps=1), saver(f"{name}/ends")
        trainer(*savers, max_epochs=EPOCHS).fit(model := Model(made))
        same(model.seen, whole)
        saved = [("steps", 1), ("steps", 3), ("steps", 5), ("steps", 6), ("ends", 3), ("ends", 6)]
        for (kind, step), limit in zip(
            saved * 2, [{"max_epochs": EPOCHS}] * 6 + [{"max_steps": 9}] * 6, strict=True
        ):
            path = f"{name}/{kind}/step={step}.ckpt"
            trainer(**limit).fit(model := Model(made), ckpt_path=path)
            same(model.seen, whole[step:], (path, limit))


def lightning_resumes_from_a_validation():
    def fit(*callbacks, path=None):
        model, batches = Model(), loader(plain(), SIZE, shuffle=True)
        run = trainer(*callbacks, max_epochs=EPOCHS, val_check_interval=1)
        run.fit(model, batches, loader(plain(4), 2), ckpt_path=path)
        return model.seen

    whole = fit(saver("validated", save_on_train_epoch_end=False))
    for step in 2, 3, 4, 6:
        same(fit(path=f"validated/step={step}.ckpt"), whole[step:], step)


def lightning_goes_on_from_where_max_steps_stopped_it():
    seen, path = [], None
    for steps in 2, 4, 6, 9:
        model = Model(lambda: loader(plain(), SIZE, shuffle=True))
        trainer(saver(f"stopped-{steps}"), max_steps=steps).fit(model, ckpt_path=path)
        seen, path = seen + model.seen, f"stopped-{steps}/step={steps}.ckpt"
    same(seen, unbroken(plain()))


def lightning_validates_and_predicts_each_row_once():
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, batch_indices):
            written.append(batch_indices == [predictions])

    for make, rows in itertools.product((plain, streamed), (13, ROWS)):
        model, written = Model(lambda m=make, n=rows: loader(m(n), SIZE, num_workers=1)), []
        trainer().validate(model, model.make_loader(), verbose=False)
        same(of_both_ranks(model.validated), list(range(rows)))
        for given in None, model.make_loader():
            predicted = trainer(Writer("epoch")).predict(model, given)
            same(of_both_ranks(list(itertools.chain(*predicted))), list(range(rows)))
        same(written, [True, True])


def fabric_resumes_from_each_step_and_each_epochs_end():
    fabric = lightning.Fabric(accelerator="cpu", devices=2)
    fabric.launch()

    def train(make, path=None):
        batches = fabric.setup_dataloaders(loader(make(), SIZE, shuffle=True, num_workers=1))
        state, seen = {"batches": batches}, []
        if path:
            fabric.load(path, state)
        for _ in range(batches.state_dict()["epoch"], EPOCHS):
            for batch in batches:
                seen.append(listed(batch))
                if not path:
                    fabric.save(f"fabric/step-{len(seen)}", state)
            if not path:
                fabric.save(f"fabric/end-{len(seen)}", state)
        return seen

    for make in plain, streamed:
        same(train(make), whole := unbroken(make()))
        for kind, step in ("step", 2), ("step", 4), ("step", 6), ("end", 6):
            same(train(make, f"fabric/{kind}-{step}"), whole[step:], (kind, step))


def prepared(dataset, **options):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    return accelerator, accelerator.prepare(loader(dataset, SIZE, num_workers=1, **options))


def accelerate_resumes_by_its_state_and_by_skipping():
    for make in plain, streamed:
        (accelerator, batches), seen = prepared(make(), shuffle=True), []
        for _ in range(EPOCHS):
            for batch in batches:
                seen.append(listed(batch))
                accelerator.save_state(f"accelerate/step-{len(seen)}")
            accelerator.save_state(f"accelerate/end-{len(seen)}")
        accelerator.wait_for_everyone()
        same(seen, whole := unbroken(make()))
        for kind, step in ("step", 4), ("step", 6), ("end", 6):
            accelerator, batches = prepared(make(), shuffle=True)
            accelerator.load_state(path := f"accelerate/{kind}-{step}")
            epochs = range(batches.state_dict()["epoch"], EPOCHS)
            same([listed(batch) for _ in epochs for batch in batches], whole[step:], path)

            # accelerate's own examples skip after they load, by a count that they keep.
            accelerator.load_state(path)
            epoch, done = divmod(step, STEPS)
            passes = [accelerator.skip_first_batches(batches, done)] + [batches] * (2 - epoch)
            same([listed(batch) for each in passes for batch in each], whole[step:], path)

        accelerator.load_state("accelerate/step-3")
        passes = accelerator.skip_first_batches(batches, STEPS), batches
        same([listed(batch) for each in passes for batch in each], whole[3:6])

        accelerator, batches = prepared(make(), shuffle=True)
        batches.set_epoch(1)
        rest = iter(accelerator.skip_first_batches(batches, 1))
        same(listed(next(rest)), whole[4])
        accelerator.save_state("accelerate/again")
        accelerator.wait_for_everyone()
        accelerator.load_state("accelerate/again")
        same(list(map(listed, batches)), whole[5:6])


def accelerate_gathers_each_row_once_and_steps_at_an_epochs_end():
    for make, rows in itertools.product((plain, streamed), (12, 13, ROWS)):
        accelerator, batches = prepared(make(rows))
        gathered = [accelerator.gather_for_metrics(batch["n"]).tolist() for batch in batches]
        same(sorted(itertools.chain(*gathered)), list(range(rows)))
        same(len(gathered), len(batches))
    (accelerator, batches), stepped = prepared(plain(), shuffle=True), []
    for _ in batches:
        with accelerator.accumulate():
            stepped.append(accelerator.sync_gradients)
    same(stepped, [False, True, True])


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, n, noise=None):
        self.seen.append([n.tolist(), None if noise is None else noise.tolist()])
        return {"loss": self.weight.sum()}


def trained(kind, folder, path=None):
    rows = Pipe([{"n": n} for n in range(18)]).cache("dicts")
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=SIZE,
        save_steps=1,
        save_strategy="no" if path else "steps",
        dataloader_num_workers=1,
        disable_tqdm=True,
    )
    kind(model := Recorder(), arguments, train_dataset=rows).train(path)
    dist.barrier()
    return model.seen


def transformers_trainer_resumes_on_a_dataset_and_on_a_loader():
    class WithLoader(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader(plain(), SIZE, shuffle=True, num_workers=1))

    for kind in transformers.Trainer, WithLoader:
        whole = trained(kind, folder := kind.__name__)
        if kind is WithLoader:
            same(whole, unbroken(plain()))
        else:
            same(of_both_ranks([n for rows, _ in whole[:STEPS] for n in rows]), list(range(18)))
        for step in 4, 6:
            same(trained(kind, folder, f"{folder}/checkpoint-{step}"), whole[step:], step)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    for name in sys.argv[1:]:
        globals()[name]()
        dist.monitored_barrier(timeout=timedelta(seconds=120))
        if dist.get_rank() == 0:
            Path(name).touch()
    dist.destroy_process_group()
