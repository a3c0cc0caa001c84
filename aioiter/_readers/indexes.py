"""Find a file's index, so that no two files ever get the same one.

`x.rec` has `x.idx`, and any other file has its whole name and `.idx`. Version 0.1.0 and other tools also replace other
suffixes, which several files may then share. Such an index is used only where it can belong to no other file.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, warn
from aioiter._core.urls import join
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.format import Format
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo
from aioiter._threads.forks import Lazy

_RECORD_SUFFIXES = ".rec", ".tar", ".tfrecord", ".tfrecords"


class IndexFinder:
    """Looks beside files, and lists each folder at most once."""

    def __init__(self, files: Files, stored: Format) -> None:
        self._files, self._format = files, stored
        self._listings: dict[str, Lazy[dict[str, list[str]]]] = {}
        self._warned: set[str] = set()

    def find(self, name: str, cancel: CancelToken) -> FileInfo | None:
        return next(self._own_indexes(name, cancel), None)

    def all_of(self, name: str, cancel: CancelToken) -> list[str]:
        """Every index that a reader might take for this file's."""
        return [file.name for file in self._own_indexes(name, cancel)]

    def other_owners(self, name: str, index: str, cancel: CancelToken) -> list[str]:
        """The other files that have a better claim to this index than a new file would."""
        if self._is_reserved(name, index, cancel):
            return [os.path.splitext(index)[0] + ".rec"]
        is_new = self._stat(name, cancel) is None
        return self._rivals(name, index, cancel) if is_new and self._stat(index, cancel) else []

    def _own_indexes(self, name: str, cancel: CancelToken) -> Iterator[FileInfo]:
        for number, candidate in enumerate(self._format.index_names(name)):
            if candidate == name or (file := self._stat(candidate, cancel)) is None:
                continue
            if self._is_reserved(name, candidate, cancel):
                continue
            if not number or candidate.startswith(f"{name}.") or not (rivals := self._rivals(name, candidate, cancel)):
                yield file
            elif candidate not in self._warned:
                self._warned.add(candidate)
                warn(
                    f"{candidate} could be the index of {name} or of {rivals[0]}, so it is ignored, and they are "
                    "scanned. `aioiter index` gives each an index of its own"
                )

    def _is_reserved(self, name: str, index: str, cancel: CancelToken) -> bool:
        stem, suffix = os.path.splitext(index)
        owner = stem + {".idx": ".rec", ".IDX": ".REC"}.get(suffix, "")
        if owner in (stem, name) or (file := self._stat(owner, cancel)) is None:
            return False
        own = self._stat(name, cancel)  # Where case is ignored, both names may be of one file.
        return own is None or own[1:] != file[1:] or owner.lower() != name.lower()

    def _rivals(self, name: str, index: str, cancel: CancelToken) -> list[str]:
        folder, stem = os.path.split(os.path.splitext(index)[0])
        listing = self._listings.setdefault(folder, Lazy()).get(lambda: self._list_by_stem(folder, cancel))
        for other in (join(folder, each) for each in listing.get(stem, ())):
            candidates = self._format.index_names(other)
            if other in (name, index) or index not in candidates or not self._holds_records(other, cancel):
                continue
            if not any(self._stat(better, cancel) for better in candidates[: candidates.index(index)]):
                return [other]
        return []

    def _list_by_stem(self, folder: str, cancel: CancelToken) -> dict[str, list[str]]:
        by_stem: dict[str, list[str]] = {}
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for name in sorted(
                name for name, entry in self._files.folders.entries(folder, cancel).items() if entry.kind == "file"
            ):
                for stem in {name, os.path.splitext(name)[0]}:
                    by_stem.setdefault(stem, []).append(name)
        return by_stem

    def _holds_records(self, name: str, cancel: CancelToken) -> bool:
        if name.lower().endswith(_RECORD_SUFFIXES):
            return True
        with contextlib.suppress(PermissionError, FormatError):
            if file := self._stat(name, cancel):
                return self._format.matches("", self._files.read_at(file, 0, HEAD_BYTES, cancel))
        return False

    def _stat(self, name: str, cancel: CancelToken) -> FileInfo | None:
        return self._files.stat_if_there(name, cancel)
