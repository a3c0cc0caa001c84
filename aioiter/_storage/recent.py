"""The bytes that a scan has just seen, so that reading its records does not cross a slow link again."""

from __future__ import annotations

from collections import deque

import numpy as np

from aioiter._core.protocols import FileInfo, Reads


class RecentBytes:
    """The latest chunks, up to a total size. Threads share it with no lock."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[FileInfo, int, bytes]] = deque()

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def add(self, file: FileInfo, offset: int, chunk: bytes, limit: int) -> None:
        self._chunks.append((file, offset, chunk))
        while sum(len(each) for _, _, each in self._chunks.copy()) > limit:
            self._chunks.popleft()

    def clear(self) -> None:
        self._chunks = deque()

    def serve(self, reads: Reads) -> None:
        """Copy the ranges that lie wholly within the chunks, and mark them as done."""
        filled = np.zeros(len(reads.sizes), np.int64)
        numbers = {reads.files[number]: number for number in np.unique(reads.file_numbers).tolist()}
        for file, offset, chunk in self._chunks.copy():
            firsts = np.maximum(reads.offsets + filled, offset)
            ends = np.minimum(reads.offsets + reads.sizes, offset + len(chunk))
            continues = (reads.file_numbers == numbers.get(file, -1)) & (firsts == reads.offsets + filled)
            for row in np.flatnonzero(continues & (firsts < ends)).tolist():
                start, piece = (
                    reads.starts[row] + filled[row],
                    memoryview(chunk)[firsts[row] - offset : ends[row] - offset],
                )
                reads.buffer.data[start : start + len(piece)] = piece
                filled[row] += len(piece)
        reads.done |= filled == reads.sizes
