"""From a step's rows to its batch: transform them, deal with bad ones, and lay them out."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from aioiter._batching.steps import Delivery, Step
from aioiter._batching.transforms import Transformer
from aioiter._core.arrays import Indices
from aioiter._core.batch import DataBatch, DataDesc
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, with_location

_log = logging.getLogger("aioiter")


class Assembler:
    def __init__(self, transformer: Transformer | None, skips: bool) -> None:
        self.transformer, self.skips = transformer, skips
        self.template: Columns | None = None  # no rows, but the finished inputs' shapes and types
        self._logged: set[int] = set()

    def assemble(
        self,
        step: Step,
        rows: Columns,
        place: Callable[[int], dict[str, Any]],
        find_template: Callable[[], Columns | None],
        *,
        alone: bool = False,
    ) -> Delivery:
        """`place` tells where a position is stored. `find_template` serves a batch that has no good row."""
        failures: dict[int, FormatError] = {}
        raw_bytes, started = rows.nbytes, perf_counter()
        rows, good = _drop_bad(rows, np.arange(len(rows)), step, place, failures)
        if self.transformer and len(good):
            rows = self.transformer.apply(rows, step.epochs[good], step.positions[good], alone=alone)
            rows, good = _drop_bad(rows, good, step, place, failures)
        size, pad, carried, index = len(step.positions), step.cut.pad, step.cut.carried, step.positions.copy()
        skipped: tuple[FormatError, ...] = ()
        if failures:
            template = find_template() if self.skips and not len(good) else rows
            if not self.skips or template is None:
                raise failures[min(failures)]
            skipped = tuple(self._log(int(index[row]), failures[row]) for row in sorted(failures) if row < size - pad)
            pad, carried = pad + len(skipped), int(good.searchsorted(carried))
            if len(good):
                filled = np.arange(size) % len(good)
                rows, index = rows.take(filled), index[good[filled]]
            else:
                rows = template.blanks(size)
        if self.template is None:
            self.template = rows.blanks(0)
        (data, provide_data), (label, provide_label) = _lay_out(rows.data, rows), _lay_out(rows.label, rows)
        batch = DataBatch(data, label, pad, index, None, provide_data, provide_label, carried)
        batch_bytes = rows.nbytes if self.transformer or failures else raw_bytes
        seconds = perf_counter() - started if self.transformer else 0
        return Delivery(
            step.cut.after, batch, skipped, size - pad, batch_bytes, max(raw_bytes, batch_bytes), 0, seconds
        )

    def _log(self, position: int, error: FormatError) -> FormatError:
        """Here, as a log handler may block. Lazy for each record, as it may be read ahead more than once."""
        if position not in self._logged:
            self._logged.add(position)
            _log.warning("skipping a bad record: %s", error)
        return error


def _drop_bad(
    rows: Columns, good: Indices, step: Step, place: Callable[[int], dict[str, Any]], failures: dict[int, FormatError]
) -> tuple[Columns, Indices]:
    """`good` says which of the step's rows `rows` are. The bad ones move to `failures`."""
    if not rows.errors:
        return rows, good
    for row, error in rows.errors.items():
        failures[int(good[row])] = with_location(error, key=rows.key(row), **place(int(step.positions[good[row]])))
    kept = np.delete(np.arange(len(rows)), list(rows.errors))
    return rows.take(kept), good[kept]


def _lay_out(columns: dict[str, Column], rows: Columns) -> tuple[list[Any], list[DataDesc]]:
    entries = []
    for name, column in columns.items():
        if axis := DataDesc.get_batch_axis(rows.layouts.get(name)):
            column = np.moveaxis(np.asarray(column), 0, axis)
        entries.append(column if isinstance(column, list) else np.ascontiguousarray(column))
    return entries, describe(columns, rows, len(rows))


def describe(columns: dict[str, Column], rows: Columns, batch_size: int) -> list[DataDesc]:
    descriptors = []
    for name, column in columns.items():
        shape, dtype = ((), object) if isinstance(column, list) else (column.shape[1:], column.dtype)
        descriptors.append(_descriptor(name, batch_size, shape, dtype, rows.layouts.get(name)))
    return descriptors


@functools.lru_cache(64)
def _descriptor(name: str, batch_size: int, shape: tuple[int, ...], dtype: Any, layout: str | None) -> DataDesc:
    axis = DataDesc.get_batch_axis(layout)
    return DataDesc(name, (*shape[:axis], batch_size, *shape[axis:]), dtype, layout)
