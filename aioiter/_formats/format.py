"""The seam for formats, and the values that it passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns, Fields


class File(Protocol):
    """One version of one file, in any store. Its methods block. A compressed file shows what it inflates to."""

    @property
    def name(self) -> str:
        """Its path or URL."""

    @property
    def size(self) -> int:
        """Its size in bytes."""

    def read(self, offset: int, size: int) -> bytes:
        """One range, or as much of it as the file has."""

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
    """

    offsets: Sequence[int] | Indices
    sizes: Sequence[int] | Indices
    rows: Sequence[int] | Indices | None = None
    row_bytes: int | None = None
    about: Any = None
    schema: Mapping[str, str] = {}
    token_bytes: int | None = None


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


class Format(ABC):
    """A way of storing samples in files. Any thread may call any method. Wrong bytes raise `FormatError`."""

    may_be_compressed = True  # False for a format whose plain files can start with any bytes.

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


def is_built_in_format(stored: Format) -> bool:
    return type(stored).__module__.startswith("aioiter.")
