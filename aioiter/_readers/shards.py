"""The files of a data set, of which some may still be unopened."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from aioiter._core.arrays import is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, Warnings
from aioiter._formats.format import Blocks
from aioiter._formats.manifest import DIGEST_END_BYTES, ListedShard, in_runs, shard_digest
from aioiter._readers.discovery.shard_sets import Membership
from aioiter._storage.derived import inflated_copy
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo


@dataclass
class Shard:
    """One file of a data set. Its `file` shows what it inflates to, if it is compressed."""

    file: FileInfo
    head: bytes = b""
    blocks: Blocks | None = None  # A catalog takes their offsets, sizes and keys away.
    index_name: str | None = None
    compressed_bytes: int = 0
    digest: str = ""  # It is read when it is first needed.
    rank_by_name: tuple[int, str] = (0, "")  # Its place among the shards when every pattern's matches are sorted.
    # With this, the shard has no head and no blocks yet, and only a `membership` makes the size of its `file` right.
    deferred: Callable[[CancelToken], Shard] | None = None
    membership: Membership | None = None  # All the shards of a set have one, or none has.

    @property
    def stored_bytes(self) -> int:
        return self.compressed_bytes or self.file.size

    @property
    def is_counted(self) -> bool:
        """Whether its blocks are known, with no further opening or scan."""
        return self.blocks is not None and self.blocks.scanner is None

    def opened(self, cancel: CancelToken) -> Shard:
        return self if self.deferred is None else self.deferred(cancel)


class Shards:
    """The shards of one data set, in its order. A source and its catalog share this."""

    def __init__(self, files: Files, shards: list[Shard]) -> None:
        self.files, self._shards = files, shards
        self.infos = [shard.file for shard in shards]
        self.memberships = [shard.membership for shard in shards if shard.membership]
        self.sizes = np.array([file.size for file in self.infos], np.int64)
        tokens = [membership.shard.tokens for membership in self.memberships]
        self.listed_tokens = None if not tokens or None in tokens else np.array(tokens, np.int64)
        self.warnings = Warnings()
        self._schema: dict[str, tuple[str, str]] = {}  # Each field's type, and the shard that showed it.

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, number: int) -> Shard:
        return self._shards[number]

    def __iter__(self) -> Iterator[Shard]:
        return iter(self._shards)

    def open(self, number: int, cancel: CancelToken) -> Shard:
        """A catalog takes the blocks over, so a deferred shard stays one, and a pickled catalog can open it again."""
        shard = self._shards[number]
        if shard.deferred is not None:
            opened = shard.deferred(cancel)
            shard = replace(opened, deferred=shard.deferred, digest=shard.digest or opened.digest)
            self._shards[number], self.infos[number], self.sizes[number] = shard, shard.file, shard.file.size
        return shard

    def take_blocks(self, number: int) -> Blocks:
        """Hand over an open shard's blocks. It drops their offsets, sizes and keys, so that those are held once."""
        shard = self._shards[number]
        blocks = shard.blocks
        assert blocks is not None
        for field, kind in blocks.schema.items():
            other_kind, other_name = self._schema.setdefault(field, (kind, shard.file.name))
            if kind != other_kind:
                reason = f"the shards differ in {field}: {kind} here, and {other_kind} in {other_name}"
                raise FormatError(
                    f"{reason}. Name the fields that they share with data= or columns=", path=shard.file.name
                )
        shard.blocks = blocks._replace(offsets=(), sizes=(), keys=None)
        return blocks

    def require_as_listed(self, number: int, blocks: Blocks) -> None:
        membership = self.memberships[number]
        found = listed_with(membership.shard, blocks)
        if found.records != membership.shard.records and blocks.rows is None:
            raise membership.misfit(
                f"it or its index has {found.records:,} records in place of {membership.shard.records:,}"
            )
        if found != membership.shard:
            raise membership.misfit("it has another number of rows, blocks or tokens")
        if blocks.keys is not None and not is_ascending(np.asarray(blocks.offsets)):
            raise membership.misfit("its index is in another order")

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


def listed_with(listed: ListedShard, blocks: Blocks) -> ListedShard:
    """A manifest's entry, with the counts that a shard's blocks give."""
    rows = None if blocks.rows is None else np.asarray(blocks.rows).tolist()
    return listed._replace(
        records=len(blocks.sizes) if rows is None else sum(rows),
        blocks=None if rows is None else in_runs(rows),
        tokens=int(np.sum(blocks.sizes, dtype=np.int64)) // blocks.token_bytes if blocks.token_bytes else None,
    )


def file_digest(files: Files, file: FileInfo, cancel: CancelToken) -> str:
    head = files.read_at(file, 0, DIGEST_END_BYTES, cancel, sparse=True)
    tail = files.read_at(file, max(file.size - DIGEST_END_BYTES, 0), DIGEST_END_BYTES, cancel, sparse=True)
    return shard_digest(file.size, head, tail)


def reopen(files: Files, shard: Shard, cancel: CancelToken) -> Shard:
    """A shard that another process has opened, and whose index it has sent."""
    file = files.stat(shard.file.name, cancel)
    return replace(shard, file=inflated_copy(files, file, cancel) if shard.compressed_bytes else file)
