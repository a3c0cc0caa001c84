"""The `Source` that is some of another source's samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, digest, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.excerpts import Excerpt
from aioiter._core.protocols import Fingerprint, Source
from aioiter._core.read_plan import ReadPlan
from aioiter._threads.forks import Lazy


class Selection(Source):
    """The parent's samples at the chosen positions, which lie within its count. It never closes its parent."""

    def __init__(self, parent: Source, chosen: Indices | range) -> None:
        self._parent, self._chosen = parent, chosen
        self._digest: Lazy[str] = Lazy()
        self._storage_order: Lazy[list[Indices | None]] = Lazy()

    def in_parent(self, positions: Indices) -> Indices:
        if isinstance(self._chosen, range):
            return self._chosen.start + positions * self._chosen.step
        return self._chosen[positions]

    def _all_in_parent(self) -> Indices:
        chosen = self._chosen
        return np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else chosen

    @property
    def known_count(self) -> int:
        return len(self._chosen)

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        if limit is None and not allow_damage:  # With a limit, the samples before the damage are to come first.
            self._parent.count(cancel)
        return len(self._chosen)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return self._parent.read(self.in_parent(positions), cancel)

    def labels(self, positions: Indices | None, cancel: CancelToken) -> dict[str, Array]:
        return self._parent.labels(self._all_in_parent() if positions is None else self.in_parent(positions), cancel)

    def excerpt(self, positions: Indices) -> Excerpt:
        return self._parent.excerpt(self.in_parent(positions))

    def part_numbers(self) -> tuple[int, Array] | None:
        found = self._parent.part_numbers()
        return found and (found[0], found[1][self._all_in_parent()])

    def fingerprint(self) -> Fingerprint:
        parent = self._parent.fingerprint()
        own = self._digest.get(lambda: digest(self._all_in_parent()))
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} select {own}")

    def contents(self, cancel: CancelToken) -> list[str]:
        return self._parent.contents(cancel)

    def sorted_by_name(self, cancel: CancelToken) -> tuple[Indices, Fingerprint] | None:
        if self._parent.sorted_by_name(cancel) is None:
            return None
        raise ValueError(
            "the state was saved when the names of a range were sorted, as in 0, 1, 10, 2, so this view then had other "
            "samples. To go on with those, give the reader a sorted list of the names"
        )

    @property
    def sample_bytes(self) -> int:
        return self._parent.sample_bytes

    def sizes(self, positions: Indices) -> Array:
        return self._parent.sizes(self.in_parent(positions))

    @property
    def plan(self) -> ReadPlan:
        return self._parent.plan

    @property
    def requests(self) -> int:
        return self._parent.requests

    def keys(self, cancel: CancelToken) -> Array:
        return self._parent.keys(cancel)[self._all_in_parent()]

    def storage_order(self) -> Indices | None:
        return self._storage_order.get(lambda: [self._sort_as_stored()])[0]

    def _sort_as_stored(self) -> Indices | None:
        places = self._all_in_parent()
        if (parent_order := self._parent.storage_order()) is not None:
            place_of = np.empty_like(parent_order)
            place_of[parent_order] = np.arange(len(parent_order))
            places = place_of[places]
        return None if is_ascending(places) else places.argsort(kind="stable")

    def locate(self, position: int) -> dict[str, Any]:
        return self._parent.locate(int(self._chosen[position]))
