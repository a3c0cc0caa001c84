"""What the one-pass readers share: a parser without I/O, driven from plain or from async code."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Self, TypeAlias

from anyio.lowlevel import checkpoint

from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._items.samples import Sample, SampleOrError, samples_or_errors
from aioiter._storage.byte_streams import chunk_reader, source_name
from aioiter._storage.options import ReadOptions, read_options
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.iterators import BlockingItems, Items

# A parser yields rows, or the number of the source that it needs a chunk from, which is then sent to it. An empty
# chunk marks the end.
Parser: TypeAlias = Generator[Columns | int, bytes, None]

PIECE_BYTES = 128 << 10  # This much is parsed at a time, which bounds how long an event loop waits.


class Stream:
    """An iterator of samples, for `for` and `async for`. After an error, it keeps raising that error."""

    _parser: Parser

    def __init__(self, sources: Sequence[Any], options: ReadOptions | None, *, zeros_are_data: bool = False) -> None:
        self._names = [source_name(source) for source in sources]
        self._chunk_readers = [
            chunk_reader(source, read_options(options), zeros_are_data=zeros_are_data) for source in sources
        ]
        self._is_async = any(chunks.is_async for chunks in self._chunk_readers)
        self._loop = LoopCalls()
        self._rows = NO_ROWS  # The rows that were parsed last. `_items` has those that are not yet delivered.
        self._items: deque[SampleOrError] = deque()
        self._wanted: Items[bytes] | None = None
        self._failure: BaseException | None = None
        self._ended = self._busy = False

    def __iter__(self) -> Self:
        if self._is_async:
            raise TypeError("the stream's source is async, so it cannot be used from plain code; use `async for`")
        return self

    def __aiter__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._names))})"

    def __next__(self) -> Sample:
        iter(self)
        if not self._items and not self._read_on(NEVER_CANCELLED):
            raise StopIteration
        return self._pop()

    async def __anext__(self) -> Sample:
        if self._busy:
            raise RuntimeError("another task is already waiting for this stream's next sample")
        try:
            self._busy = True
            await checkpoint()
            while self._needs_more():
                if self._wanted:
                    await self._loop.serve_until(self._wanted.request(self._loop))
                else:
                    await checkpoint()
                self._parse()
        finally:
            self._busy = False
        if not self._items:
            raise StopAsyncIteration
        return self._pop()

    def _read_on(self, cancel: CancelToken) -> bool:
        """Block until there are items to deliver. False means that the stream has ended."""
        while self._needs_more():
            if self._wanted:
                self._wanted.request(cancel.event_loop).wait_unless(cancel)
            self._parse()
        return bool(self._items)

    def _needs_more(self) -> bool:
        if not self._items and self._failure:
            raise self._failure
        return not self._items and not self._ended

    def _parse(self) -> None:
        if self._failure:  # It was closed during the wait.
            raise self._failure
        try:
            step = self._parser.send(b"".join(self._wanted.take())) if self._wanted else next(self._parser)
            self._wanted = self._chunk_readers[step] if isinstance(step, int) else None
            if isinstance(step, Columns):
                self._rows = step
                self._items += samples_or_errors(step)
        except StopIteration:
            self._ended = True
        except BaseException as error:  # The parser is dead, and would look finished.
            interrupted = RuntimeError("the stream was interrupted while it parsed, so it cannot go on")
            self._failure = self._failure or (error if isinstance(error, Exception) else interrupted)
            raise

    def _pop(self) -> Sample:
        if isinstance(item := self._items[0], FormatError):
            raise item
        self._items.popleft()
        return item

    def _blocks(self, cancel: CancelToken) -> Iterator[tuple[list[SampleOrError], Columns]]:
        """For a batcher's own thread: the samples as they are parsed, bad ones too, and the rows that they are from."""
        for chunks in self._chunk_readers:
            if isinstance(chunks, BlockingItems):
                chunks.adopt()
        while self._read_on(cancel):
            items, self._items = list(self._items), deque()
            yield items, self._rows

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


NO_ROWS = Columns({}, [])  # A parser yields this to give the event loop a turn.


def pieces(chunk: bytes) -> list[bytes]:
    """Cut a chunk into pieces to parse. The empty chunk that marks the end gives one empty piece."""
    return [chunk[at : at + PIECE_BYTES] for at in range(0, len(chunk) or 1, PIECE_BYTES)]
