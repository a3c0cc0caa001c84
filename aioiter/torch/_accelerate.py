"""What Accelerate expects of a loader that it has prepared."""

from __future__ import annotations

import math
from typing import Any

import torch

from aioiter._batching.batcher import Batcher


class Accelerated:
    """Does for a prepared loader what Accelerate's own wrapper does for a DataLoader."""

    def __init__(self, accelerator: Any, *, places: bool) -> None:
        self._accelerator = accelerator
        self.device: torch.device | None = accelerator.device if places else None
        self.end_of_dataloader, self.remainder = False, 0
        self._is_active = False

    def options(self, batch_size: int, *, has_own_batches: bool) -> dict[str, Any]:
        """The batcher's arguments. Ranks that hold parts of one model count as one."""
        accelerator = self._accelerator
        mesh = getattr(accelerator, "torch_device_mesh", None)
        sharing = math.prod(mesh[name].size() for name in ("tp", "cp") if mesh and name in mesh.mesh_dim_names)
        world_size = accelerator.num_processes // sharing
        options = {"rank": accelerator.process_index // sharing, "world_size": world_size}
        if world_size > 1 and accelerator.even_batches:
            options["last_batch"] = "pad"  # Gathering needs equal shapes, and `gather_for_metrics` drops the filler.
        if accelerator.split_batches and world_size > 1:
            if has_own_batches:
                raise ValueError("split_batches cannot divide the batches of a batch_sampler")
            if batch_size % world_size:
                raise ValueError(f"with split_batches, batch_size must be a multiple of the {world_size} processes")
            options["batch_size"] = batch_size // world_size
        return options

    def begin(self) -> None:
        self.end()
        self.end_of_dataloader, self.remainder = False, 0
        self._is_active = True
        self._accelerator.gradient_state._add_dataloader(self)

    def delivered(self, batcher: Batcher, samples: int) -> None:
        """Mark the last batch. Gradient accumulation syncs there, and `gather_for_metrics` cuts it to `remainder`."""
        self.end_of_dataloader = batcher.peek() is None
        if self.end_of_dataloader and batcher.world_size > 1:
            counts = torch.tensor([samples], device=self._accelerator.device)
            self.remainder = int(self._accelerator.gather(counts).sum())
        elif self.end_of_dataloader and self._accelerator.num_processes == 1:
            self.remainder = samples  # Where each rank has a part of its own, nothing is cut.

    def end(self) -> None:
        if self._is_active:
            self._is_active = False
            self._accelerator.gradient_state._remove_dataloader(self)
