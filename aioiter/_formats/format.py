"""The seam for formats, and the values that it passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns, Fields
from aioiter._formats.scanning import Scanner


class File(Protocol):
    """One version of one file, in any store. Its methods block. A compressed file shows what it inflates to."""

    @property
    def name(self) -> str:
        """Its path or URL."""

    @property
    def size(self) -> int:
        """Its size in bytes."""

    @property
    def head(self) -> bytes | None:
        """For `index`, its first 512 bytes. None where a manifest or the set's other files vouch for it."""

    @property
    def index_file(self) -> File | None:
        """For `index`, the one that the reader was given, or else that lies under one of the format's `index_names`."""

    def read(self, offset: int, size: int) -> bytes:
        """One range, or as much of it as the file has."""

    def peek(self, offset: int, size: int) -> bytes:
        """As `read`, for a few bytes whose surroundings are not worth caching."""

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        """Several ranges within the file, in merged and concurrent reads."""

    def chunks(self) -> Iterator[bytes]:
        """All of it in order, read ahead."""

    def beside(self, name: str) -> File | None:
        """Another file, such as an index, by its whole name. None if there is none."""


class Blocks(NamedTuple):
    """Where the samples of one file are. A block is a range of bytes that is decoded as a whole.

    Attributes:
        offsets: Where each block starts.
        sizes: Its bytes.
        rows: How many samples each holds. By default that is one.
        row_bytes: About how much memory a decoded sample takes, if that is far from its stored size.
        about: Whatever else the format wants to know of this file when it decodes.
        schema: The type of each field, which must be the same in all files that give one.
        token_bytes: If each block is one sequence, any stretch of which decodes by itself, the size of its items.
        keys: The key of each block of one row, if an index gives those.
        first_read: If the sizes are only upper bounds, how much of each block to fetch at first.
        is_subset: Whether blocks were left out, so that the bounds are far above the true sizes.
        scanner: In place of the offsets and sizes of a sequential file, what finds them as far as they are needed.
        arrow_schema: For a table, what gives the Arrow schema of its samples' fields, once all files are indexed.
    """

    offsets: Sequence[int] | Indices
    sizes: Sequence[int] | Indices
    rows: Sequence[int] | Indices | None = None
    row_bytes: int | None = None
    about: Any = None
    schema: Mapping[str, str] = {}
    token_bytes: int | None = None
    keys: Indices | None = None
    first_read: int | None = None
    is_subset: bool = False
    scanner: Callable[[], Scanner] | None = None
    arrow_schema: Callable[[], Any] | None = None


class Block(NamedTuple):
    """One block, and its `number` in its file."""

    file: File
    number: int
    offset: int
    size: int
    rows: int
    about: Any


class Chosen(Protocol):
    """The blocks to decode. Iterating gives the bytes of each, which are fetched together on first use."""

    @property
    def keys(self) -> Indices:
        """The position of each of their samples, which is its key unless the format stores one."""

    @property
    def blocks(self) -> Sequence[Block]:
        """For a format that needs to know more, or that reads only parts of a block."""

    @property
    def about(self) -> Any:
        """What `index` said of the first block's file, or of any file if there is no block."""

    def __iter__(self) -> Iterator[memoryview]: ...

    def fetch(self) -> tuple[Array, Indices, Indices]:
        """One buffer, and the start and the size of each block in it."""

    def part(self, which: Sequence[int], sizes: Sequence[int] | None = None) -> Chosen:
        """Some of these blocks, by their places among them. With `sizes`, so many bytes are fetched of each."""

    def warn(self, which: int, flaw: str) -> None:
        """Log what is wrong with a block of one row that can still be used."""


class Format(ABC):
    """A way of storing samples in files. Any thread may call any method. Wrong bytes raise `FormatError`.

    Attributes:
        suffix: What the names of its files usually end in, such as ".rec".
        may_be_compressed: False if its plain files can start with any bytes.
        is_stable: Whether formats with the same `repr` give the same samples in every run, and count them as manifests
            do. Shards are then opened only when they are needed, and what was decoded is kept in `cache_dir`.
        is_sequential: Whether a file is only one record after another, each a block that decodes by itself. Files are
            then counted only as far as is needed, and a block of size 0 stands for damage.
        has_lines: Whether such records are lines, so that an error can name its line.
        stores_keys: False if `decode` always gives `chosen.keys`, so that keys take no reading.
        head_bytes: How much of each such record `decode` usually needs, if that is not all.
    """

    suffix = ""
    may_be_compressed = True
    is_stable = False
    is_sequential = False
    has_lines = False
    stores_keys = True
    head_bytes: int | None = None

    @property
    def name(self) -> str:
        """What messages call it."""
        return type(self).__name__

    @abstractmethod
    def matches(self, name: str, head: bytes) -> bool:
        """Whether a file is of this format, by its name and its first 512 bytes."""

    @abstractmethod
    def index(self, file: File) -> Blocks:
        """Find the blocks of a file."""

    @abstractmethod
    def decode(self, chosen: Chosen) -> Columns:
        """The samples of some blocks, which may be none. A bad sample is listed in `errors`."""

    def decode_in_pieces(self, chosen: Chosen) -> Iterator[Columns]:
        """The samples of one block of many rows. Override this if such a block may not fit in memory."""
        yield self.decode(chosen)

    def index_names(self, name: str) -> list[str]:
        """Where a file's index may be, best first, if the format keeps one apart."""
        return []

    def may_be_shard(self, name: str) -> bool:
        """False for the files that tools leave in a data set's folder, and that `matches` cannot tell from shards."""
        return True

    def only(self, fields: Fields) -> Format:
        """A format that decodes at least these fields, and as little else as it can."""
        return self
