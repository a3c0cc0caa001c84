"""A job for two ranks, whose loaders are made before the process group. Each rank writes down what it saw."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

import aioiter
from aioiter.torch import Loader

reader = aioiter.ArrayReader(np.ones((101, 2), np.float32), np.arange(101))
train, validation = Loader(reader, 8, shuffle=True), Loader(reader, 8)
seen = {"train": [], "validation": []}


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            seen["train"] += batch.trimmed()["label"].tolist()
            return self.layer(batch["data"]).mean()

        def validation_step(self, batch):
            seen["validation"] += batch.trimmed()["label"].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
    trainer.fit(Model(), train, validation)


def with_accelerate():
    import accelerate

    accelerator, layer = accelerate.Accelerator(cpu=True), torch.nn.Linear(2, 1)
    model, optimiser, *loaders = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), 0.1), train, validation)
    for name, loader in zip(seen, loaders, strict=True):
        for batch in loader:
            batch = accelerate.utils.send_to_device(batch, accelerator.device)
            seen[name] += batch.trimmed()["label"].tolist()
            accelerator.backward(model(batch["data"]).mean())
            optimiser.step()


{"lightning": with_lightning, "accelerate": with_accelerate}[sys.argv[1]]()
Path(f"{torch.distributed.get_rank()}.json").write_text(json.dumps(seen))
torch.distributed.barrier()
os._exit(0)
