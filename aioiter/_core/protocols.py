"""The five seams of the library. A new store, format, source, order or transform implements one of them.

Methods that take a `CancelToken` may block. Any thread may call any method, and several may do so at once.
docs/architecture.md defines the words.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from aioiter._core.arrays import Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.excerpts import Copied, Excerpt
from aioiter._core.read_plan import IN_MEMORY, ReadPlan

if TYPE_CHECKING:
    from aioiter._order.randomness import SampleSeeds
    from aioiter._order.schedule import Schedule


class FileInfo(NamedTuple):
    """One version of one file."""

    name: str
    size: int
    stamp: tuple[Any, ...]  # It changes when the file does: its times, or its ETag.
    inode: int = 0

    def matches(self, other: FileInfo) -> bool:
        """A remount may renumber inodes, and chmod moves a later part of the stamp. Only a replacement does both."""
        is_same_file = self.inode == other.inode or self.stamp == other.stamp
        return is_same_file and (self.size, self.stamp[0]) == (other.size, other.stamp[0])


class FolderEntry(NamedTuple):
    """Something in a folder."""

    name: str
    kind: str  # "file", "folder", "linked folder" or "other".


@dataclass
class Reads:
    """Byte ranges to copy into one buffer. They are not empty, lie within their files, and are sorted by place."""

    files: Sequence[FileInfo]
    file_numbers: Indices  # For each range, its file in `files`.
    offsets: Indices
    sizes: Indices
    starts: Indices  # Where each range goes in the buffer.
    buffer: Array
    done: Array  # A store marks the ranges that it has finished, so that a retry can leave them out.
    fresh: bool = False  # The bytes were wrong before, so they must not come from any cache.
    once: bool = False  # The caller keeps the bytes, so the page cache need not.
    sparse: bool = False  # Little else of the files will be read, so a cache should not fetch the rest.

    def take(self, chosen: Array | slice) -> Reads:
        columns = self.file_numbers[chosen], self.offsets[chosen], self.sizes[chosen], self.starts[chosen]
        return Reads(self.files, *columns, self.buffer, self.done[chosen], self.fresh, self.once, self.sparse)

    def by_file(self) -> list[Reads]:
        runs = equal_runs(self.file_numbers)
        return [self] if len(runs) == 1 else [self.take(run) for run in runs]

    @property
    def first_file(self) -> FileInfo:
        return self.files[self.file_numbers[0]]  # type: ignore[no-any-return]


class Store(Protocol):
    """Files by name. A failure that may pass is an `OSError` with a transient errno, and a change a `StorageError`."""

    @property
    def requests(self) -> int:
        """How many requests it has sent to a server."""

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        """The version of the file that is there now."""

    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        """What is in a folder, in any order."""

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        """How to read this store. That is decided once, from the first file or folder that it is asked about."""

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        """Fill every range from the given version of its file, or raise."""

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        """The content of each of many small files."""

    def location(self, name: str) -> str:
        """A name for the file that holds no secret, and is the same wherever its storage is mounted."""

    def release(self, file: FileInfo) -> None:
        """Free what is held for a file that is not needed again soon."""

    def close(self) -> None:
        """Free everything. This may block, and later reads raise `ValueError`."""


class RecordIndex(NamedTuple):
    """Where records are. A size is an upper bound, and is 0 for a record that is damaged or past the file's end."""

    offsets: Indices
    sizes: Array
    keys: Indices | None = None  # Without them, keys are positions or come from the records.
    is_exact: bool = False  # It lists every record, and each is read with just its size.


class ScannedRecords(NamedTuple):
    """Records in file order. A damaged one has size 0, and the reason is in `damage` under its start."""

    starts: Indices
    sizes: Indices
    damage: dict[int, str]


class Scanner(Protocol):
    """Finds the records in bytes that arrive in pieces. `copy.copy` gives an independent checkpoint."""

    fed: int  # The offset at which the next piece must start.

    @property
    def keep_from(self) -> int:
        """No record that is still to be reported starts before this offset."""

    @property
    def next_needed(self) -> int:
        """It has no use for the bytes before this offset, so a caller may move `fed` up to it."""

    def feed(self, chunk: bytes) -> ScannedRecords:
        """The records that end within this piece. An empty piece marks the end of the file."""


class Decoded(NamedTuple):
    """Decoded records. The mappings are by row."""

    columns: Columns
    incomplete: dict[int, int]  # How many bytes a record needs at least, where it was given too few.
    flaws: Mapping[int, str] = {}  # What was wrong with a record that is still usable.


class RecordFormat(Protocol):
    """A way of storing records one after another in a file. It does no I/O, and raises only `FormatError`."""

    @property
    def name(self) -> str: ...

    @property
    def suffix(self) -> str:
        """What the names of its files usually contain, such as ".rec"."""

    def check_start(self, head: bytes) -> bool:
        """Whether a record starts the file. Raises if these first bytes show that it is of another kind."""

    def index_names(self, name: str) -> list[str]:
        """Where the file's index may be, best first."""

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> RecordIndex: ...

    def scanner(self, max_record_bytes: int | None = None) -> Scanner: ...

    def record_bytes(self, head: bytes) -> int | None:
        """The least size of the record that starts with these bytes, or None if none starts there."""

    def for_labels(self) -> tuple[RecordFormat, int | None]:
        """A decoder that leaves out the data, and how much of a record it usually needs, if that is not all."""

    def for_keys(self) -> tuple[RecordFormat, int] | None:
        """The same for the keys alone, if it is the records that hold them."""

    def decode(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        """Decode records, each from a range that starts at its first byte and may go on past its last."""


class Fingerprint(NamedTuple):
    """What tells some data from other data, wherever it is stored. Saved states hold it."""

    samples: int | None  # None where only a scan can tell.
    sizes: list[int]
    digest: str = ""  # Of whatever else defines the data, such as a view's positions.


class Source(Protocol):
    """An opened data set: samples by position. A view must override every default that its parent might."""

    @property
    def known_count(self) -> int | None:
        """The number of samples, damaged ones included, unless finding that out takes a scan."""

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        """The number of samples, or any number from `limit` up if there are that many.

        Damage that puts the number in doubt is raised. With `allow_damage` it counts as samples, which `read` reports.
        """
        assert self.known_count is not None
        return self.known_count

    def count_without_index(self, cancel: CancelToken) -> int | None:
        """What `count` would be if the files' indexes were ignored."""
        return self.known_count

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        """The samples at these positions, in new arrays.

        With no positions it does no I/O, and shows the inputs if they are the same for every sample.
        """

    def labels(self, positions: Indices | None, cancel: CancelToken) -> dict[str, Array]:
        """The labels at these positions or at all, by input, reading as little content as it can."""

    def excerpt(self, positions: Indices) -> Excerpt:
        """These samples, for another machine. This does no I/O, and is cheapest for positions in storage order."""
        return Copied(self, positions)

    def part_numbers(self) -> tuple[int, Array] | None:
        """If it is made of parts, how many there are, and which one each sample is from."""
        return None

    def fingerprint(self) -> Fingerprint: ...

    def contents(self, cancel: CancelToken) -> list[str]:
        """A digest of each of its files, in their order. They tell apart data whose sizes agree."""
        return []

    def sorted_by_name(self, cancel: CancelToken) -> tuple[Indices, Fingerprint] | None:
        """Its positions and its fingerprint as they were up to 0.2.0, which sorted a range's names, if they differ."""
        return None

    @property
    def sample_bytes(self) -> int:
        """The mean stored size of a sample, at least 1. Once the count is known, `BlockShuffle`'s order rests on it."""

    def sizes(self, positions: Indices) -> Array:
        """About how many bytes reading each of these samples takes."""
        return np.full(len(positions), self.sample_bytes)

    @property
    def plan(self) -> ReadPlan:
        return IN_MEMORY

    @property
    def requests(self) -> int:
        return 0

    def keys(self, cancel: CancelToken) -> Array:
        return np.arange(self.count(cancel, allow_damage=True))

    def storage_order(self) -> Indices | None:
        """All positions in the order in which they are stored, or None if that is their own order."""
        return None

    def locate(self, position: int) -> dict[str, Any]:
        """Where a sample is, as keywords for `with_location`."""
        return {}

    def close(self) -> None:
        """Free the files. This may block."""
        return None


@dataclass(frozen=True)
class Epoch:
    """All that the order of one epoch may depend on."""

    source: Source
    count: int
    seed: int
    number: int
    schedule: Schedule
    carried: int  # How many rolled-over samples open the epoch's first global batch.
    cancel: CancelToken = field(compare=False)
    finished: bool = False  # Only its last draws are wanted, as they have rolled over.


class Windows(Protocol):
    """For an order that mixes one stretch of the data at a time: the stretches of this rank, numbered from 0."""

    def of(self, draws: Indices) -> Indices:
        """The window that holds each draw's sample, or -1."""

    def length(self, window: int) -> int:
        """How many samples a window has. There are none past the last one."""

    def members(self, window: int) -> Indices:
        """The positions in a window, in the order in which they are stored."""


class EpochOrder(NamedTuple):
    """One epoch: `positions` maps draws, which are numbered from 0 to below `length`, to positions."""

    length: int
    positions: Callable[[Indices], Indices]
    windows: Windows | None = None
    digest: str = ""  # Of the user's values that the order was made from.


class Order(Protocol):
    """Which sample comes when. The result depends on the `Epoch` alone, and is the same on every rank."""

    sequential: ClassVar[bool] = False  # Draws are positions, so an epoch can begin before the samples are counted.
    repeats: ClassVar[bool] = False  # A sample may come twice, so its generator is seeded by its draw.
    has_digest: ClassVar[bool] = False
    depends_on: ClassVar[tuple[str, ...]] = ()  # The attributes of `Schedule` that cannot change within an epoch.

    @property
    def name(self) -> str:
        """The kind and its arguments, as saved states hold them."""

    def check(self, schedule: Schedule) -> None:
        """Raise if the order cannot work with these batches."""
        return None

    def length(self, epoch: Epoch) -> int:
        return epoch.count

    def arrange(self, epoch: Epoch) -> EpochOrder: ...


class BatchTransform(Protocol):
    """Changes many samples at once. It can be pickled, and shares nothing between calls that decides a result."""

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        """Transform one or more sound rows. Those that turn out to be bad are listed in the result's `errors`."""
