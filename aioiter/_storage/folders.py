"""The folders that a reader has looked into. Each is listed once, and then tells which files are there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from aioiter._core.cancel import CancelToken
from aioiter._core.urls import SIDE_FOLDER, join
from aioiter._storage.store import FileInfo, FolderEntry, Store
from aioiter._threads.forks import Lazy


class Folders:
    def __init__(self, store_of: Callable[[str], Store]) -> None:
        self._store_of = store_of
        self._entries: dict[str, Lazy[dict[str, FolderEntry]]] = {}
        self.refused: set[str] = set()  # Those that may not be listed.
        self.plain_files: set[str] = set()  # The names that have turned out to be no folders or patterns.

    def entries(self, folder: str, cancel: CancelToken) -> dict[str, FolderEntry]:
        """The folder's entries by name. Only the first call lists it."""
        once = self._entries.setdefault(join(folder, ""), Lazy())
        return once.get(lambda: {entry.name: entry for entry in self._store_of(folder).list(folder, cancel)})

    def list_side_folder(self, folder: str, cancel: CancelToken) -> None:
        """List the hidden folder for side files, if the listing of `folder` has shown that there is one."""
        if self.showed(side := join(folder, SIDE_FOLDER), default=False):
            with contextlib.suppress(PermissionError, FileNotFoundError, NotADirectoryError):
                self.entries(side, cancel)

    def forget(self, folder: str) -> None:
        self._entries.pop(join(folder, ""), None)

    def showed(self, name: str, *, default: bool) -> bool:
        """Whether the name was among its folder's entries, or `default` if that has not been listed.

        The listing of a folder also tells that a hidden one, in which side files may be, is not there.
        """
        folder, base = os.path.split(name)
        known = self._entries.get(join(folder, ""))
        if known is not None and known.value is not None:
            return base in known.value
        return default and (os.path.basename(folder) != SIDE_FOLDER or self.showed(folder, default=True))

    def version_of(self, name: str, like: FileInfo, cancel: CancelToken) -> FileInfo | None:
        """As `stat`, without a request, if the folder's entries have told as much.

        A service's entries need not spell versions as its downloads do, so `like`, which is from `stat`, must agree.
        """
        return self._as_listed(name, cancel) if self._as_listed(like.name, cancel) == like else None

    def _as_listed(self, name: str, cancel: CancelToken) -> FileInfo | None:
        folder, base = os.path.split(name)
        entry = self.entries(folder, cancel)[base] if self.showed(name, default=False) else None
        return None if entry is None or entry.stamp is None else FileInfo(name, entry.size, entry.stamp)
