"""What a source tells the engine about itself. It is one value, so a view passes on all that it does not change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Types
from aioiter._core.read_plan import IN_MEMORY, ReadPlan
from aioiter._storage.files import Files


class Fingerprint(NamedTuple):
    """What tells some data from other data, wherever it is stored. Saved states hold it."""

    samples: int | None  # None where only a scan can tell.
    sizes: list[int]
    digest: str = ""  # Of whatever else defines the data, such as a view's positions.


class Sequences(NamedTuple):
    """For samples that are each a sequence, whose length an index gives. The functions may block."""

    lengths: Callable[[Indices], Indices]
    # Given positions, starts and ends, it reads just those parts. None if samples can only be read whole.
    read_stretches: Callable[[Indices, Indices, Indices, CancelToken], Columns] | None
    # To spare calls of `lengths`: the edges of some runs that cover the samples, and the sum for each run.
    totals: tuple[Indices, Indices] | None = None
    # Whether saved states of the packed rows hold a digest of all lengths, as they do where a pass has found those.
    are_digested: bool = False


def unknown() -> None:
    """The default for a fact that only some sources have."""


class Description(NamedTuple):
    """The facts of a source. Those that are costly, or that reading can change, are functions.

    Attributes:
        fingerprint: What a saved state must agree with.
        sample_bytes: The mean stored size of a sample, at least 1. Once the count is known, `BlockShuffle`'s order
            rests on it.
        most_samples: If `sizes` is only a guess, the engine reads about this many samples at once, or one batch.
        plan: How its storage is read.
        is_portable: Whether worker processes should each read a pickled copy of it, in place of their parent.
        storage_order: All positions in the order in which they are stored, or None if that is their own order.
        block_edges: If samples lie in groups that are best read whole: where each starts in storage order, and then
            the count.
        part_numbers: If it is made of parts, how many there are, and which one each sample is from.
        find_types: For a table with no schema, it reads the first rows, so that all later ones come with their types.
        schema: For a table whose files have one, the Arrow schema of its fields. This does no I/O.
        sequences: What lets `pack` read less of token files.
        storages: The built-in sources' way to their files, for statistics and so that no writer replaces those.
        count_without_index: For a state that was saved before the files had indexes, the count that a scan gives.
        former: For a state of 0.2.0 or earlier, which sorted the names of a range and took the sizes of compressed
            files after inflating them: the fingerprint that it holds, and the positions in its order if that differs.
        too_long: How many samples a `pack` has truncated, split or dropped.
    """

    fingerprint: Callable[[], Fingerprint]
    sample_bytes: int = 100_000
    most_samples: int | None = None
    plan: ReadPlan = IN_MEMORY
    is_portable: Callable[[], bool | None] = unknown
    storage_order: Callable[[], Indices | None] = unknown
    block_edges: Callable[[], Indices | None] = unknown
    part_numbers: Callable[[], tuple[int, Array] | None] = unknown
    find_types: Callable[[CancelToken], Types | None] | None = None
    sequences: Sequences | None = None
    storages: Sequence[Files] = ()
    count_without_index: Callable[[CancelToken], int] | None = None
    former: Callable[[CancelToken], tuple[Fingerprint, Indices | None]] | None = None
    schema: Callable[[], Any] = unknown
    too_long: int = 0


def as_formerly(facts: Description, cancel: CancelToken) -> tuple[Fingerprint, Indices | None]:
    return (facts.fingerprint(), None) if facts.former is None else facts.former(cancel)
