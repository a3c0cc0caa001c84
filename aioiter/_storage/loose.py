"""Many small files, each read whole."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import partial

from aioiter._storage import system
from aioiter._storage.cache import encode_entry, entry_name, read_entry
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.depth import Depth
from aioiter._storage.options import ReadOptions
from aioiter._storage.retry import Retrier


class LooseFiles:
    def __init__(self, root: str, options: ReadOptions) -> None:
        self._root = os.path.join(os.getcwd(), root)
        self._depth = Depth(root, options.concurrency, system.descriptor_budget())
        self._retrier = Retrier(options.retry_seconds)
        self._cache: CacheFolder | None = None
        if options.cache_dir is not None:
            self._name = self._retrier.call(root, partial(entry_name, self._root))
            self._cache = CacheFolder(os.fspath(options.cache_dir), options.cache_bytes, {self._name})

    def each(self, read: Callable[[int], bytes], count: int) -> list[bytes]:
        return self._depth.each(read, count)

    def read(self, name: str) -> bytes:
        path = os.path.join(self._root, name)
        with self._depth.permit():
            return self._retrier.call(
                path, partial(self._read_cached, name, path) if self._cache else partial(_read, path)
            )

    def _read_cached(self, name: str, path: str) -> bytes:
        """The files of a folder are the blocks of one entry name. Each is known by its name, size and times."""
        assert self._cache is not None
        status = os.stat(path)
        traits = ascii((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        entry = self._cache.path(self._name, int.from_bytes(hashlib.blake2b(traits.encode(), digest_size=16).digest()))
        if read_entry(entry, 0, cached := memoryview(bytearray(status.st_size))):
            return bytes(cached)
        content = _read(path)
        if self._cache.has_room and len(content) == status.st_size:
            self._cache.store(entry, encode_entry(entry, content))
        return content


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
