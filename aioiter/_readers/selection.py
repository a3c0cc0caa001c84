"""The two kinds of source that show another one: by a map of positions, and by a step on its columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arrays import Array, Indices, digest, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Fields
from aioiter._items.samples import only, without_errors
from aioiter._readers.description import Description, Fingerprint, Sequences, as_formerly, unknown
from aioiter._readers.excerpts import Excerpt, excerpt_of
from aioiter._readers.source import Source, or_all
from aioiter._threads.forks import Lazy

# A step takes some rows and the view's own labels for them, and returns the changed rows.
ColumnStep: TypeAlias = Callable[[Columns, dict[str, Array]], Columns]


class View(Source):
    """It has every fact of its parent that it does not change. It closes only a parent that it owns."""

    def __init__(self, parent: Source, *, owns_parent: bool = False) -> None:
        self.parent, self._owns_parent = parent, owns_parent

    def in_parent(self, positions: Indices) -> Indices:
        return positions

    def marked(self, parent: Fingerprint) -> Fingerprint:
        """The parent's fingerprint, with what this view adds."""
        raise NotImplementedError

    def describe(self) -> Description:
        facts = self.parent.describe()

        def former(cancel: CancelToken) -> tuple[Fingerprint, Indices | None]:
            fingerprint, positions = as_formerly(facts, cancel)
            return self.marked(fingerprint), positions

        return facts._replace(fingerprint=lambda: self.marked(facts.fingerprint()), former=former)

    def contents(self, cancel: CancelToken) -> list[str]:
        return self.parent.contents(cancel)

    def sizes(self, positions: Indices) -> Array:
        return self.parent.sizes(self.in_parent(positions))

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        self.parent.expect_scattered_reads(cancel)

    def locate(self, position: int) -> dict[str, Any]:
        return self.parent.locate(int(self.in_parent(np.array([position]))[0]))

    def close(self) -> None:
        if self._owns_parent:
            self.parent.close()


class Selection(View):
    """The parent's samples at the chosen positions, which lie within its count."""

    def __init__(self, parent: Source, chosen: Indices | range, *, owns_parent: bool = False) -> None:
        super().__init__(parent, owns_parent=owns_parent)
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

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return self.parent.read(self.in_parent(positions), cancel)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        wanted = self.all_in_parent() if positions is None else self.in_parent(positions)
        return self.parent.read_fields(fields, wanted, cancel)

    def excerpt(self, positions: Indices) -> Excerpt | None:
        return self.parent.excerpt(self.in_parent(positions))

    def marked(self, parent: Fingerprint) -> Fingerprint:
        own = self._digest.get(lambda: digest(self.all_in_parent()))
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} select {own}")

    def describe(self) -> Description:
        """The facts that go by position are mapped."""
        facts = super().describe()

        def former(cancel: CancelToken) -> tuple[Fingerprint, None]:
            fingerprint, positions = as_formerly(facts, cancel)
            if positions is not None:
                raise ValueError(
                    "the state was saved when the names of a range were sorted, as in 0, 1, 10, 2, so this view then "
                    "had other samples. To go on with those, give the reader a sorted list of the names"
                )
            return fingerprint, None

        def part_numbers() -> tuple[int, Array] | None:
            found = facts.part_numbers()
            return found and (found[0], found[1][self.all_in_parent()])

        def block_edges() -> Indices | None:
            edges = facts.block_edges()
            return None if edges is None else np.sort(self._places(facts)).searchsorted(edges).astype(np.int64)

        return facts._replace(
            storage_order=partial(self._storage_order.get, partial(self._sort_as_stored, facts)),
            block_edges=block_edges,
            part_numbers=part_numbers,
            sequences=facts.sequences and self._selected(facts.sequences),
            count_without_index=None,
            former=former,
        )

    def _selected(self, sequences: Sequences) -> Sequences:
        lengths, read = sequences.lengths, sequences.read_stretches
        return sequences._replace(
            lengths=lambda positions: lengths(self.in_parent(positions)),
            read_stretches=read and (lambda positions, *rest: read(self.in_parent(positions), *rest)),
            totals=None,
        )

    def _sort_as_stored(self, parent: Description) -> Indices | None:
        if isinstance(self._chosen, range) and self._chosen.step > 0 and parent.storage_order() is None:
            return None
        places = self._places(parent)
        return None if is_ascending(places) else places.argsort(kind="stable")

    def _places(self, parent: Description) -> Indices:
        """Where each sample comes in the parent's storage order."""
        parent_order = parent.storage_order()
        if parent_order is None:
            return self.all_in_parent()
        place_of = np.empty_like(parent_order)
        place_of[parent_order] = np.arange(len(parent_order))
        places: Indices = place_of[self.all_in_parent()]
        return places


class Changed(View):
    """The parent's samples, each after a step.

    Args:
        makes: Whether some fields come from the step. Others are read from the parent.
        mark: What the view adds to a fingerprint.
        labels: The view's own, by position. With these, the step's fields need nothing of the parent.
        keeps_values: Whether the step leaves the values of the data as they were.
        keeps_schema: Whether it also leaves the fields as they were.
    """

    def __init__(
        self,
        parent: Source,
        step: ColumnStep,
        makes: Callable[[Fields], bool],
        mark: Callable[[Fingerprint], Fingerprint] | None = None,
        *,
        labels: dict[str, Array] | None = None,
        keeps_values: bool = True,
        keeps_schema: bool = False,
        owns_parent: bool = False,
    ) -> None:
        super().__init__(parent, owns_parent=owns_parent)
        self._step, self._makes, self._mark = step, makes, mark
        self._labels, self._keeps_values, self._keeps_schema = labels, keeps_values, keeps_schema

    @property
    def known_count(self) -> int | None:
        return self.parent.known_count

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        return self.parent.count(cancel, limit, allow_damage=allow_damage)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return self._step(self.parent.read(positions, cancel), _pick(self._labels, positions))

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if not self._makes(fields):
            return self.parent.read_fields(fields, positions, cancel)
        if self._labels is None or not self._labels.keys() >= set(fields.names):
            return super().read_fields(fields, positions, cancel)
        wanted = or_all(positions, self, cancel)
        return only(self._step(Columns({}, wanted), _pick(self._labels, wanted)), fields)

    def excerpt(self, positions: Indices) -> Excerpt:
        return partial(_changed_pieces, excerpt_of(self.parent, positions), self._step, _pick(self._labels, positions))

    def marked(self, parent: Fingerprint) -> Fingerprint:
        return parent if self._mark is None else self._mark(parent)

    def describe(self) -> Description:
        facts = super().describe()
        facts = facts if self._keeps_schema else facts._replace(schema=unknown)
        if not self._keeps_values:
            return facts._replace(sequences=None, find_types=None)
        if facts.sequences is None:
            return facts
        read = facts.sequences.read_stretches

        def read_stretches(positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns:
            assert read is not None
            return self._step(read(positions, starts, ends, cancel), _pick(self._labels, positions))

        # Labels that may be sequences themselves have to be cut as the whole samples are.
        can_cut = read and all(each.ndim == 1 and not each.dtype.hasobject for each in (self._labels or {}).values())
        sequences = facts.sequences._replace(read_stretches=read_stretches if can_cut else None, are_digested=True)
        return facts._replace(sequences=sequences)


def _pick(labels: dict[str, Array] | None, rows: Indices | slice) -> dict[str, Array]:
    return {name: values[rows] for name, values in (labels or {}).items()}


def _changed_pieces(excerpt: Excerpt, step: ColumnStep, labels: dict[str, Array]) -> Iterator[Columns]:
    done = 0
    for columns in excerpt():
        yield without_errors(step(columns, _pick(labels, slice(done, done + len(columns)))).completed())
        done += len(columns)
