"""Batches of tensors, with the structure that a DataLoader would give them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any, Self

import numpy as np
import torch

from aioiter._core.columns import value_bytes
from aioiter._items.batch import DataBatch, map_leaves
from aioiter._items.samples import Sample, is_absent, tuple_of
from aioiter._threads.turns import UserFunction


@dataclasses.dataclass(init=False, repr=False, eq=False)
class TensorBatch(DataBatch):
    """Lightning looks for tensors in the fields of a data class, and it and Accelerate move whatever has `to`."""

    data: list[Any]
    label: list[Any]

    def __getitem__(self, name: str | int | slice) -> Any:
        return super().__getitem__(name) if isinstance(name, str) else tuple(self)[name]

    def __len__(self) -> int:
        return len(self.data) if self._roles.data_type not in (None, dict) else 2

    def to(self, *arguments: Any, **keywords: Any) -> Self:
        """A batch in which each tensor has had `Tensor.to` called with these arguments."""
        return self.mapped(lambda each: each.to(*arguments, **keywords), "to")

    def pin_memory(self) -> Self:
        """A batch whose tensors are in page-locked memory."""
        return self.mapped(lambda each: each.pin_memory(), "pin_memory")

    def mapped(self, change: Callable[[Any], object], method: str) -> Self:
        batch = copy.copy(self)
        batch.data, batch.label, batch._lengths = map_tensors(change, (self.data, self.label, self._lengths), method)
        return batch


class DictBatch(dict[str, Any]):
    """A batch of dicts with no label. Libraries make a new one from its items, and that has only those."""

    origin: TensorBatch | None = None

    @classmethod
    def of(cls, origin: TensorBatch) -> Self:
        batch = cls(origin.items())
        batch.origin = origin
        return batch

    def __missing__(self, name: str) -> Any:
        if self.origin is None or name in self.origin.keys():  # noqa: SIM118
            raise KeyError(name)
        return self.origin[name]

    def __getattr__(self, name: str) -> Any:
        """`data`, `label`, `index`, `key` and the rest are those of the batch that this was made from."""
        if self.origin is None or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.origin, name)

    def trimmed(self) -> DictBatch:
        return self if self.origin is None or not self.origin.pad else self.of(self.origin.trimmed())

    def to(self, *arguments: Any, **keywords: Any) -> DictBatch:
        return self.mapped(lambda each: each.to(*arguments, **keywords), "to")

    def pin_memory(self) -> DictBatch:
        return self.mapped(lambda each: each.pin_memory(), "pin_memory")

    def mapped(self, change: Callable[[Any], object], method: str) -> DictBatch:
        changed: dict[int, object] = {}  # The items are also the origin's, and must be copied only once.

        def change_once(tensor: torch.Tensor) -> object:
            if id(tensor) not in changed:
                changed[id(tensor)] = change(tensor)
            return changed[id(tensor)]

        batch = DictBatch(map_tensors(change_once, dict(self), method))
        batch.origin = None if self.origin is None else self.origin.mapped(change_once, method)
        return batch


def map_tensors(change: Callable[[Any], object], value: Any, method: str) -> Any:
    """Change each tensor, and each other object that has this `method`, since that knows best which parts to change."""
    if isinstance(value, TensorBatch | DictBatch):
        return value.mapped(change, method)
    if hasattr(value, method):
        return change(value)
    if isinstance(value, _Collated):
        return _Collated(map_tensors(change, value.batch, method))
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        mapping.update({name: map_tensors(change, each, method) for name, each in value.items()})
        return mapping
    if isinstance(value, tuple):
        return tuple_of(type(value), [map_tensors(change, each, method) for each in value])
    if isinstance(value, list) and value and not set(map(type, value)) <= {bytes, str}:
        return [map_tensors(change, each, method) for each in value]
    return value


def with_tensors(batch: DataBatch) -> Any:
    """The tensors share the arrays' memory."""
    result = TensorBatch.__new__(TensorBatch)
    vars(result).update(vars(batch))
    result.data, result.label = ([map_leaves(_tensor, entry) for entry in part] for part in (batch.data, batch.label))
    result._lengths = map_leaves(_tensor, dict(batch._lengths))
    kind = batch._roles.data_type
    is_dict = kind is dict or (kind is None and len(batch.data) > 1)
    return DictBatch.of(result) if is_dict and (batch._roles.is_bare or not batch.label) else result


def _tensor(entry: Any) -> Any:
    if isinstance(entry, np.ndarray) and entry.dtype.kind in "biufc":
        return torch.from_numpy(entry)
    if isinstance(entry, list) and entry and all(isinstance(each, torch.Tensor) for each in entry):
        is_of_own_type = entry[0].dtype.itemsize <= 2 and entry[0].is_floating_point() and entry[0].dtype != torch.half
        if is_of_own_type or not entry[0].is_cpu:  # NumPy could not stack these.
            return torch.stack(entry)
    return entry


@dataclasses.dataclass(frozen=True)
class CollateFn:
    """A DataLoader's `collate_fn` as a batcher's `collate`. It gets each item in the form that its source gave."""

    function: UserFunction
    takes_samples: bool  # If so, it gets a reader's items as they are.
    takes_turns = True

    def __call__(self, samples: list[Sample], rng: np.random.Generator) -> tuple[Any, Any]:
        items = (
            samples
            if self.takes_samples
            else [data if is_absent(label) else (data, label) for data, label, _ in samples]
        )
        with self.function.turn() as collate:
            return _Collated(collate(items)), ()


@dataclasses.dataclass(frozen=True)
class _Collated:
    batch: Any

    @property
    def nbytes(self) -> int:
        return value_bytes(self.batch)


def is_collated(batch: Any) -> bool:
    """Whether the batch only carries what a `collate_fn` has made."""
    return isinstance(batch, TensorBatch) and bool(batch.data) and isinstance(batch.data[0], _Collated)
