"""The manifest of a set of shards: a JSON file that says which files belong to it. docs/formats.md has the layout."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from aioiter._core.errors import FormatError
from aioiter._core.urls import SIDE_FOLDER
from aioiter._formats.diagnose import describe

VERSION = 1
MAX_BYTES = 64 << 20
DIGEST_END_BYTES = 4096
_TOO_MANY, _MOST_EMPTY_ENTRIES = 1 << 44, 1 << 24
_NAME = re.compile(r"manifest\..+\.json")
_NUMBER = re.compile(r"[0-9]+")


class ListedShard(NamedTuple):
    """One shard. `content_bytes` is the size that it inflates to, if it is compressed.

    It is `plain` if all that it lists are samples, in the order of their storage. A reader can then plan without it,
    given its `blocks` if those have many rows, or its number of `tokens` if it is a file of those.
    """

    name: str
    bytes: int = 0
    content_bytes: int = 0
    records: int = 0
    digest: str = ""
    plain: bool = False
    blocks: list[list[int]] | None = None  # Pairs: the rows of a block, and how many such blocks follow one another.
    tokens: int | None = None


def in_runs(block_rows: Iterable[int]) -> list[list[int]]:
    """The rows of each block, as a manifest lists them."""
    return [[int(rows), len(list(run))] for rows, run in itertools.groupby(block_rows)]


class Manifest(NamedTuple):
    """While it is not `finished`, the shards are those of the old set and the new one, and only their names count."""

    shards: Sequence[ListedShard]
    finished: bool = True

    def encode(self) -> bytes:
        status = "finished" if self.finished else "unfinished"
        entries = ({name: each for name, each in shard._asdict().items() if each is not None} for shard in self.shards)
        shards = ",\n".join(map(json.dumps, entries))
        content = f'{{"aioiter_manifest": {VERSION}, "status": "{status}", "shards": [\n{shards}\n]}}\n'.encode()
        if len(content) > MAX_BYTES and any(shard.blocks for shard in self.shards):  # Readers can do without those.
            return self._replace(shards=[shard._replace(blocks=None) for shard in self.shards]).encode()
        return content


def shard_digest(size: int, head: bytes, tail: bytes) -> str:
    """A checksum of a shard as it is stored: its size, and its first and last `DIGEST_END_BYTES`."""
    return hashlib.blake2b(size.to_bytes(8) + head + tail, digest_size=8).hexdigest()


def manifest_name(before: str, after: str) -> str:
    """The manifest of shards named `before`, a number and `after`. It is no .json, which DuckDB would read as data."""
    return f"{SIDE_FOLDER}/{before}N{after}.manifest"


def manifest_names(shard: str) -> list[str]:
    """The manifests that could list a shard of this name: one for each number in it."""
    return [manifest_name(shard[: match.start()], shard[match.end() :]) for match in _NUMBER.finditer(shard)]


def former_place(path: str) -> str:
    """Where releases up to 0.3.0 kept this manifest. One there counts only if there is none at `path`."""
    folder, _, name = path.rpartition(f"{SIDE_FOLDER}/")
    return f"{folder}manifest.{name.removesuffix('.manifest')}.json"


def is_manifest_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def parse_manifest(content: bytes) -> Manifest:
    try:
        stored = json.loads(content)
        version = stored["aioiter_manifest"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _damaged(f"it is not the JSON of one: {describe(content)}") from None
    if version != VERSION:
        raise FormatError(f"the manifest has version {version!r:.20}, but this release reads version {VERSION}")
    if stored.get("status") not in ("finished", "unfinished") or not isinstance(stored.get("shards"), list):
        raise _damaged("it lacks its status or its shards")
    shards = list(map(_listed_shard, stored["shards"]))
    if len({shard.name for shard in shards}) < len(shards):
        raise _damaged("it lists a shard twice")
    return Manifest(shards, stored["status"] == "finished")


def _listed_shard(stored: Any) -> ListedShard:
    shard = ListedShard._make(map(stored.get, ListedShard._fields)) if isinstance(stored, dict) else None
    if shard is None or not _is_well_formed(shard):
        raise _damaged(f"this is no shard's entry: {stored!r:.100}")
    # A writer deletes the shards that an old manifest lists, so a name must never lead elsewhere.
    if re.search(r"[/\\\0]", shard.name) or not _NUMBER.search(shard.name):
        raise _damaged(f"{shard.name!r:.100} is not the name of a numbered file in its folder")
    return shard


def _is_well_formed(shard: ListedShard) -> bool:
    runs = [] if shard.blocks is None else shard.blocks
    if type(runs) is not list or not all(type(run) is list and len(run) == 2 for run in runs):
        return False
    tokens = 0 if shard.tokens is None else shard.tokens
    numbers = [shard.bytes, shard.content_bytes, shard.records, tokens, *itertools.chain.from_iterable(runs)]
    if not all(type(number) is int and 0 <= number < _TOO_MANY for number in numbers):
        return False
    # A reader sets memory aside for each entry of a shard's index, so their number must suit the shard's size.
    entries = shard.records if shard.blocks is None else sum(count for _, count in runs)
    return (
        (type(shard.name), type(shard.digest), type(shard.plain)) == (str, str, bool)
        and (shard.blocks is None or sum(rows * count for rows, count in runs) == shard.records)
        and entries <= shard.content_bytes + _MOST_EMPTY_ENTRIES
    )


def _damaged(cause: str) -> FormatError:
    return FormatError(f"the manifest is damaged, as {cause}. Copy it again, or delete it and run `aioiter index`")
