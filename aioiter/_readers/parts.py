"""Sources that lie end to end: which part a position is in, and the facts of the whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.read_plan import for_records
from aioiter._readers.description import Description, Fingerprint, Sequences, as_formerly

_BLOCK_BYTES = 512 << 10


def by_part(edges: Indices, positions: Indices) -> Iterator[tuple[int, Indices, Indices]]:
    """Each part that has some of the positions, which rows those are, and their positions in the part."""
    numbers = edges.searchsorted(positions, "right") - 1
    order = numbers.argsort(kind="stable")
    for run in equal_runs(numbers[order]):
        number = int(numbers[order[run.start]])
        yield number, order[run], positions[order[run]] - edges[number]


def described_together(parts: Sequence[Description], edges: Indices, label_offsets: list[int]) -> Description:
    """`edges` are the first position of each part, and the count."""
    counts = np.diff(edges)
    total_bytes = sum(part.sample_bytes * count for part, count in zip(parts, counts.tolist(), strict=True))
    hardest = max((part.plan for part in parts), key=lambda plan: (plan.slow_seeks, plan.has_latency, plan.jobs))

    def joined(fingerprints: Sequence[Fingerprint]) -> Fingerprint:
        digest = f" concat {edges.tolist()} {label_offsets} {[each.digest for each in fingerprints]}"
        return Fingerprint(int(edges[-1]), [size for each in fingerprints for size in each.sizes], digest)

    def former(cancel: CancelToken) -> tuple[Fingerprint, Indices | None]:
        fingerprints, orders = zip(*(as_formerly(part, cancel) for part in parts), strict=True)
        return joined(fingerprints), _end_to_end(orders, edges)

    def part_numbers() -> tuple[int, Array]:
        return len(parts), np.arange(len(parts), dtype=np.min_scalar_type(len(parts))).repeat(counts)

    def schema() -> Any:
        first, *others = (part.schema() for part in parts)
        return first if first is not None and not any(label_offsets) and all(each == first for each in others) else None

    return Description(
        lambda: joined([part.fingerprint() for part in parts]),
        max(total_bytes // max(int(edges[-1]), 1), 1),
        most_samples=min(filter(None, (part.most_samples for part in parts)), default=None),
        schema=schema,
        plan=for_records(hardest),  # Each part gets only a share of a job.
        is_portable=lambda: all(part.is_portable() for part in parts),
        storage_order=lambda: _end_to_end([part.storage_order() for part in parts], edges),
        block_edges=partial(_block_edges, parts, edges),
        part_numbers=part_numbers,
        sequences=_sequences([part.sequences for part in parts if part.sequences], edges),
        storages=list(dict.fromkeys(files for part in parts for files in part.storages)),
        former=former,
        too_long=sum(part.too_long for part in parts),
    )


def _end_to_end(orders: Sequence[Indices | None], edges: Indices) -> Indices | None:
    """One order of all positions from one for each part, where None stands for the part's own."""
    if all(order is None for order in orders):
        return None
    spans = zip(orders, edges, edges[1:], strict=False)
    return np.concatenate([np.arange(start, end) if order is None else order + start for order, start, end in spans])


def _block_edges(parts: Sequence[Description], edges: Indices) -> Indices | None:
    found = [part.block_edges() for part in parts]
    if all(own is None for own in found):
        return None
    starts = [
        first + (np.arange(0, end - first, _BLOCK_BYTES // part.sample_bytes + 1) if own is None else own[:-1])
        for part, own, first, end in zip(parts, found, edges, edges[1:], strict=False)
    ]
    return np.concatenate([*starts, edges[-1:]])


def _sequences(parts: list[Sequences], edges: Indices) -> Sequences | None:
    """The whole has what all of its parts have."""
    if len(parts) < len(edges) - 1:
        return None
    readers = [part.read_stretches for part in parts if part.read_stretches]

    def lengths(positions: Indices) -> Indices:
        found = np.empty(len(positions), np.int64)
        for number, rows, own in by_part(edges, positions):
            found[rows] = parts[number].lengths(own)
        return found

    def read_stretches(positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns:
        shares = list(by_part(edges, positions))
        joined = Columns.join([readers[number](own, starts[rows], ends[rows], cancel) for number, rows, own in shares])
        return joined.take(np.concatenate([rows for _, rows, _ in shares]).argsort())

    are_digested = any(part.are_digested for part in parts)
    return Sequences(lengths, read_stretches if len(readers) == len(parts) else None, None, are_digested)
