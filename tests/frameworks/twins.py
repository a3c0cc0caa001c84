"""One matrix of arguments and data sets, which each framework runs with a DataLoader and with a Loader.

Each rank writes down what both gave.
"""

import itertools
import json
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import torch
from torch.utils import data
from torch.utils.data import DataLoader

import aioiter
from aioiter.torch import Loader, plug_into

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
COUNT = 22  # It leaves a short batch, but the ranks get equal shares, so a DataLoader repeats nothing.
ROWS = [{"row": row, "labels": row % 2} for row in range(COUNT)]


class Rows(data.Dataset):
    def __len__(self):
        return COUNT

    def __getitem__(self, position):
        return ROWS[position]


class OwnPart(data.IterableDataset):
    def __iter__(self):
        return iter(ROWS[RANK::WORLD])


class Rotating(data.Sampler):
    epoch = 0

    def __len__(self):
        return COUNT

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return ((row + self.epoch) % COUNT for row in range(COUNT))


class OwnBatches(data.BatchSampler):
    """Lightning cannot make a DataLoader again that has a plain one."""


def stored():
    aioiter.write(ROWS, path := Path(tempfile.mkdtemp(dir=".")) / "rows.jsonl")
    return aioiter.dataset(path)


def seeded():
    return torch.Generator().manual_seed(1)


def doubled(rows):
    return data.default_collate([row | {"labels": 2 * row["labels"]} for row in rows])


SOURCES = {"list": lambda: ROWS, "data set": Rows, "files": stored}
# These are by position, from `batch_size` on, and then by name.
ARGUMENTS = {
    "in order": lambda: ((4,), {}),
    "one by one": lambda: ((), {}),
    "shuffled": lambda: ((), {"batch_size": 4, "shuffle": True}),
    "drop_last": lambda: ((4,), {"drop_last": True, "collate_fn": doubled}),
    "workers": lambda: ((4,), {"num_workers": 1, "prefetch_factor": 1, "persistent_workers": True, "timeout": 60}),
    "own sampler": lambda: ((4,), {"sampler": Rotating()}),
    "seeded sampler": lambda: ((4,), {"sampler": data.SubsetRandomSampler(range(2, 18), seeded())}),
    "distributed": lambda: ((4,), {"sampler": data.DistributedSampler(ROWS, WORLD, RANK)}),
    "batch sampler": lambda: ((), {"batch_sampler": data.BatchSampler(Rotating(), 4, False)}),
    "own batches": lambda: ((), {"batch_sampler": OwnBatches(Rotating(), 4, False)}),
    "global sampler": lambda: ((4, None, data.WeightedRandomSampler(range(COUNT), 16)), {}),
    "shared generator": lambda: ((4, None, data.RandomSampler(ROWS, generator=(one := seeded()))), {"generator": one}),
    "list": lambda: ((4, False, [5, -1, 5, 0], None, 0, doubled), {"in_order": False}),
    "lists": lambda: ((), {"batch_sampler": [[5, 1], [0, 7], [9, 1], [3, 2]]}),
    "uneven lists": lambda: ((), {"batch_sampler": [[5], [0, 7, 2], [9, 1]]}),
    "unbatched": lambda: ((None,), {}),
}


def cases(kind, *names):
    """What makes each loader. The sources take turns."""

    def make(name, source):
        torch.manual_seed(0)
        by_position, by_name = ARGUMENTS[name]()
        return kind(source(), *by_position, **by_name)

    turns = zip(names or ARGUMENTS, itertools.cycle(SOURCES.values()))
    return {name: partial(make, name, source) for name, source in turns}


def of_all_ranks(values):
    gathered = [values]
    if WORLD > 1:
        torch.distributed.all_gather_object(gathered := [None] * WORLD, values)
    return sorted(value for each in gathered for value in each)


def rows_of(batch):
    return torch.as_tensor(batch["row"]).reshape(-1).tolist()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, row, labels):
        self.seen += row.tolist() * self.training
        return {"loss": ((row * self.weight / COUNT - labels) ** 2).mean(), "logits": row + 0 * self.weight}


def plain(kind):
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    results = {}
    for name, make in cases(kind).items():
        loader = make()
        if WORLD > 1 and name in ("in order", "one by one", "shuffled", "drop_last", "workers", "unbatched"):
            continue  # Here only a Loader shares the samples.
        results[name] = [len(loader)]
        for epoch in 3, 4:
            if name in ("own sampler", "distributed"):
                loader.sampler.set_epoch(epoch)
            batches = [rows_of(batch) for batch in loader]
            results[name].append(sorted(itertools.chain(*batches)) if name == "shuffled" else batches)
        results[name].append(None if name in ("shuffled", "workers") else torch.rand(()).item())
    return results


def lightning(kind):
    import lightning as pl
    from lightning.pytorch.strategies import ModelParallelStrategy

    class Module(pl.LightningModule):
        def __init__(self, make=None):
            super().__init__()
            self.model, self.make = Model(), make

        def configure_model(self):
            pass

        def train_dataloader(self):
            return self.make()

        predict_dataloader = train_dataloader

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch, number, dataloader_idx=0):
            self.log("mean", batch["row"].float().mean(), sync_dist=True, batch_size=len(batch["row"]))

        def predict_step(self, batch):
            return rows_of(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Writer(pl.pytorch.callbacks.BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, batch_indices):
            self.written = predictions, batch_indices[0]

    def trainer(**options):
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        options = {"strategy": "ddp", "max_epochs": 2, **quiet, **options}
        return pl.Trainer(accelerator="cpu", devices=WORLD, **options)

    def fit(module, *loaders, **options):
        (fitting := trainer(**options)).fit(module, *loaders)
        return fitting.global_step, of_all_ranks(module.model.seen)

    def predict(module, *loaders):
        trainer(callbacks=[writer := Writer("epoch")]).predict(module, *loaders)
        assert writer.written[0] == writer.written[1]
        return of_all_ranks(list(itertools.chain(*writer.written[0])))

    fabric = pl.Fabric(accelerator="cpu", devices=WORLD, strategy="ddp")
    fabric.launch()
    results = {}
    names = "in order", "one by one", "shuffled", "workers", "own sampler", "seeded sampler", "distributed"
    for name, make in cases(kind, *names, "own batches").items():
        results[name] = fit(Module(), make()), fit(Module(make)), predict(Module(), make())
    odd = partial(kind, ROWS[:-1], drop_last=True, batch_size=4)
    halves = [kind(ROWS, 4), kind(ROWS[:10], 4)]
    results |= {
        "drop_last": (fit(Module(odd))[0], predict(Module(), odd()), predict(Module(odd))),
        "alone": predict(Module(), kind(ROWS[:-1])),
        "overfit": fit(Module(), kind(ROWS[:4], 4, True), overfit_batches=1),
        "stream": fit(Module(), kind(OwnPart(), 4, **({"split": False} if kind is Loader else {}))),
        "validate": [
            round(value, 4) for each in trainer().validate(Module(), halves, verbose=False) for value in each.values()
        ],
        "fabric": of_all_ranks(
            [row for batch in fabric.setup_dataloaders(kind(ROWS, 4, True)) for row in rows_of(batch)]
        ),
    }
    if WORLD > 1:
        strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
        trainer(strategy=strategy).fit(module := Module(), kind(ROWS, 4))
        results["tensor parallel"] = sorted(module.model.seen), len(set(of_all_ranks([str(module.model.seen)])))
    return results


def accelerate(kind):
    from accelerate import Accelerator

    def epoch(loader):
        steps, gathered = [], []
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimiser.step()
                optimiser.zero_grad()
            steps.append(accelerator.sync_gradients)
            gathered += accelerator.gather_for_metrics(batch["row"]).tolist()
        return steps, gathered

    results = {}
    for name, make in cases(
        kind, "in order", "one by one", "drop_last", "own sampler", "batch sampler", "lists"
    ).items():
        accelerator, inner = Accelerator(cpu=True, gradient_accumulation_steps=2), Model()
        model, optimiser, loader = accelerator.prepare(inner, torch.optim.SGD(inner.parameters(), 0.1), make())
        results[name] = [epoch(loader), epoch(loader), round(inner.weight.item(), 5)]
        if name == "in order":
            folder = of_all_ranks([tempfile.mkdtemp(dir=".")])[0]
            for _ in zip(range(2), loader, strict=False):
                accelerator.save_state(folder)
            accelerator.wait_for_everyone()
            results["skipped"] = list(map(rows_of, accelerator.skip_first_batches(loader, 1)))
            accelerator.load_state(folder)
            results["resumed"] = list(map(rows_of, accelerator.skip_first_batches(loader, 2)))
    torch.manual_seed(RANK)
    results["ranks agree"] = sorted(epoch(accelerator.prepare(kind(ROWS, 4, sampler=data.RandomSampler(ROWS))))[1])
    own = accelerator.prepare(Loader(OwnPart(), 4, split=False)) if kind is Loader else DataLoader(OwnPart(), 4)
    results["own parts"] = [accelerator.gather_for_metrics(batch["row"]).tolist() for batch in own]
    accelerator.state.device, device = torch.device("meta"), accelerator.device
    results["device"] = next(iter(accelerator.prepare(kind(ROWS, 4))))["row"].device.type if WORLD == 1 else None
    accelerator.state.device = device
    return results


def transformers(kind):
    from transformers import Trainer, TrainingArguments

    def run(source, group, checkpoint=None):
        sizes = dict.fromkeys(
            ["per_device_train_batch_size", "per_device_eval_batch_size"], 4 if kind is DataLoader else 7
        )
        arguments = TrainingArguments(
            f"out-{kind.__name__}",
            use_cpu=True,
            num_train_epochs=2,
            learning_rate=0.1,
            gradient_accumulation_steps=group,
            logging_steps=1,
            save_steps=1,
            train_sampling_strategy="sequential",
            disable_tqdm=True,
            **sizes,
        )
        sets = {"all": source, "some": ROWS[:10]}
        trainer = Trainer(model := Model(), arguments, train_dataset=source, eval_dataset=sets)
        if kind is Loader:
            plug_into(trainer, Loader(source, 4), {name: Loader(each, 4) for name, each in sets.items()})
        trainer.train(checkpoint and f"{arguments.output_dir}/checkpoint-{checkpoint}")
        trainer.accelerator.wait_for_everyone()
        logged = [
            [round(each[name], 4) for name in ("loss", "epoch", "learning_rate")]
            for each in trainer.state.log_history[:-1]
        ]
        losses = [round(value, 5) for name, value in trainer.evaluate().items() if name.endswith("loss")]
        other = trainer.predict(ROWS[3:]).predictions.tolist()
        return model.seen, logged, losses, trainer.predict(source).predictions.tolist(), other

    return {
        name: [run(source(), group, checkpoint) for checkpoint in (None, 2, 3)]
        for (name, source), group in zip(SOURCES.items(), (1, 2, 1), strict=True)
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    program = {each.__name__: each for each in (plain, lightning, accelerate, transformers)}[sys.argv[1]]
    Path(f"{RANK}.json").write_text(json.dumps([program(DataLoader), program(Loader)]))
    if WORLD > 1:
        torch.distributed.barrier()
    os._exit(0)
