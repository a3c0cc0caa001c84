"""A batch of tensors, and its way to a device."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from aioiter._core.batch import DataBatch


@dataclasses.dataclass(init=False, repr=False, eq=False)
class TensorBatch(DataBatch):
    """Lightning looks for tensors in the fields of a data class, and it and Accelerate move whatever has `to`."""

    data: list[Any]
    label: list[Any]

    def to(self, *arguments: Any, **keywords: Any) -> Self:
        """A batch in which each tensor has had `Tensor.to` called with these arguments."""
        return self._mapped(lambda tensor: tensor.to(*arguments, **keywords))

    def pin_memory(self) -> Self:
        """A batch whose tensors are in page-locked memory."""
        return self._mapped(torch.Tensor.pin_memory)

    def _mapped(self, change: Callable[[torch.Tensor], object]) -> Self:
        batch = copy.copy(self)
        batch.data, batch.label = (
            [change(entry) if torch.is_tensor(entry) else entry for entry in entries]
            for entries in (self.data, self.label)
        )
        return batch


def with_tensors(batch: DataBatch) -> TensorBatch:
    """The tensors share the arrays' memory."""
    result = TensorBatch.__new__(TensorBatch)
    vars(result).update(vars(batch), data=list(map(_tensor, batch.data)), label=list(map(_tensor, batch.label)))
    return result


def _tensor(entry: Any) -> Any:
    return torch.from_numpy(entry) if isinstance(entry, np.ndarray) and entry.dtype.kind in "biufc" else entry


class Transfer:
    """Takes batches to a device in two halves. Make it on the training thread, as each thread has its own GPU."""

    def __init__(self, device: torch.device | None, pins: bool) -> None:
        is_cuda = device is not None and device.type == "cuda"
        self._pins = (pins or is_cuda) and torch.cuda.is_available()
        index = device.index if device is not None and is_cuda else None
        self._gpu = torch.cuda.current_device() if index is None and (self._pins or is_cuda) else index
        self._device = torch.device(f"cuda:{self._gpu}") if is_cuda else device
        self._is_cuda = is_cuda

    def start(self, made: DataBatch) -> TensorBatch:
        """This runs on a worker, and returns once the copy is complete, so no memory is reused while it is read."""
        batch = with_tensors(made)
        if self._pins:
            with torch.cuda.device(self._gpu):
                batch = batch._mapped(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)
        if not self._is_cuda:
            return batch if self._device is None else batch.to(self._device)
        with torch.cuda.stream(stream := _side_stream(self._gpu)):
            moved = batch.to(self._device, non_blocking=True)
        stream.synchronize()
        return moved

    def finish(self, made: DataBatch) -> TensorBatch:
        """This runs on the training thread. A batch that was made before the loader had its batcher starts here."""
        batch = made if isinstance(made, TensorBatch) else self.start(made)
        if self._is_cuda:  # Otherwise the next copy could be given this memory while a kernel still reads it.
            batch._mapped(lambda tensor: tensor.record_stream(torch.cuda.current_stream(self._gpu)))
        return batch


@functools.cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """PyTorch keeps freed memory apart by stream, so all loaders share one."""
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]
