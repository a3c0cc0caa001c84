"""The base of stores that add one thing to another store."""

from __future__ import annotations

from collections.abc import Sequence

from aioiter._core.cancel import CancelToken
from aioiter._core.protocols import FileInfo, FolderEntry, Reads, Store
from aioiter._core.read_plan import ReadPlan


class StoreWrapper:
    """Passes every call on to the inner store."""

    def __init__(self, inner: Store) -> None:
        self._inner = inner

    @property
    def requests(self) -> int:
        return self._inner.requests

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        return self._inner.stat(name, cancel)

    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        return self._inner.list(folder, cancel)

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        return self._inner.plan(name, cancel)

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        self._inner.read(reads, cancel)

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        return self._inner.read_whole(names, cancel)

    def location(self, name: str) -> str:
        return self._inner.location(name)

    def release(self, file: FileInfo) -> None:
        self._inner.release(file)

    def close(self) -> None:
        self._inner.close()
