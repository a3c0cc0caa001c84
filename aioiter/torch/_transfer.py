"""A batch's way to a device."""

from __future__ import annotations

import functools
from functools import partial
from typing import Any

import torch

from aioiter._items.batch import DataBatch
from aioiter.torch._batch import map_tensors, with_tensors


class Transfer:
    """Takes batches to a device in two halves: one on a worker, and one on the training thread."""

    def __init__(self, device: torch.device | None, pins: bool) -> None:
        self.device, self._wants_pins = device, pins
        self._target, self._pins = device, False
        self._gpu: int | None = None

    def choose_gpu(self) -> None:
        """Call this on the training thread, as each thread has a current GPU of its own."""
        device = self.device
        is_cuda = device is not None and device.type == "cuda"
        self._pins = (self._wants_pins or is_cuda) and torch.cuda.is_available()
        index = device.index if device is not None and is_cuda else None
        self._gpu = torch.cuda.current_device() if index is None and (self._pins or is_cuda) else index
        self._target = torch.device(f"cuda:{self._gpu}") if is_cuda else device

    def start(self, made: DataBatch) -> Any:
        """This returns once the copy is complete, so no memory is reused while it is read."""
        batch, target = with_tensors(made), self._target
        if self._gpu is None:
            return batch if target is None else map_tensors(partial(_sent_ahead, target), batch, "to")
        # A worker's current GPU is number 0. Outside this block, leaving a stream would make a context there.
        with torch.cuda.device(self._gpu):
            if self._pins:
                batch = map_tensors(_pinned, batch, "pin_memory")
            if target is not None:
                with torch.cuda.stream(stream := _side_stream(self._gpu)):
                    batch = map_tensors(partial(_sent_ahead, target), batch, "to")
                stream.synchronize()
        return batch

    def arrive(self, batch: Any) -> Any:
        return batch if self._target is None else map_tensors(self._arrived, batch, "to")

    def _arrived(self, value: Any) -> Any:
        """An object with a `to` of its own hides its tensors, so it cannot be copied on another stream."""
        if not isinstance(value, torch.Tensor):
            return value.to(self._target)
        if value.is_cuda:  # Otherwise the next copy could be given this memory while a kernel still reads it.
            value.record_stream(torch.cuda.current_stream(self._gpu))
        return value


def _pinned(value: Any) -> Any:
    return value if isinstance(value, torch.Tensor) and not value.is_cpu else value.pin_memory()


def _sent_ahead(target: torch.device, value: Any) -> Any:
    return value.to(target, non_blocking=target.type == "cuda") if isinstance(value, torch.Tensor) else value


@functools.cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """PyTorch keeps freed memory apart by stream, so all loaders share one."""
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]
