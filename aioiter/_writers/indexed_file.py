"""A file of records under way, with its index."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Callable, Sequence

from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.format import Format
from aioiter._formats.manifest import DIGEST_END_BYTES, ListedShard, in_runs, shard_digest
from aioiter._readers.indexes import IndexFinder
from aioiter._storage.compression import compressor_for
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions
from aioiter._writers.atomic import AtomicFile, commit
from aioiter._writers.claim import Claim
from aioiter._writers.interrupts import uninterrupted

# Megatron's index has a mark. Any other is text whose first line ends in a number, or has one after a separator.
_INDEX_START = re.compile(rb"MMIDIDX|[^\0]*?[\t ,;]\"?\d|\s*$")


class IndexedFile:
    """`index` is a path, True for the usual name beside the file, or False. The file's suffix may compress it.

    `finished` has the temporary names of files that an earlier writer has completed.
    """

    def __init__(
        self, path: str, index: str | bool, stored: Format, claim: Claim, finished: Sequence[str] = ()
    ) -> None:
        self._format = stored
        index_path = usable_index_name(path, stored) if index is True else index
        if index_path and not may_replace_as_index(index_path):
            reason = "this file is no index, and the writer's index would replace it; pass index=False or another path"
            raise FileExistsError(errno.EEXIST, reason, index_path)
        data = AtomicFile(path, claim, *finished[:1])
        try:
            self._begin(path, data, AtomicFile(index_path, claim, *finished[1:]) if index_path else None)
        except BaseException:
            data.discard()
            raise

    def _begin(self, path: str, data: AtomicFile, index: AtomicFile | None) -> None:
        self._path, self.data, self.index = path, data, index
        self.files = [data] if index is None else [data, index]
        self._compressor = compressor_for(path)
        self.size = self.count = 0  # The size is that before compression, which is what the index counts in.
        self._head = self._tail = b""
        self.block_rows: list[int] | None = None  # These two are for the manifest, in the formats that have them.
        self.tokens: int | None = None

    def write(self, content: bytes) -> None:
        self.size += len(content)
        self._store(content if self._compressor is None else self._compressor.compress(content))

    def _store(self, stored: bytes) -> None:
        self._head += stored[: DIGEST_END_BYTES - len(self._head)]
        self._tail = (self._tail + stored[-DIGEST_END_BYTES:])[-DIGEST_END_BYTES:]
        self.data.write(stored)

    def finish(self) -> ListedShard:
        """Complete the files under their temporary names."""
        if self._compressor is not None:
            self._store(self._compressor.flush())
        for file in self.files:
            file.finish()
        digest = shard_digest(self.data.size, self._head, self._tail)
        self._compressor, self._head, self._tail = None, b"", b""
        name, blocks = os.path.basename(self._path), None if self.block_rows is None else in_runs(self.block_rows)
        return ListedShard(name, self.data.size, self.size, self.count, digest, True, blocks, self.tokens)

    def commit(self) -> None:
        # A reader would pair the new records with an old index beside them, even if the new one goes elsewhere.
        own = self.index.path if self.index else None
        stale = [each for each in indexes_of(self._path, self._format) if os.path.realpath(each) != own]
        commit(self.data, self.index, stale)


def indexes_of(path: str, stored: Format) -> list[str]:
    found = _with_finder(stored, lambda finder: finder.all_of(path, NEVER_CANCELLED))
    return list(filter(may_replace_as_index, found))


def usable_index_name(path: str, stored: Format) -> str:
    """The usual name of a file's index. Raises if that name is another file's."""
    name = stored.index_names(path)[0]
    if owners := _with_finder(stored, lambda finder: finder.other_owners(path, name, NEVER_CANCELLED)):
        reason = f"this is the index of {owners[0]}, so it cannot be that of {path} too; give one of them another name"
        raise FileExistsError(errno.EEXIST, reason, name)
    return name


def may_replace_as_index(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):  # Another writer may just have taken it away.
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_INDEX_START.match(file.read(4096).lstrip(b"\xef\xbb\xbf \t\r\n").split(b"\n")[0]))
    return True


def _with_finder(stored: Format, ask: Callable[[IndexFinder], list[str]]) -> list[str]:
    def run(files: Files, cancel: CancelToken) -> list[str]:
        with contextlib.closing(files), contextlib.suppress(FormatError, IsADirectoryError):
            return ask(IndexFinder(files, stored))
        return []

    with uninterrupted():  # The search takes the folder's lock, which an interrupt's traceback could keep held.
        return Opener(ReadOptions()).open_with(run, NEVER_CANCELLED)
