"""What the one-pass readers share: a parser without I/O, driven from plain or from async code."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

from aioiter._core.batch import Sample
from aioiter._core.columns import SampleOrError
from aioiter._core.errors import FormatError
from aioiter._storage.byte_streams import chunk_reader, source_name
from aioiter._storage.options import ReadOptions, read_options
from aioiter._threads.bridge import checkpoint
from aioiter._threads.iterators import BlockingItems, Interrupted, ItemReader

# A parser yields samples, or the number of the source that it needs a chunk from, which is then sent to it.
Parser: TypeAlias = Generator[list[SampleOrError] | int, bytes, None]

PIECE_BYTES = 128 << 10  # This much is parsed at a time, which bounds how long an event loop waits.


class Stream:
    """An iterator of samples, for `for` and `async for`. After an error, it keeps raising that error."""

    _layouts: Mapping[str, str | None]
    _parser: Parser

    def __init__(self, sources: Sequence[Any], options: ReadOptions | None, *, zeros_are_data: bool = False) -> None:
        self._names = [source_name(source) for source in sources]
        self._chunk_readers = [
            chunk_reader(source, read_options(options), zeros_are_data=zeros_are_data) for source in sources
        ]
        self._is_async = any(chunks.is_async for chunks in self._chunk_readers)
        self._items: deque[SampleOrError] = deque()
        self._wanted: ItemReader[bytes] | None = None
        self._failure: BaseException | None = None
        self._ended = self._busy = False

    def __iter__(self) -> Self:
        if self._is_async:
            raise TypeError("the stream's source is async, so it cannot be used from plain code; use `async for`")
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Sample:
        if not iter(self)._wait():
            raise StopIteration
        return self._pop()

    async def __anext__(self) -> Sample:
        if not await self._await_items():
            raise StopAsyncIteration
        return self._pop()

    def _wait(self) -> bool:
        """Wait for items. False means the end."""
        while self._needs_more():
            if self._wanted:
                self._wanted.wait()
            self._parse()
        return bool(self._items)

    async def _await_items(self) -> bool:
        if self._busy:
            raise RuntimeError("another task is already waiting for this stream's next sample")
        try:
            self._busy = True
            await checkpoint()
            while self._needs_more():
                await (self._wanted.await_item() if self._wanted else checkpoint())
                self._parse()
        finally:
            self._busy = False
        return bool(self._items)

    def _needs_more(self) -> bool:
        if not self._items and self._failure:
            raise self._failure
        return not self._items and not self._ended

    def _parse(self) -> None:
        try:
            step = self._parser.send(self._wanted.pop()) if self._wanted else next(self._parser)
            self._wanted = self._chunk_readers[step] if isinstance(step, int) else None
            self._items += () if isinstance(step, int) else step
        except StopIteration:
            self._ended = True
        except BaseException as error:  # The parser is dead, and would look finished.
            self._failure = self._failure or (error if isinstance(error, Exception) else Interrupted())
            raise

    def _pop(self) -> Sample:
        if isinstance(item := self._items[0], FormatError):
            raise item
        self._items.popleft()
        return item

    def _pop_all(self) -> list[SampleOrError]:
        items, self._items = list(self._items), deque()
        return items

    def _blocks(self) -> Iterator[list[SampleOrError]]:
        """For a batcher's own thread: the samples as they are parsed, with the bad ones as errors."""
        for chunks in self._chunk_readers:
            if isinstance(chunks, BlockingItems):
                chunks.adopt()
        while self._wait():
            yield self._pop_all()

    async def _next_block(self) -> list[SampleOrError]:
        return self._pop_all() if await self._await_items() else []

    def close(self) -> None:
        """Stop reading. A handle that the caller passed stays open."""
        self._failure = ValueError("the stream is closed")
        self._items.clear()
        for chunks in self._chunk_readers:
            chunks.close()

    async def aclose(self) -> None:
        """As `close`, for async code."""
        self.close()
        await checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await checkpoint()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def pieces(chunk: bytes) -> list[bytes]:
    """The empty chunk that marks the end is one piece too."""
    return [chunk[at : at + PIECE_BYTES] for at in range(0, len(chunk) or 1, PIECE_BYTES)]
