"""`Loader` under the real Lightning. test_twins.py compares it with a DataLoader."""

import numpy as np
import pytest

import aioiter
from tests.support.running import indices, need

need("lightning", "frameworks")

import torch

from aioiter.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::torch", "ignore:::torchmetrics")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(5)


def loader(**options):
    return Loader(aioiter.ArrayReader(np.ones((20, 2), np.float32), np.arange(20)), 4, shuffle=True, **options)


def fit(folder, checkpoint=None, steps_a_checkpoint=None, **options):
    """The batches that a trainer gives its model, and the trainer."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            seen.append(batch)
            return self.layer(batch["data"]).mean()

        def validation_step(self, batch):
            self.log("mean", batch["label"].float().mean())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def train_dataloader(self):
            return loader()

        def val_dataloader(self):
            return loader()

    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=steps_a_checkpoint)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    seen, trainer = [], lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[saving], **quiet, **options)
    trainer.fit(Model(), ckpt_path=checkpoint and folder / checkpoint)
    return seen, trainer


def three_epochs():
    reference = loader(seed=5)
    return [batch for _ in range(3) for batch in indices(reference)]


def test_lightning_sees_inside_a_batch(tmp_path):
    from lightning.pytorch.utilities import move_data_to_device

    seen, trainer = fit(tmp_path, precision="bf16-true")
    assert (seen[0]["data"].dtype, seen[0]["label"].dtype) == (torch.bfloat16, torch.int64)
    assert seen[0].provide_label[0].dtype == np.int64 and trainer.callback_metrics["mean"] == 9.5
    assert move_data_to_device(seen[0], torch.device("meta"))["data"].is_meta


@pytest.mark.parametrize("reloads", [0, 1])
@pytest.mark.parametrize(("steps_a_checkpoint", "step"), [(None, 5), (1, 5), (1, 7)])
def test_each_epoch_has_its_own_order_and_a_resume_is_exact(tmp_path, reloads, steps_a_checkpoint, step):
    options = {"steps_a_checkpoint": steps_a_checkpoint, "reload_dataloaders_every_n_epochs": reloads}
    assert indices(fit(tmp_path, **options)[0]) == three_epochs()
    assert indices(fit(tmp_path, f"step={step}.ckpt", **options)[0]) == three_epochs()[step:]


def test_an_epoch_that_is_cut_short_is_not_continued(tmp_path):
    assert indices(fit(tmp_path, limit_train_batches=1)[0]) == three_epochs()[::5]
    assert indices(fit(tmp_path, "step=1.ckpt", limit_train_batches=1)[0]) == three_epochs()[5::5]


def trained(folder, make, checkpoint=None):
    """The positions in each step of three epochs, with a checkpoint after every step and every epoch."""
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            seen.append([each[1].tolist() for each in (batch.values() if isinstance(batch, dict) else [batch])])
            return self.layer.bias.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)
    at_the_end = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    seen, trainer = [], lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[saving, at_the_end], **quiet)
    trainer.fit(Model(), make(), ckpt_path=checkpoint)
    return seen


def pairs(count, **options):
    return Loader([(np.zeros(1), at) for at in range(count)], 4, **{"shuffle": True, **options})


LOADERS = {
    **{
        policy: lambda policy=policy: pairs(11, last_batch=policy) for policy in ("keep", "pad", "discard", "roll_over")
    },
    "cycled": lambda: {"short": pairs(6), "long": pairs(14)},
    "one pass": lambda: pairs(11, shuffle=aioiter.BufferShuffle(5)),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_a_resume_from_every_checkpoint(tmp_path, kind):
    whole = trained(tmp_path, LOADERS[kind])
    for step in range(1, len(whole)):
        assert trained(tmp_path / "again", LOADERS[kind], tmp_path / f"step={step}.ckpt") == whole[step:], step
    for epoch in range(2):
        rest = trained(tmp_path / "again", LOADERS[kind], tmp_path / f"epoch={epoch}.ckpt")
        assert rest == whole[(epoch + 1) * len(whole) // 3 :], epoch
    if kind == "roll_over":  # Lightning keeps to the first epoch's length, which only delays the rest.
        plain = pairs(11, last_batch="roll_over", seed=5)
        assert whole == [[batch.index.tolist()] for _ in range(3) for batch in plain][: len(whole)]
    if kind == "cycled":
        assert len({str([step[0] for step in whole[at : at + 2]]) for at in range(0, 12, 2)}) == 6
