"""The bytes that a scan has just seen, so that reading its records does not cross a slow link again."""

from __future__ import annotations

from collections import deque

import numpy as np

from aioiter._storage.store import FileInfo, Reads


class RecentBytes:
    """The latest chunks, up to a total size. Threads share it with no lock."""

    def __init__(self) -> None:
        self.chunks: deque[tuple[FileInfo, int, bytes]] = deque()

    def add(self, file: FileInfo, offset: int, chunk: bytes, limit: int) -> None:
        self.chunks.append((file, offset, chunk))
        while sum(len(each) for _, _, each in self.chunks.copy()) > limit:
            self.chunks.popleft()

    def clear(self) -> None:
        self.chunks = deque()

    def serve(self, reads: Reads) -> None:
        """Copy the ranges that lie wholly within the chunks, and mark them as done."""
        filled = np.zeros(len(reads.sizes), np.int64)
        numbers = {reads.files[number]: number for number in np.unique(reads.file_numbers).tolist()}
        for file, offset, chunk in self.chunks.copy():
            firsts = np.maximum(reads.offsets + filled, offset)
            ends = np.minimum(reads.offsets + reads.sizes, offset + len(chunk))
            continues = (reads.file_numbers == numbers.get(file, -1)) & (firsts == reads.offsets + filled)
            for row in np.flatnonzero(continues & (firsts < ends)).tolist():
                start = reads.starts[row] + filled[row]
                piece = memoryview(chunk)[firsts[row] - offset : ends[row] - offset]
                reads.buffer.data[start : start + len(piece)] = piece
                filled[row] += len(piece)
        reads.done |= filled == reads.sizes
