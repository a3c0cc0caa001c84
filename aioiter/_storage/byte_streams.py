"""Chunks of bytes from whatever cannot seek."""

from __future__ import annotations

import contextlib
import inspect
import io
import os
import select
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from aioiter._core.arguments import file_path
from aioiter._core.cancel import CancelToken
from aioiter._storage.files import Opener
from aioiter._storage.options import ReadOptions
from aioiter._threads.iterators import AsyncItems, BlockingItems, Items, closing_generator

_CHUNK_BYTES = 1 << 20
_POLL_MILLISECONDS = 50


def source_name(source: Any) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return file_path("source", name) if isinstance(name, str | os.PathLike) else "<stream>"


def chunk_reader(source: Any, options: ReadOptions, *, zeros_are_data: bool = False) -> Items[bytes]:
    """This does no I/O. Only a file that is opened from a path is ever closed."""
    if isinstance(source, io.TextIOBase):
        raise TypeError("the source is a text file; open it in binary mode, or pass sys.stdin.buffer")
    if isinstance(source, bytes | bytearray | memoryview):
        source = [source]
    if isinstance(source, str | os.PathLike):
        return BlockingItems(partial(_from_path, file_path("source", source), options, zeros_are_data))
    read = getattr(source, "read", None)
    if read and (inspect.iscoroutinefunction(read) or isinstance(source, AsyncIterable)) and _takes_size(read):
        return AsyncItems(partial(_from_async_file, source))
    if isinstance(source, AsyncIterable):
        return AsyncItems(partial(_from_async_iterable, source))
    if read:
        return BlockingItems(partial(_from_file, source))
    if isinstance(source, Iterable):
        return BlockingItems(partial(_from_iterable, source))
    raise TypeError(f"the source must be a path, a binary file, or an iterable of bytes, not {type(source).__name__}")


def _takes_size(read: Callable[..., Any]) -> bool:
    return bool(inspect.signature(read).parameters)


def _checked(chunk: object) -> bytes:
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise TypeError(f"the source must give bytes, not {type(chunk).__name__}; is it binary, and blocking?")
    return bytes(chunk)


async def _from_async_file(file: Any) -> AsyncIterator[bytes]:
    # `read` would hold back what has arrived until it had enough. A wrapper may offer a `read1` that its file lacks.
    has_read1 = hasattr(getattr(file, "wrapped", file), "read1")
    while chunk := _checked(await (file.read1 if has_read1 else file.read)(_CHUNK_BYTES)):
        yield chunk


async def _from_async_iterable(source: AsyncIterable[object]) -> AsyncIterator[bytes]:
    async with closing_generator(aiter(source)) as chunks:
        async for chunk in chunks:
            if checked := _checked(chunk):
                yield checked


def _from_iterable(chunks: Iterable[object], cancel: CancelToken) -> Iterator[bytes]:
    yield from filter(None, map(_checked, chunks))


def _from_path(path: str, options: ReadOptions, zeros_are_data: bool, cancel: CancelToken) -> Iterator[bytes]:
    # A pipe cannot seek, and the files of /proc claim to be empty.
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path)):
        with open(path, "rb", buffering=0) as file:
            yield from _from_file(file, cancel)
        return
    with contextlib.closing(Opener(options).open()) as files:
        yield from files.chunks(files.stat(path, cancel), cancel, zeros_are_data=zeros_are_data)


def _from_file(file: Any, cancel: CancelToken) -> Iterator[bytes]:
    read = getattr(file, "read1", file.read)  # `read` would hold back what has arrived until it had enough.
    has_descriptor = isinstance(getattr(file, "raw", file), io.FileIO) and hasattr(select, "poll")
    while chunk := _checked(read(_CHUNK_BYTES)):
        yield chunk
        # A thread that waits inside a buffered file holds its lock, which blocks its owner's close() and, for
        # stdin, aborts the interpreter at exit. The first read has emptied the buffer, so wait outside from now on.
        if has_descriptor and len(chunk) < _CHUNK_BYTES:
            waiter = select.poll()
            waiter.register(file, select.POLLIN)
            while not waiter.poll(_POLL_MILLISECONDS):
                cancel.raise_if_cancelled()
