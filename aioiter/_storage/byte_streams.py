"""Chunks of bytes from whatever cannot seek. An empty chunk marks the end."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import io
import os
import select
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

import anyio
from aiofiles.base import AsyncBase

from aioiter._core.arguments import file_path
from aioiter._core.cancel import CancelToken
from aioiter._storage.files import Opener
from aioiter._storage.options import ReadOptions
from aioiter._threads.iterators import AsyncItems, BlockingItems, ItemReader, survives_cancel

_CHUNK_BYTES = 1 << 20
_POLL_MILLISECONDS = 50


def source_name(source: Any) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return file_path("source", name) if isinstance(name, str | os.PathLike) else "<stream>"


def chunk_reader(source: Any, options: ReadOptions, *, zeros_are_data: bool = False) -> ItemReader[bytes]:
    """This does no I/O. Only a file that is opened from a path is ever closed."""
    if isinstance(source, anyio.AsyncFile):
        source = source.wrapped  # On our own thread, a cancelled read is not lost.
    if isinstance(source, io.TextIOBase):
        raise TypeError("the source is a text file; open it in binary mode, or pass sys.stdin.buffer")
    if isinstance(source, bytes | bytearray | memoryview):
        source = [source]
    if isinstance(source, str | os.PathLike):
        return BlockingItems(partial(_from_path, file_path("source", source), options, zeros_are_data), b"")
    read = getattr(source, "read1", None) or getattr(source, "read", None)
    if isinstance(source, AsyncBase) and read:
        return AsyncItems(_Shielded(partial(_checked_read, read)), b"", survives_cancel=True)
    if read and (inspect.iscoroutinefunction(read) or isinstance(source, AsyncIterable)) and _takes_size(read):
        return AsyncItems(partial(_checked_read, read), b"", survives_cancel=survives_cancel(source))
    if isinstance(source, AsyncIterable):
        return AsyncItems(partial(_next_filled, aiter(source)), b"", survives_cancel=survives_cancel(source))
    if read:
        return BlockingItems(partial(_from_file, source), b"")
    if isinstance(source, Iterable):
        return BlockingItems(partial(_from_iterable, source), b"")
    raise TypeError(f"the source must be a path, a binary file, or an iterable of bytes, not {type(source).__name__}")


def _takes_size(read: Callable[..., Any]) -> bool:
    return bool(inspect.signature(read).parameters)


def _checked(chunk: object) -> bytes:
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise TypeError(f"the source must give bytes, not {type(chunk).__name__}; is it binary, and blocking?")
    return bytes(chunk)


async def _checked_read(read: Callable[[int], Awaitable[object]]) -> bytes:
    return _checked(await read(_CHUNK_BYTES))


async def _next_filled(chunks: AsyncIterator[object]) -> bytes:
    while not (chunk := _checked(await anext(chunks))):
        pass
    return chunk


class _Shielded:
    """aiofiles finishes a cancelled read on its thread and drops the bytes, so its reads are never cancelled."""

    def __init__(self, read: Callable[[], Awaitable[bytes]]) -> None:
        self._read = read
        self._reading: asyncio.Future[bytes] | None = None

    async def __call__(self) -> bytes:
        self._reading = self._reading or asyncio.ensure_future(self._read())
        chunk = await asyncio.shield(self._reading)
        self._reading = None
        return chunk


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
