"""What the one-pass readers share: a parser without I/O, driven from plain or from async code."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self, TypeAlias

from anyio.lowlevel import checkpoint

from aioiter._core.batch import Sample
from aioiter._core.columns import SampleOrError
from aioiter._core.errors import FormatError
from aioiter._storage.pipes import byte_inlet, source_name
from aioiter._threads.inlets import Inlet, Interrupted

# A parser yields samples, or the number of the source that it needs a chunk from, which is then sent to it.
Parser: TypeAlias = Generator[list[SampleOrError] | int, bytes, None]

PIECE_BYTES = 128 << 10  # parsed at a time, which bounds how long an event loop waits


class Stream:
    """An iterator of samples, for `for` and `async for`. After an error, it keeps raising that error."""

    _layouts: Mapping[str, str | None]
    _parser: Parser

    def __init__(self, sources: Sequence[Any]) -> None:
        self._names = [source_name(source) for source in sources]
        self._inlets = [byte_inlet(source) for source in sources]
        self._is_async = any(inlet.is_async for inlet in self._inlets)
        self._items: deque[SampleOrError] = deque()
        self._wanted: Inlet[bytes] | None = None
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
        if not await self._settle():
            raise StopAsyncIteration
        return self._pop()

    def _wait(self) -> bool:
        """Wait for items. False means the end."""
        while self._starved():
            if self._wanted:
                self._wanted.wait()
            self._parse()
        return bool(self._items)

    async def _settle(self) -> bool:
        if self._busy:
            raise RuntimeError("another task is already waiting for this stream's next sample")
        try:
            self._busy = True
            await checkpoint()
            while self._starved():
                await (self._wanted.settle() if self._wanted else checkpoint())
                self._parse()
        finally:
            self._busy = False
        return bool(self._items)

    def _starved(self) -> bool:
        if not self._items and self._failure:
            raise self._failure
        return not self._items and not self._ended

    def _parse(self) -> None:
        try:
            step = self._parser.send(self._wanted.pop()) if self._wanted else next(self._parser)
            self._wanted = self._inlets[step] if isinstance(step, int) else None
            self._items += () if isinstance(step, int) else step
        except StopIteration:
            self._ended = True
        except BaseException as error:  # the parser is dead, and would look finished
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

    def close(self) -> None:
        """Stop reading. A handle that the caller passed stays open."""
        self._failure = ValueError("the stream is closed")
        self._items.clear()
        for inlet in self._inlets:
            inlet.close()

    async def aclose(self) -> None:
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
