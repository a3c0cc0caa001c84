"""The base of the sources that show another one, and the one that shows some of its samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, digest, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Fields
from aioiter._core.read_plan import ReadPlan
from aioiter._readers.excerpts import Excerpt
from aioiter._readers.source import Fingerprint, Source
from aioiter._storage.files import Files
from aioiter._threads.forks import Lazy


class View(Source):
    """Passes every call on to its parent, sample for sample. It never closes its parent."""

    def __init__(self, parent: Source) -> None:
        self.parent, self.most_samples = parent, parent.most_samples

    def in_parent(self, positions: Indices) -> Indices:
        return positions

    @property
    def known_count(self) -> int | None:
        return self.parent.known_count

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        return self.parent.count(cancel, limit, allow_damage=allow_damage)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return self.parent.read(self.in_parent(positions), cancel)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        return self.parent.read_fields(fields, positions, cancel)

    @property
    def is_portable(self) -> bool:
        return self.parent.is_portable

    def part_numbers(self) -> tuple[int, Array] | None:
        return self.parent.part_numbers()

    def fingerprint(self) -> Fingerprint:
        return self.marked(self.parent.fingerprint())

    def marked(self, parent: Fingerprint) -> Fingerprint:
        """The parent's fingerprint, with what this view adds."""
        return parent

    def contents(self, cancel: CancelToken) -> list[str]:
        return self.parent.contents(cancel)

    def former_fingerprint(self, cancel: CancelToken) -> Fingerprint:
        return self.marked(self.parent.former_fingerprint(cancel))

    def sorted_by_name(self, cancel: CancelToken) -> Indices | None:
        return self.parent.sorted_by_name(cancel)

    @property
    def sample_bytes(self) -> int:
        return self.parent.sample_bytes

    def sizes(self, positions: Indices) -> Array:
        return self.parent.sizes(self.in_parent(positions))

    @property
    def plan(self) -> ReadPlan:
        return self.parent.plan

    def storage_order(self) -> Indices | None:
        return self.parent.storage_order()

    def block_edges(self) -> Indices | None:
        return self.parent.block_edges()

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        self.parent.expect_scattered_reads(cancel)

    def storages(self) -> list[Files]:
        return self.parent.storages()

    def locate(self, position: int) -> dict[str, Any]:
        return self.parent.locate(int(self.in_parent(np.array([position]))[0]))


class Selection(View):
    """The parent's samples at the chosen positions, which lie within its count."""

    def __init__(self, parent: Source, chosen: Indices | range) -> None:
        super().__init__(parent)
        self._chosen = chosen
        self._digest: Lazy[str] = Lazy()
        self._storage_order: Lazy[Indices | None] = Lazy()

    def in_parent(self, positions: Indices) -> Indices:
        if isinstance(self._chosen, range):
            return self._chosen.start + positions * self._chosen.step
        return self._chosen[positions]

    def all_in_parent(self) -> Indices:
        chosen = self._chosen
        return np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else chosen

    @property
    def known_count(self) -> int:
        return len(self._chosen)

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        if limit is None and not allow_damage:  # With a limit, the samples before the damage are to come first.
            self.parent.count(cancel)
        return len(self._chosen)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        wanted = self.all_in_parent() if positions is None else self.in_parent(positions)
        return self.parent.read_fields(fields, wanted, cancel)

    def excerpt(self, positions: Indices) -> Excerpt | None:
        return self.parent.excerpt(self.in_parent(positions))

    def part_numbers(self) -> tuple[int, Array] | None:
        found = self.parent.part_numbers()
        return found and (found[0], found[1][self.all_in_parent()])

    def marked(self, parent: Fingerprint) -> Fingerprint:
        own = self._digest.get(lambda: digest(self.all_in_parent()))
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} select {own}")

    def sorted_by_name(self, cancel: CancelToken) -> Indices | None:
        if self.parent.sorted_by_name(cancel) is None:
            return None
        raise ValueError(
            "the state was saved when the names of a range were sorted, as in 0, 1, 10, 2, so this view then had other "
            "samples. To go on with those, give the reader a sorted list of the names"
        )

    def storage_order(self) -> Indices | None:
        return self._storage_order.get(self._sort_as_stored)

    def _sort_as_stored(self) -> Indices | None:
        if isinstance(self._chosen, range) and self._chosen.step > 0 and self.parent.storage_order() is None:
            return None
        places = self._places()
        return None if is_ascending(places) else places.argsort(kind="stable")

    def _places(self) -> Indices:
        """Where each sample comes in the parent's storage order."""
        parent_order = self.parent.storage_order()
        if parent_order is None:
            return self.all_in_parent()
        place_of = np.empty_like(parent_order)
        place_of[parent_order] = np.arange(len(parent_order))
        places: Indices = place_of[self.all_in_parent()]
        return places

    def block_edges(self) -> Indices | None:
        edges = self.parent.block_edges()
        return None if edges is None else np.sort(self._places()).searchsorted(edges).astype(np.int64)

    def lengths(self, positions: Indices) -> Indices | None:
        return self.parent.lengths(self.in_parent(positions))

    def read_stretches(self, positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns | None:
        return self.parent.read_stretches(self.in_parent(positions), starts, ends, cancel)
