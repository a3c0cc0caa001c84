"""The seam for transforms, and what turns the user's functions into one."""

from __future__ import annotations

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arrays import Indices, placeholder_rows
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._items.samples import Sample, as_sample, columns_of, items_of, samples_of, snapshot
from aioiter._items.stacking import spread
from aioiter._order.randomness import SampleSeeds

Transform: TypeAlias = Callable[[Sample, np.random.Generator], Any]

_RNG_NAMES = "rng", "generator"


class BatchTransform(ABC):
    """Changes many samples at once. A row's result must not depend on the other rows, or on earlier calls.

    If a subclass overrides `__call__` and inherits `transform_batch`, a batcher calls it with each sample instead.
    """

    # With True, a batcher may move it to worker processes unasked. With None, it moves only if another stage does.
    suits_processes: bool | None = False

    @abstractmethod
    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        """New columns from one or more sound rows. Those that prove bad are listed in the result's `errors`."""


def as_batch_transform(
    transform: Any, *, reports: bool = False, awaiting: Callable[[Any], BatchTransform] | None = None
) -> BatchTransform | None:
    """Combine a transform, a list of them, or None. With `reports`, an exception fails only the row that raised it."""
    stages: list[BatchTransform] = []
    for each in listed(transform):
        if is_awaited(each):
            if awaiting is None:
                raise TypeError("only a Batcher takes an async transform")
            stages.append(awaiting(with_rng(each)))
        elif _works_by_batch(each):
            stages.append(Isolating(each) if reports else each)
        elif callable(each):
            stages.append(EachSample(with_rng(each), Exception if reports else FormatError))
        else:
            raise TypeError(
                f"transform must be a function of a sample, or of (sample, rng), or a list of them, not {each!r}"
            )
    return Chain(stages) if len(stages) > 1 else next(iter(stages), None)


def with_rng(function: Callable[..., Any]) -> Transform:
    """Adapt `function` to be called with a sample and a generator, whether or not it takes the generator."""
    is_module = any(kind.__module__ == "torch.nn.modules.module" for kind in type(function).__mro__)
    try:
        parameters = inspect.signature(function.forward if is_module else function).parameters  # type: ignore[attr-defined]
    except (TypeError, ValueError):  # Some functions that are written in C have no signature.
        return function
    places = [each for each in parameters.values() if each.kind <= each.VAR_POSITIONAL]
    if len(places) < 2:
        takes_any = bool(places) and places[0].kind == places[0].VAR_POSITIONAL and not is_module
        keyword = next((name for name in _RNG_NAMES if name in parameters), None)
        return function if takes_any else partial(_call_with_sample, function, keyword)
    if places[1].default is not places[1].empty and places[1].name not in _RNG_NAMES:
        raise TypeError(
            f"a transform's second argument is its random generator, but {function!r:.80} has an optional "
            f"{places[1].name!r} there. Call that parameter rng, or pass `lambda sample: function(sample)`"
        )
    return function


def _call_with_sample(function: Callable[..., Any], keyword: str | None, sample: Any, rng: np.random.Generator) -> Any:
    return function(sample, **{keyword: rng} if keyword else {})


def listed(transform: Any) -> list[Any]:
    if transform is None:
        return []
    return list(transform) if isinstance(transform, list | tuple) else [transform]


def is_awaited(transform: Any) -> bool:
    return inspect.iscoroutinefunction(transform) or inspect.iscoroutinefunction(type(transform).__call__)


def _works_by_batch(transform: Any) -> bool:
    if not isinstance(transform, BatchTransform):
        return False
    latest = next(vars(kind) for kind in type(transform).__mro__ if {"transform_batch", "__call__"} & {*vars(kind)})
    return "transform_batch" in latest


@dataclass(frozen=True)
class EachSample(BatchTransform):
    """Calls a function on one sample after another."""

    function: Transform
    row_errors: type[Exception]  # These fail only their row. Any other exception fails the whole batch.

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        results: list[Sample | Exception] = []
        for row, sample in enumerate(items_of(columns)):
            cancel.raise_if_cancelled()
            try:
                results.append(result_for(sample, self.function(sample, seeds.rng(row))))
            except self.row_errors as error:
                results.append(error)
            except Exception as error:
                raise blamed(error, columns.key(row))  # noqa: B904
        return transformed(columns, results)


@dataclass(frozen=True)
class Isolating(BatchTransform):
    """If a transform raises on a batch, runs it again on each row alone, to find the rows at fault."""

    transform: BatchTransform

    @property
    def suits_processes(self) -> bool | None:  # type: ignore[override]
        return self.transform.suits_processes

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        unused = seeds.take(np.arange(len(columns)))
        try:
            return self.transform.transform_batch(columns, seeds, cancel)
        except Exception:
            cancel.raise_if_cancelled()

        def alone(row: Indices) -> Columns:
            return self.transform.transform_batch(columns.take(row), unused.take(row), cancel)

        return row_by_row(alone, columns.keys, cancel)


def row_by_row(work: Callable[[Indices], Columns], keys: Column, cancel: CancelToken) -> Columns:
    """`work` for each row alone, with whatever it raises as that row's error."""
    results: list[Sample | Exception] = []
    like = None
    for row in np.arange(len(keys))[:, None]:
        try:
            alone = work(row).completed()
            results.append(alone.errors[0] if alone.errors else samples_of(alone)[0])
            if not alone.errors:
                like = alone
        except Exception as error:
            cancel.raise_if_cancelled()
            results.append(error)
    columns = columns_of(results, like, keeps_types=True)
    return replace(columns, keys=[keys[row] if row in columns.errors else key for row, key in enumerate(columns.keys)])


def result_for(given: Any, result: Any) -> Sample:
    """What a transform has returned, as a sample that is safe to keep."""
    if result is None:
        raise TypeError("the transform returned None. It must return the sample; to leave some out, use a view")
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("the transform returned a coroutine; make the transform itself an `async def`")
    data, label, _ = as_sample(result)
    own_data, own_label, _ = as_sample(given)
    return Sample(data if data is own_data else snapshot(data), label if label is own_label else snapshot(label))


def blamed(error: Exception, key: Any) -> Exception:
    if isinstance(error, StopIteration | StopAsyncIteration):  # It would look like the end of the epoch.
        return RuntimeError(f"the transform raised {type(error).__name__} on key {key}")
    error.add_note(f"The transform was given the sample with key {key}.")
    return error


def transformed(before: Columns, results: Sequence[Sample | Exception]) -> Columns:
    """The results as columns, with the keys, the names and the layouts that still hold."""
    after = replace(columns_of(results, like=before), keys=before.keys)
    layouts = {}
    if any(before.roles.layouts.values()) and len(after.errors) < len(after):
        first = after.sound_rows()[:1]
        old, new = _shapes(before.take(first)), _shapes(after.take(first))
        # A layout outlives a transform if the shape does, or if the rank does and it moves the batch axis.
        for name, layout in before.roles.layouts.items():
            has_its_rank = layout and name in new and len(new[name]) == len(layout) - 1
            if layout and has_its_rank and (new[name] == old.get(name) or not layout.startswith("N")):
                layouts[name] = layout
    return replace(after, roles=after.roles._replace(layouts=layouts))


def _shapes(row: Columns) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, column in spread(row).fields.items():
        with contextlib.suppress(ValueError):  # A ragged list has no shape.
            shapes[name] = np.shape(column[0])
    return shapes


@dataclass(frozen=True)
class Chain(BatchTransform):
    """Runs transforms in turn. A row that one finds bad does not reach the next."""

    stages: Sequence[BatchTransform]

    @property
    def suits_processes(self) -> bool | None:  # type: ignore[override]
        verdicts = {stage.suits_processes for stage in self.stages}
        if False in verdicts:
            return False
        return True if True in verdicts else None

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        keys, rows = columns.keys, np.arange(len(columns))
        errors: dict[int, Exception] = {}
        for stage in self.stages:
            columns = stage.transform_batch(columns, seeds, cancel)
            if columns.errors:
                for row, error in columns.errors.items():
                    errors[int(rows[row])] = with_location(error, key=columns.key(row))
                if len(errors) == len(keys):
                    break
                sound = columns.sound_rows()
                columns, seeds, rows = columns.take(sound), seeds.take(sound), rows[sound]
        if errors:  # Each bad row gets a neighbour as its placeholder.
            columns = columns.take(placeholder_rows(rows, len(keys)))
        return replace(columns, keys=keys, errors=errors)
