"""What Lightning, Accelerate and Transformers expect of a DataLoader, beyond iterating."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from aioiter._batching.batcher import Batcher

if TYPE_CHECKING:
    from aioiter.torch._loader import Loader
    from aioiter.torch._position import Position


class OwnSampler:
    """Frameworks announce epochs to it. They also hand it to a new loader, perhaps wrapped, to tell that its ranks."""

    def __init__(self, position: Position) -> None:
        self.position = position

    def set_epoch(self, epoch: int) -> None:
        self.position.epochs.announced = epoch

    def __len__(self) -> int:
        source = self.position.source
        return len(source) if hasattr(source, "__len__") else 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


def own_sampler_in(sampler: Any) -> OwnSampler | None:
    inner = getattr(getattr(sampler, "dataset", None), "_sampler", sampler)  # Lightning's wrappers keep it there.
    return inner if isinstance(inner, OwnSampler) else None


class Tickets:
    """A `batch_sampler` and a `collate_fn` with which a plain DataLoader gives the loader's own batches.

    Accelerate's `skip_first_batches` builds one, and passes over the first tickets. A ticket is an empty list of
    positions, so the data set is not asked for anything.
    """

    def __init__(self, sampler: Any, batch_size: int = 1, drop_last: bool = False) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._loop: Iterator[Any] | None = None
        self._step = 0

    def set_epoch(self, epoch: int) -> None:
        self.sampler.position.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.sampler.position.batcher)

    def __iter__(self) -> Iterator[list[int]]:
        self._loop = None
        for self._step in itertools.count():
            yield []

    def redeem(self, nothing: list[Any]) -> Any:
        """At the end this raises `StopIteration`, which the DataLoader passes on."""
        if self._loop is None:
            self._loop = self.sampler.position.loop(from_step=self._step)
        return next(self._loop)


class Accelerated:
    """Does for a prepared loader what Accelerate's own wrapper does for a DataLoader."""

    def __init__(self, accelerator: Any, *, places: bool) -> None:
        self._accelerator = accelerator
        self.device: torch.device | None = accelerator.device if places else None
        self.end_of_dataloader, self.remainder = False, 0
        self._is_active = False

    def options(self, batch_size: int) -> dict[str, Any]:
        """The batcher's arguments. Ranks that hold parts of one model count as one."""
        accelerator = self._accelerator
        mesh = getattr(accelerator, "torch_device_mesh", None)
        sharing = math.prod(mesh[name].size() for name in ("tp", "cp") if mesh and name in mesh.mesh_dim_names)
        world_size = accelerator.num_processes // sharing
        options = {"rank": accelerator.process_index // sharing, "world_size": world_size}
        if world_size > 1 and accelerator.even_batches:
            options["last_batch"] = "pad"  # Gathering needs equal shapes, and `gather_for_metrics` drops the filler.
        if accelerator.split_batches:
            if batch_size % world_size:
                raise ValueError(f"with split_batches, batch_size must be a multiple of the {world_size} processes")
            options["batch_size"] = batch_size // world_size
        return options

    def begin(self) -> None:
        self.end()
        self.end_of_dataloader, self.remainder, self._is_active = False, 0, True
        self._accelerator.gradient_state._add_dataloader(self)

    def delivered(self, batcher: Batcher, samples: int) -> None:
        """Accumulation steps at the last batch, which `gather_for_metrics` cuts to the samples of all ranks."""
        self.end_of_dataloader = batcher.peek() is None
        if self.end_of_dataloader:
            counts = torch.tensor([samples], device=self._accelerator.device)
            self.remainder = int(self._accelerator.gather(counts).sum()) if batcher.world_size > 1 else samples

    def end(self) -> None:
        if self._is_active:
            self._is_active = False
            self._accelerator.gradient_state._remove_dataloader(self)


def plug_into(trainer: Any, train: Loader | None = None, evaluation: Loader | None = None) -> None:
    """Have a Hugging Face `Trainer` take its batches from loaders.

    Args:
        trainer: The trainer. Its own batch sizes and collator are not used for these.
        train: The loader for `train()`.
        evaluation: The loader for `evaluate()`, unless that is given a data set.
    """
    if train is not None:
        trainer.train_dataset = train.dataset
        trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(train)
    if evaluation is not None:
        trainer.eval_dataset, usual = evaluation.dataset, trainer.get_eval_dataloader

        def get_eval_dataloader(dataset: Any = None) -> Any:
            is_ours = dataset is None or dataset is evaluation.dataset
            return trainer.accelerator.prepare(evaluation) if is_ours else usual(dataset)

        trainer.get_eval_dataloader = get_eval_dataloader
