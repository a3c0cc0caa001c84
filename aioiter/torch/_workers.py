"""`num_workers`: worker processes that start as a DataLoader's do, and look like those from within."""

from __future__ import annotations

import os
import random
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from aioiter._order.randomness import random_words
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
    batches_ahead: int | None
    seed: int = 0
    order_seed: int = 0
    _epoch: int = 0
    passes_function = True

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def base_seed(self) -> int:
        """As in a DataLoader, a worker's own seed is this plus its number, and is new in each epoch."""
        return int(random_words(1, "workers", self.order_seed + self.seed, self._epoch)[0]) >> 2

    def start(self, channel: socket.socket, number: int, function: Callable[[Any], Any]) -> Process:
        context = self.context if hasattr(self.context, "Process") else torch.multiprocessing.get_context(self.context)
        load = partial(_prepare, self, number, function)
        process = context.Process(target=serve, args=(channel, os.getpid(), load), daemon=True)
        process.start()
        return _Child(process)


def _prepare(launcher: TorchLauncher, number: int, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    torch.set_num_threads(1)
    seed = launcher.base_seed() + number
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    # PyTorch has no public way to make `get_worker_info` answer.
    info = torch_worker.WorkerInfo(id=number, num_workers=launcher.count, seed=seed, dataset=launcher.dataset)
    torch_worker._worker_info = info
    if launcher.init is not None:
        launcher.init(number)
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
        self._launcher, self._generator = launcher, torch.Generator()
        self._chunks = torch.utils.data.DataLoader(
            launcher.dataset,
            batch_size,
            num_workers=launcher.count,
            collate_fn=list,
            worker_init_fn=launcher.init,
            multiprocessing_context=launcher.context,
            generator=self._generator,
            prefetch_factor=launcher.batches_ahead and launcher.batches_ahead // launcher.count,
            persistent_workers=launcher.is_persistent,
        )

    def __iter__(self) -> Iterator[Any]:
        self._generator.manual_seed(self._launcher.base_seed())
        for chunk in self._chunks:
            yield from chunk
