"""A file of records under way, with its index."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Callable

from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.errors import FormatError
from aioiter._core.protocols import RecordFormat
from aioiter._readers.indexes import IndexFinder
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions
from aioiter._writers.atomic import AtomicFile, commit

# An index of any format is text whose first line ends in a number, or has one after a separator.
_INDEX_START = re.compile(rb"[^\0]*?[\t ,;]\"?\d|\s*$")


class IndexedFile:
    """`index` is a path, True for the usual name beside the file, or False."""

    def __init__(self, path: str, index: str | bool, record_format: RecordFormat) -> None:
        self._path, self._format = path, record_format
        index_path = usable_index_name(path, record_format) if index is True else index
        if index_path and not may_replace_as_index(index_path):
            reason = "this file is no index, and the writer's index would replace it; pass index=False or another path"
            raise FileExistsError(errno.EEXIST, reason, index_path)
        self.data = AtomicFile(path)
        self.index = AtomicFile(index_path) if index_path else None

    def finish(self) -> None:
        for file in self.data, self.index:
            if file is not None:
                file.finish()

    def commit(self) -> None:
        self.finish()
        # A reader would pair the new records with an old index beside them, even if the new one goes elsewhere.
        stale = _with_finder(self._format, lambda finder: finder.all_of(self._path, NEVER_CANCELLED))
        own = self.index.path if self.index else None
        commit(
            self.data,
            self.index,
            [each for each in stale if may_replace_as_index(each) and os.path.realpath(each) != own],
        )

    def discard(self) -> None:
        for file in self.data, self.index:
            if file is not None:
                file.discard()


def usable_index_name(path: str, record_format: RecordFormat) -> str:
    """The usual name of a file's index. Raises if that name is another file's."""
    name = record_format.index_names(path)[0]
    if owners := _with_finder(record_format, lambda finder: finder.other_owners(path, name, NEVER_CANCELLED)):
        reason = f"this is the index of {owners[0]}, so it cannot be that of {path} too; give one of them another name"
        raise FileExistsError(errno.EEXIST, reason, name)
    return name


def may_replace_as_index(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):  # Another writer may just have taken it away.
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_INDEX_START.match(file.read(4096).lstrip(b"\xef\xbb\xbf \t\r\n").split(b"\n")[0]))
    return True


def _with_finder(record_format: RecordFormat, ask: Callable[[IndexFinder], list[str]]) -> list[str]:
    def run(files: Files, cancel: CancelToken) -> list[str]:
        with contextlib.closing(files), contextlib.suppress(FormatError, IsADirectoryError):
            return ask(IndexFinder(files, record_format))
        return []

    return Opener(ReadOptions()).open_with(run, NEVER_CANCELLED)
