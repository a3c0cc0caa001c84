"""A loader's arguments, and the batcher that they make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, default_convert

from aioiter._batching.batcher import Batcher
from aioiter._items.lists import ListsAsParts
from aioiter._items.transforms import listed
from aioiter._readers.reader import Reader
from aioiter._readers.sequence import is_sequence
from aioiter._shuffles.buffer import BufferShuffle
from aioiter._streams.stream import Stream
from aioiter._threads.future import Future
from aioiter._threads.turns import UserFunction
from aioiter.torch._batch import CollateFn
from aioiter.torch._samplers import SamplerOrder
from aioiter.torch._workers import InWorkers, TorchLauncher


@dataclass(frozen=True)
class Arguments:
    """`options` are the batcher's. A sampler is not among them, as its order holds the epoch that it has drawn."""

    source: Any
    options: Mapping[str, Any]
    sampler: Any = None
    has_batches: bool = False  # Whether the sampler gives whole batches of positions.
    collate_fn: Callable[[list[Any]], Any] | None = None
    launcher: TorchLauncher | None = None
    generator: torch.Generator | None = None
    timeout: float = 0
    device: torch.device | None = None
    pins: bool = False
    split: bool | None = None

    @property
    def is_one_pass(self) -> bool:
        source = self.source.source if isinstance(self.source, Batcher) else self.source
        return not is_sequence(source) or isinstance(self.options.get("shuffle"), BufferShuffle)

    def changed(self, sampler: Any = None, **options: Any) -> Arguments:
        """With another sampler or none, and other options. One that is None is left out."""
        has_batches = self.has_batches and sampler is self.sampler
        options = {name: value for name, value in {**self.options, **options}.items() if value is not None}
        return replace(self, options=options, sampler=sampler, has_batches=has_batches)

    def new_order(self) -> SamplerOrder | None:
        if self.sampler is None:
            return None
        return SamplerOrder(self.sampler, len(self.source), self.generator, has_batches=self.has_batches)

    def new_batcher(self, options: dict[str, Any], finish: Callable[[Any], Any], worker_seed: int) -> Batcher:
        """`options` are all of the batcher's, with those that the ranks and the framework decide."""
        source, stages = self.source, listed(options.pop("transform", None))
        if self.collate_fn is not None:
            options["collate"] = CollateFn(UserFunction(self.collate_fn), isinstance(source, Reader | Stream))
        if "collate" not in options:
            stages.append(ListsAsParts())
        if self.launcher is not None:
            launcher = replace(self.launcher, dataset=source, seed=worker_seed, order_seed=options["seed"])
            options |= {"workers": launcher.count, "processes": launcher}
            if isinstance(source, IterableDataset):
                source = InWorkers(options.pop("processes"), options["batch_size"])
        batcher = _TimedBatcher(source, transform=stages, finish=finish, **options)
        batcher.timeout = self.timeout or float("inf")
        return batcher


class _TimedBatcher(Batcher):
    timeout: float

    def _wait(self, future: Future[Any], started: float) -> None:
        future.wait(started + self.timeout - perf_counter())
        if not future.done():
            raise timed_out(self.timeout)


def timed_out(seconds: float) -> RuntimeError:
    return RuntimeError(f"DataLoader timed out after {seconds} seconds")


class _Checked(DataLoader[Any]):
    """PyTorch's own checks of the arguments."""

    def check_worker_number_rationality(self) -> None:
        pass


def checked_arguments(
    source: Any, theirs: dict[str, Any], options: dict[str, Any], device: Any, split: bool | None
) -> Arguments:
    """`theirs` are a DataLoader's arguments, and `options` a batcher's."""
    shuffle, size, collate_fn = theirs["shuffle"], theirs["batch_size"], theirs["collate_fn"]
    plain: dict[str, Any] = {
        **theirs,
        "dataset": [0],
        "shuffle": bool(shuffle) if isinstance(shuffle, int | None) else True,
    }
    checked = _Checked(**plain)
    options = {name: value for name, value in options.items() if value is not None}
    common: dict[str, Any] = {
        "device": None if device is None else torch.device(device),
        "pins": checked.pin_memory,
        "split": split,
    }
    if isinstance(source, Batcher):
        unset = theirs | {"pin_memory": False, "batch_size": size != 1}
        given = [name for name, value in unset.items() if value] + list(options)
        if given:
            name = given[0]
            raise TypeError(f"pass either a finished Batcher, or a source with the Batcher's arguments, such as {name}")
        return Arguments(source, {}, **common)

    sampler, batches, drops = theirs["sampler"], theirs["batch_sampler"], theirs["drop_last"]
    has_batches = batches is not None
    if type(batches) is BatchSampler:  # It is taken apart, so that its samples can be spread over ranks.
        sampler, size, drops = batches.sampler, batches.batch_size, batches.drop_last
        has_batches = False
    elif has_batches:
        sampler = batches
    if sampler is not None and not is_sequence(source):
        name = "sampler" if batches is None else "batch_sampler"
        raise ValueError(f"{name}= needs a data set with __len__ and __getitem__, unlike {type(source).__name__}")
    if drops and options.setdefault("last_batch", "discard") != "discard":
        raise TypeError("pass either drop_last=True or last_batch")
    if size is None:
        collate_fn = partial(_alone, collate_fn or default_convert)
    if collate_fn is not None and "collate" in options:
        raise TypeError("pass either collate_fn or collate, which needs a batch_size")
    options["batch_size"] = size or 1
    if shuffle is not None:
        options["shuffle"] = shuffle
    launcher = None
    if count := checked.num_workers:
        context, ahead = theirs["multiprocessing_context"], theirs["prefetch_factor"]
        init, persists = checked.worker_init_fn, checked.persistent_workers
        launcher = TorchLauncher(source, count, context, init, persists, ahead and ahead * count)
    return Arguments(
        source, options, sampler, has_batches, collate_fn, launcher, checked.generator, checked.timeout, **common
    )


def _alone(convert: Callable[[Any], Any], items: list[Any]) -> Any:
    return convert(items[0])
