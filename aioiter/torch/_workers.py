"""`num_workers`: worker processes that start as a DataLoader's do, and look like those from within."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data._utils import worker as torch_worker

from aioiter._processes.pool import Launcher, Process
from aioiter._processes.worker import serve


@dataclass
class TorchLauncher(Launcher):
    """Under `fork`, the data set is neither pickled nor copied. Workers start again each epoch, to see changes."""

    dataset: Any
    count: int
    context: Any
    init: Callable[[int], None] | None
    is_persistent: bool
    passes_function = True

    def start(self, channel: socket.socket, number: int, function: Callable[[Any], Any]) -> Process:
        context = self.context if hasattr(self.context, "Process") else torch.multiprocessing.get_context(self.context)
        load = partial(_prepare, self.dataset, number, self.count, self.init, function)
        process = context.Process(target=serve, args=(channel, os.getpid(), load), daemon=True)
        process.start()
        return _Child(process)


def _prepare(dataset: Any, number: int, count: int, init: Any, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    torch.set_num_threads(1)
    # PyTorch has no public way to make `get_worker_info` answer.
    info = torch_worker.WorkerInfo(id=number, num_workers=count, seed=torch.initial_seed() + number, dataset=dataset)
    torch_worker._worker_info = info
    if init is not None:
        init(number)
    return function


@dataclass
class _Child:
    process: Any

    def kill(self) -> None:
        self.process.kill()

    def wait(self) -> None:
        self.process.join()

    def poll(self) -> int | None:
        return self.process.exitcode  # type: ignore[no-any-return]


class InWorkers:
    """The items of an `IterableDataset`, which PyTorch's own workers take from it a batch at a time."""

    def __init__(self, launcher: TorchLauncher, batch_size: int) -> None:
        self._chunks = torch.utils.data.DataLoader(
            launcher.dataset,
            batch_size,
            num_workers=launcher.count,
            collate_fn=list,
            worker_init_fn=launcher.init,
            multiprocessing_context=launcher.context,
            persistent_workers=launcher.is_persistent,
        )

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._chunks:
            yield from chunk
