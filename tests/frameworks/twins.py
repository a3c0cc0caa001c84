"""Programs that run once with a DataLoader and once with a Loader. Each rank writes down what both gave."""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

from aioiter.torch import Loader, plug_into

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
COUNT = 22  # It leaves a short batch, but the ranks get equal shares, so a DataLoader repeats nothing.
PAIRS = TensorDataset(torch.arange(COUNT, dtype=torch.float32)[:, None] / COUNT, torch.arange(COUNT))


class OwnPart(IterableDataset):
    def __iter__(self):
        return (PAIRS[at] for at in range(RANK, COUNT, WORLD))


def of_all_ranks(values):
    gathered = [values]
    if WORLD > 1:
        torch.distributed.all_gather_object(gathered := [None] * WORLD, values)
    return sorted(value for each in gathered for value in each)


def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(1, 1)


def plain(kind):
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    results = {}
    for drop_last in False, True:
        loader = kind(PAIRS, 4, sampler=DistributedSampler(PAIRS), drop_last=drop_last, num_workers=drop_last * 2)
        batches = [labels.tolist() for _, labels in loader]
        seen = of_all_ranks([label for batch in batches for label in batch])
        results[f"drop_last={drop_last}"] = len(loader), len(batches), len(set(seen)), len(seen)
    return results


def lightning(kind):
    import lightning as pl
    from lightning.pytorch.strategies import ModelParallelStrategy

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = linear(), []

        def configure_model(self):
            pass

        def training_step(self, batch):
            inputs, labels = batch
            self.seen += labels.tolist()
            return self.layer(inputs).mean()

        def validation_step(self, batch, number, dataloader_idx=0):
            self.log("mean", batch[1].float().mean(), sync_dist=True)

        test_step = validation_step

        def predict_step(self, batch):
            return batch[1]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class WithHook(Model):
        def train_dataloader(self):
            return kind(PAIRS, batch_size=4, shuffle=True)

    def trainer(**options):
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        options = {"strategy": "ddp", "max_epochs": 2, **quiet, **options}
        return pl.Trainer(accelerator="cpu", devices=WORLD, **options)

    def fit(model, *loaders, **options):
        (fitting := trainer(**options)).fit(model, *loaders)
        return fitting.global_step, of_all_ranks(model.seen)

    def rounded(metrics):
        return [round(value, 4) for each in metrics for value in each.values()]

    half = torch.utils.data.Subset(PAIRS, range(10))
    fabric = pl.Fabric(accelerator="cpu", devices=WORLD, strategy="ddp")
    fabric.launch()
    results = {
        "fit": fit(Model(), kind(PAIRS, 4, True), kind(PAIRS, 4)),
        "hook": fit(WithHook()),
        "overfit": fit(Model(), kind(PAIRS, 4), overfit_batches=1)[0],
        "stream": fit(Model(), kind(OwnPart(), 4, **({"split": False} if kind is Loader else {}))),
        "validate": rounded(trainer().validate(Model(), [kind(PAIRS, 4), kind(half, 4)], verbose=False)),
        "test": rounded(trainer().test(Model(), kind(PAIRS, 4), verbose=False)),
        "predict": of_all_ranks(torch.cat(trainer().predict(Model(), kind(PAIRS, 4))).tolist()),
        "fabric": of_all_ranks(
            [int(y) for _, labels in fabric.setup_dataloaders(kind(PAIRS, 4, True)) for y in labels]
        ),
    }
    if WORLD > 1:
        trainer(strategy=ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)).fit(
            model := Model(), kind(PAIRS, 4)
        )
        results["tensor parallel"] = sorted(model.seen), len(set(of_all_ranks([str(model.seen)])))
    return results


def accelerate(kind):
    from accelerate import Accelerator

    accelerator, layer = Accelerator(cpu=True, gradient_accumulation_steps=2), linear()
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    model, optimiser, loader = accelerator.prepare(layer, optimiser, kind(PAIRS, 4 if WORLD > 1 else 5))
    steps, gathered = [], []
    with tempfile.TemporaryDirectory() as folder:
        folder = of_all_ranks([folder])[0]
        for number, (inputs, labels) in enumerate(loader):
            with accelerator.accumulate(model):
                accelerator.backward(model(inputs).mean())
                optimiser.step()
                optimiser.zero_grad()
            steps.append(accelerator.sync_gradients)
            gathered += accelerator.gather_for_metrics(labels).tolist()
            if number == 1:
                accelerator.save_state(folder)
        results = {"steps": steps, "gathered": gathered, "weight": round(layer.weight.item(), 5)}
        results["skipped"] = [labels.tolist() for _, labels in accelerator.skip_first_batches(loader, 1)]
        accelerator.wait_for_everyone()
        accelerator.load_state(folder)
        results["resumed"] = [labels.tolist() for _, labels in accelerator.skip_first_batches(loader, 2)]
        accelerator.wait_for_everyone()
    accelerator.state.device, device = torch.device("meta"), accelerator.device
    results["device"] = next(iter(accelerator.prepare(kind(PAIRS, 4))))[0].device.type if WORLD == 1 else None
    accelerator.state.device = device
    return results


def transformers(kind):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    rows = [{"input_ids": torch.arange(4) + at, "labels": torch.arange(4) + at} for at in range(COUNT)]
    config = GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)

    def run(checkpoint=None):
        torch.manual_seed(0)
        sizes = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "num_train_epochs": 2}
        arguments = TrainingArguments(
            f"out-{kind.__name__}",
            use_cpu=True,
            save_steps=1,
            train_sampling_strategy="sequential",
            disable_tqdm=True,
            **sizes,
        )
        count = lambda result: {"rows": len(result.label_ids)}  # noqa: E731
        trainer = Trainer(
            GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=count
        )
        if kind is Loader:
            plug_into(trainer, Loader(rows, 4), Loader(rows, 4))
        steps = trainer.train(checkpoint and f"{arguments.output_dir}/checkpoint-{checkpoint}").global_step
        metrics = trainer.evaluate()
        return steps, metrics["eval_rows"], round(metrics["eval_loss"], 5)

    whole = run()
    return {"whole": whole, "resumed": [run(step) == whole for step in (2, whole[0] - 1)]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    program = {each.__name__: each for each in (plain, lightning, accelerate, transformers)}[sys.argv[1]]
    Path(f"{RANK}.json").write_text(json.dumps([program(DataLoader), program(Loader)]))
    if WORLD > 1:
        torch.distributed.barrier()
    os._exit(0)
