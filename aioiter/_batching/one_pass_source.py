"""One pass over a stream, a reader or a user's iterable, in numbered blocks of samples."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.columns import SampleOrError
from aioiter._core.samples import as_sample
from aioiter._readers.iteration import blocks_of
from aioiter._readers.reader import Reader, handle_of
from aioiter._streams.stream import Stream
from aioiter._threads.iterators import AsyncItems

_END = object()


def is_pulled_on_the_loop(source: object) -> bool:
    return source._is_async if isinstance(source, Stream) else not isinstance(source, Iterable)


def check_one_pass(source: object) -> None:
    if not isinstance(source, Iterable | AsyncIterable) or isinstance(source, str | bytes | PathLike | Mapping):
        raise TypeError(
            "source must be a reader (such as RecordReader, IdxReader or ArrayReader), a sequence, or an iterable of "
            f"samples, not {type(source).__name__}"
        )


def spent() -> RuntimeError:
    return RuntimeError(
        "the source is spent: a one-pass source has only one epoch. For more, make a new stream and batcher, or use "
        "a reader, such as RecordReader, IdxReader or ArrayReader"
    )


class Pass:
    """An empty block marks the end, and an error is final. Until `stop_keeping`, the blocks can be asked for again."""

    def __init__(self, source: Any, event_loop: EventLoop, *, must_have_samples: bool) -> None:
        self._source, self._must_have_samples = source, must_have_samples
        self.can_start_again = not isinstance(source, Iterator | AsyncIterator)
        self.closing = CancelToken(event_loop)
        self._blocks = self._take_blocks(source, self.closing)
        self._async_items: AsyncItems[Any] | None = None
        self._kept: list[list[SampleOrError]] | None = []
        self._count = 0
        self._failure: Exception | None = None

    def stop_keeping(self) -> None:
        self._kept = None

    def block(self, number: int) -> list[SampleOrError]:
        """Call this from one thread only."""
        if (kept := self._kept_block(number)) is not None:
            return kept
        try:
            return self._keep(next(self._blocks, []))
        except Exception as error:
            self._failure = error
            raise

    async def await_block(self, number: int) -> list[SampleOrError]:
        if (kept := self._kept_block(number)) is not None:
            return kept
        try:
            if isinstance(self._source, Stream):
                return self._keep(await self._source._next_block())
            self._async_items = self._async_items or AsyncItems.over(self._source, _END)
            await self._async_items.await_item()
            item = self._async_items.pop()
            return self._keep([] if item is _END else [as_sample(item, self._count)])
        except Exception as error:
            self._failure = error
            raise

    def finish(self, cancel: CancelToken) -> None:
        """End the pass on the thread that drove it, since the source's clean-up may need that thread."""
        self._blocks.close()

    def _kept_block(self, number: int) -> list[SampleOrError] | None:
        if (kept := self._kept) is not None and number < len(kept):
            return kept[number]
        if self._failure is not None:
            raise self._failure
        return None

    def _keep(self, block: list[SampleOrError]) -> list[SampleOrError]:
        if self._must_have_samples and not block and not self._count:
            raise spent()
        self._count += len(block)
        if (kept := self._kept) is not None:
            kept.append(block)
        return block

    @staticmethod
    def _take_blocks(source: Any, closing: CancelToken) -> Generator[list[SampleOrError], None, None]:
        if isinstance(source, Reader):
            yield from blocks_of(handle_of(source), closing)
        elif isinstance(source, Stream):
            yield from source._blocks()
        else:
            for position, item in enumerate(source):
                yield [as_sample(item, position)]
