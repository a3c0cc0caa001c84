"""The files of a data set, of which some may still be unopened."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._formats.manifest import DIGEST_END_BYTES, shard_digest
from aioiter._formats.records import RecordIndex
from aioiter._readers.shard_sets import Listing
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo


@dataclass
class Shard:
    """One file of a data set. Its `file` shows what it inflates to, if it is compressed."""

    file: FileInfo
    head: bytes = b""
    index: RecordIndex | None = None
    index_name: str | None = None
    # An index may leave records out, so the bytes up to its next entry can be far more than a record has.
    first_read: int = 2**31
    lists_most_records: bool = True
    compressed_bytes: int = 0
    digest: str = ""  # It is read when it is first needed.
    rank_by_name: tuple[int, str] = (0, "")  # Its place among the shards when every pattern's matches are sorted.
    # With this, the shard has no head and no index yet, and only a `listing` makes the size of its `file` right.
    deferred: Callable[[CancelToken], Shard] | None = None
    listing: Listing | None = None  # All the shards of a set have one, or none has.

    def opened(self, cancel: CancelToken) -> Shard:
        return self if self.deferred is None else self.deferred(cancel)


class Shards:
    """The shards of one data set, in its order. A source and its table share this."""

    def __init__(self, files: Files, shards: list[Shard]) -> None:
        self.files, self._shards = files, shards
        self.infos = [shard.file for shard in shards]
        self.listings = [shard.listing for shard in shards if shard.listing]
        self.sizes = np.array([file.size for file in self.infos], np.int64)

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, number: int) -> Shard:
        return self._shards[number]

    def __iter__(self) -> Iterator[Shard]:
        return iter(self._shards)

    def open(self, number: int, cancel: CancelToken) -> Shard:
        """A table takes the index over, so a deferred shard stays one, and a pickled table can open it again."""
        shard = self._shards[number]
        if shard.deferred is not None:
            opened = shard.deferred(cancel)
            shard = replace(opened, deferred=shard.deferred, digest=shard.digest or opened.digest)
            self._shards[number], self.infos[number], self.sizes[number] = shard, shard.file, shard.file.size
        return shard

    @property
    def stored_sizes(self) -> list[int]:
        return [shard.compressed_bytes or shard.file.size for shard in self._shards]

    def digests(self, cancel: CancelToken) -> list[str]:
        unknown = [shard for shard in self._shards if not shard.digest]

        def read(at: int) -> None:
            unknown[at].digest = file_digest(self.files, self.files.versions[unknown[at].file.name], cancel)

        self.files.each(read, len(unknown), cancel)
        digests = {shard.file.name: shard.digest for shard in unknown}  # A shard may have been opened meanwhile.
        return [shard.digest or digests[shard.file.name] for shard in self._shards]

    def require_room_to_inflate(self) -> None:
        """Call this once the samples are counted."""
        inflated = {shard.file.name: shard.file.size for shard in self._shards if shard.compressed_bytes}
        self.files.copies.require_room(
            sum(inflated.values()),
            "shuffling compressed shards needs all of them inflated",
            ". Or use shuffle=BufferShuffle(size), which reads them in turn",
        )


def file_digest(files: Files, file: FileInfo, cancel: CancelToken) -> str:
    head = files.read_at(file, 0, DIGEST_END_BYTES, cancel, sparse=True)
    tail = files.read_at(file, max(file.size - DIGEST_END_BYTES, 0), DIGEST_END_BYTES, cancel, sparse=True)
    return shard_digest(file.size, head, tail)


def reopen(files: Files, shard: Shard, cancel: CancelToken) -> Shard:
    """A shard that another process has opened, and whose index it has sent."""
    file = files.stat(shard.file.name, cancel)
    return replace(shard, file=files.inflated(file, cancel) if shard.compressed_bytes else file)
