"""The notes from which a write goes on after a kill: a line of JSON for what is written, and one for each shard."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aioiter._formats.manifest import DIGEST_END_BYTES, ListedShard, shard_digest
from aioiter._writers.claim import Claim

START_AGAIN = "To start again, leave out resume=True"


class Finished(NamedTuple):
    """A shard that is whole under its temporary name."""

    names: list[str]  # The temporary ones of its data and its index, within the folder.
    listed: ListedShard
    ends: list[str]  # The digests of its first and its last row.
    state: Any  # What its output has learnt from the rows so far.


class Journal:
    """`about` has what a resume must match. Each key is how an error names a mismatch, as in "other settings"."""

    def __init__(self, claim: Claim, about: Mapping[str, Any]) -> None:
        self._claim, self._about = claim, {what: digest_of(each) for what, each in about.items()}
        self.path = claim.fixed_name()
        self._is_ours: bool | None = None

    def finished(self) -> list[Finished]:
        """What an earlier write has left. A line that a kill has cut off is passed over."""
        lines: list[Any] = []
        with contextlib.suppress(FileNotFoundError):
            for line in Path(self.path).read_bytes().splitlines():
                with contextlib.suppress(ValueError):
                    lines.append(json.loads(line))
        about, *entries = lines or [self._about]
        for what, digest in self._about.items():
            if entries and about.get(what) != digest:
                raise ValueError(f"the write that was interrupted had {what} than this one has. {START_AGAIN}")
        shards = {}
        for number, names, listed, ends, state in entries:
            if not all(map(self._claim.is_temporary, names)):
                raise ValueError(f"{self.path} is damaged. {START_AGAIN}")
            shards[number] = Finished(names, ListedShard(*listed), ends, state)
        return [shards[number] for number in range(len(shards))]

    def start_from(self, shards: list[Finished]) -> None:
        """Take the journal over, with just these shards in it."""
        self._is_ours = True
        temporary = self._claim.temporary_name(self.path)
        self._append(temporary, "w", [self._about, *([number, *each] for number, each in enumerate(shards))])
        os.replace(temporary, self.path)
        self._claim.own(self.path)

    def note(self, number: int, shard: Finished) -> None:
        if self._is_ours is None:
            self._is_ours = False
            with contextlib.suppress(FileExistsError):  # Another write of this name is under way.
                self._append(self.path, "x", [self._about])
                self._claim.own(self.path)
                self._is_ours = True
        if self._is_ours:
            self._append(self.path, "a", [[number, *shard]])

    def _append(self, path: str, mode: str, lines: list[Any]) -> None:
        with open(path, mode, encoding="ascii") as file:
            file.writelines(f"{json.dumps(each)}\n" for each in lines)


def is_whole(shard: Finished, real_paths: list[str], claim: Claim) -> bool:
    """Whether its files are as they were noted. Those that already had their real names are copied back."""
    paths = [os.path.join(claim.folder, name) for name in shard.names]
    with contextlib.suppress(FileNotFoundError):
        with open(paths[0] if os.path.exists(paths[0]) else real_paths[0], "rb") as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(DIGEST_END_BYTES)
            file.seek(max(size - DIGEST_END_BYTES, 0))
            if shard_digest(size, head, file.read()) != shard.listed.digest:
                return False
        # Data is renamed before its index. While the data has its temporary name, a real index is an older set's.
        if os.path.exists(paths[0]) and not all(map(os.path.exists, paths)):
            return False
        for path, real in reversed(list(zip(paths, real_paths, strict=True))):
            if not os.path.exists(path):
                os.replace(shutil.copy(real, claim.temporary_name(real)), path)
        return True
    return False


def digest_of(value: Any) -> str:
    """A digest that is the same for equal values in every run, which a digest of their pickles need not be."""
    checksum = hashlib.blake2b(digest_size=8)

    def add(part: Any) -> None:
        if isinstance(part, Mapping | list | tuple):
            checksum.update(b"[%d" % len(part))
            for each in part.items() if isinstance(part, Mapping) else part:
                add(each)
        elif isinstance(part, bytes | bytearray | memoryview):
            checksum.update(b"b%d" % len(part) + bytes(part))
        else:
            checksum.update(ascii(np.asarray(part).tolist() if hasattr(part, "__array__") else part).encode())

    add(value)
    return checksum.hexdigest()
