"""Make the indexes and the manifests of files that are already there."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats.format import Format
from aioiter._formats.manifest import ListedShard, Manifest, former_place, manifest_names
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.tar import index as tar_index
from aioiter._formats.tar.format import Tar, sample_members
from aioiter._formats.tfrecord.format import index_line
from aioiter._readers.faces import find_layouts
from aioiter._readers.file_source import FileSource
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.shards import file_digest, listed_with
from aioiter._readers.source import read_sound
from aioiter._readers.survey import Survey
from aioiter._storage.files import Files
from aioiter._writers.atomic import replacing

_LINES_AT_ONCE = 1 << 16


def write_index(name: str, stored: Format, path: str, files: Files, cancel: CancelToken) -> int:
    """For a tar, a TFRecord file or JSON Lines. Returns the number of records."""
    records = FileSource(files, open_shards(files, ShardNames.of(name, False), stored, cancel), stored, cancel)
    count, entries, file = records.count(cancel), records.catalog.entries, records.shards[0].file
    with replacing(path) as index, errors_in(name):
        index.write(tar_index.index_title(count) if isinstance(stored, Tar) else b"")
        for offset, size in zip(entries.addresses.tolist(), entries.sizes.tolist(), strict=True):
            if isinstance(stored, Tar):
                members = sample_members(files.read_at(file, offset, size, cancel))
                index.write(tar_index.index_line(members, offset))
            else:
                index.write(index_line(offset, size))
        if stored.has_lines:
            index.write(index_line(file.size, 0))
    if stored.has_lines:
        Path(stored.index_names(name)[1]).unlink(missing_ok=True)
    return count


def write_record_index(name: str, found: Survey, path: str) -> bool:
    """A .rec is keyed by its ids if those are unique, and else by position. Returns whether it is by its ids."""
    if found.damage:
        position, reason = next(iter(found.damage.items()))
        raise FormatError(
            f"{reason}; `aioiter unpack` salvages the rest", path=name, offset=int(found.offsets[position])
        )
    ids = found.ids
    ordered = ids if ids is None or (ids[1:] > ids[:-1]).all() else np.sort(ids)
    by_id = ordered is not None and (ordered[1:] > ordered[:-1]).all() and ordered.max(initial=0) < 2**63
    keys = ids.view("<i8") if ids is not None and by_id else np.arange(len(found.offsets))
    with replacing(path) as file:
        for at in range(0, len(keys), _LINES_AT_ONCE):
            pairs = np.column_stack([keys[at : at + _LINES_AT_ONCE], found.offsets[at : at + _LINES_AT_ONCE]])
            file.write(b"%d\t%d\n" * len(pairs) % tuple(pairs.ravel().tolist()))
    return bool(by_id)


def manifest_entry(path: str, stored: Format, files: Files, cancel: CancelToken) -> ListedShard:
    """This reads the first and the last record through the index, so one of another file is an error."""
    (shard,) = shards = open_shards(files, ShardNames.of(path, True), stored, cancel)
    file = files.stat(path, cancel)
    listed = ListedShard(os.path.basename(path), file.size, shard.file.size, 0, file_digest(files, file, cancel), True)
    if not stored.is_sequential and shard.blocks is not None:
        return listed_with(listed, shard.blocks)
    is_rec = isinstance(stored, RecordIO)
    records = FileSource(files, shards, RecordIO(header=False) if is_rec else stored, cancel)
    count = records.count(cancel)
    read_sound(records, np.array([0, count - 1] if count else [], np.int64), cancel)
    is_faces = is_rec and find_layouts(records.decoded_as(stored), [0], cancel)
    return listed._replace(records=count, plain=records.catalog.storage_order() is None and not is_faces)


def by_manifest(shards: Sequence[ListedShard]) -> dict[str, list[ListedShard]]:
    """Group shards by manifest. Of several numbers in a name, the shard's is the one that gives the largest set."""
    votes = Counter(each for shard in shards for each in manifest_names(shard.name))
    sets: dict[str, list[ListedShard]] = {}
    for shard in shards:
        if possible := manifest_names(shard.name):
            sets.setdefault(max(reversed(possible), key=votes.__getitem__), []).append(shard)
    return sets


def write_manifest(path: str, shards: list[ListedShard], earlier: Manifest | None) -> None:
    """A new manifest must not move the samples, so its order is that of the old one, or else that of the names."""
    places = {shard.name: at for at, shard in enumerate(earlier.shards if earlier and earlier.finished else ())}
    with replacing(path) as file:
        file.write(Manifest(sorted(shards, key=lambda each: (places.get(each.name, len(places)), each.name))).encode())
    Path(former_place(path)).unlink(missing_ok=True)
