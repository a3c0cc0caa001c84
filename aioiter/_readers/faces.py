"""InsightFace's layout: key 0 holds `[a, b]`, keys below `a` are images, and each from `a` is one identity's range.

Those numbers are float32, so above 2**24 they are only near the truth. Packers also get them wrong by one. So the
records around each bound decide.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, LABELS, Columns, Fields
from aioiter._core.errors import FormatError, warn, with_location
from aioiter._formats.format import Blocks
from aioiter._formats.labels import is_range
from aioiter._formats.recordio import frames
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.index import distances_to_next
from aioiter._readers.description import Description, Fingerprint
from aioiter._readers.file_source import FileSource
from aioiter._readers.selection import Selection
from aioiter._readers.shards import Shard
from aioiter._readers.source import read_in_parts, require_sound
from aioiter._readers.survey import survey
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo
from aioiter._threads.forks import Lazy

_EXACT_UP_TO = 2**24
_LARGEST_KEY = 2**31  # Up to here, float32 is off by at most 128.
_HEADER_BYTES = 64


class FaceLayout(NamedTuple):
    """The positions of one file's images and of its identities' ranges, each in the order of their keys."""

    images: Indices | range
    ranges: Indices | range


def has_range_at_one_end(files: Files, shard: Shard, stored: RecordIO, cancel: CancelToken) -> bool:
    """Whether the first or the last record holds a range, which is the sign of a face set that has no index."""
    tail = files.read_at(shard.file, max(shard.file.size - 44, 0), 44, cancel)
    last = tail[max(tail.rfind(frames.MAGIC_BYTES), 0) :]
    second = shard.head[stored.record_bytes(shard.head) or 0 :]
    first_is, last_is, second_is = (_is_range(each, stored.parts) for each in (shard.head, last, second))
    return (first_is or last_is) and not (first_is and second_is)


def _is_range(stored: bytes, parts: str) -> bool:
    try:
        label, content = frames.split_header(frames.unframe(stored, parts)[0])
    except (frames.Incomplete, FormatError):
        return False
    return is_range(label, bytes(content)) and all(map(float.is_integer, np.frombuffer(label, "<f4").tolist()))


def blocks_by_ids(files: Files, file: FileInfo, parts: str, cancel: CancelToken) -> Blocks:
    """In a face set with no index, the ids in the records stand for their keys."""
    found = survey(files, file, parts, cancel, int, ids=True)
    if found.ids is None or found.damage or len(np.unique(found.ids)) < len(found.ids):
        raise FormatError(
            "this looks like a face set, but it has no index, and its records' ids cannot stand for one. Put its "
            ".idx beside it, or pass faces=False to read every record",
            path=file.name,
        )
    return Blocks(found.offsets, distances_to_next(found.offsets, file.size), keys=found.ids.view("<i8"))


def find_layouts(records: FileSource, numbers: list[int], cancel: CancelToken) -> dict[int, FaceLayout]:
    """The layout of each of these shards that is a face set. `records` gives packed labels."""
    if not numbers:
        return {}
    if numbers[-1] >= len(numbers):  # A file with no index comes before one that may be a face set.
        records.count(cancel, allow_damage=True)
    shards = {number: _span(records, number) for number in numbers}
    keys = records.catalog.entries.keys_at()
    zeros = {number: span.start + np.flatnonzero(keys[span.start : span.stop] == 0) for number, span in shards.items()}
    headers = {number: int(found[0]) for number, found in zeros.items() if len(found) == 1}
    read = _labels_only(records).read(np.array(list(headers.values()), np.int64), cancel)
    layouts = {}
    for (number, header), label in zip(headers.items(), read.fields["label"], strict=True):
        claimed, end = np.frombuffer(label.ljust(8, b"\0"), "<f4")[:2].tolist()
        is_header = len(label) in (8, 12) and claimed.is_integer() and end.is_integer() and 1 <= claimed <= _LARGEST_KEY
        if is_header and (layout := _split(records, shards[number], header, int(claimed), end == claimed, cancel)):
            layouts[number] = layout
    return layouts


def _split(
    records: FileSource, span: range, header: int, claimed: int, lists_no_identity: bool, cancel: CancelToken
) -> FaceLayout | None:
    all_keys = records.catalog.entries.keys_at()
    rest: Indices | range = span[1:] if header == span.start else span[:-1]
    keys = all_keys[rest.start : rest.stop]  # type: ignore[union-attr]
    if not is_ascending(keys) or keys.min(initial=1) < 1:
        rest = span.start + all_keys[span.start : span.stop].argsort(kind="stable")
        rest = rest[all_keys[rest] > 0]
        keys = all_keys[rest]
    slack = int(_slack(np.array(claimed)))
    low, high = keys.searchsorted([claimed - slack, claimed + slack]).tolist()
    first = max(low - 2, 0)
    nearby = records.read(np.array([header, *rest[first : high + 2]]), cancel)
    is_empty, *are_ranges = map(is_range, nearby.fields["label"], nearby.fields["data"])
    boundary = first + (are_ranges.index(True) if True in are_ranges else len(are_ranges))
    if boundary < low - 1 or (boundary == 0 < low):  # These are just labels without content.
        return None
    if not is_empty and True not in are_ranges and not (lists_no_identity and 1 < low >= len(keys) - 1):
        return None  # Nothing suggests that key 0 is not an image like the others.
    if boundary > high + 1 and nearby.errors:
        boundary = high
    elif not low <= boundary <= high:
        where = {"key": 0, **records.locate(header)}
        said = f"key 0 says that a face set's images end before key {claimed}, but"
        if boundary > high + 1:
            raise with_location(FormatError(f"{said} they go on; pass faces=False"), **where)
        warn(with_location(FormatError(f"{said} the last image has key {keys[boundary - 1]}; going by that"), **where))
    return FaceLayout(rest[:boundary], rest[boundary:])


class FaceSet(Selection):
    """A view of the images in some record files, of which at least one is a face set."""

    def __init__(self, records: FileSource, packed: FileSource, found: dict[int, FaceLayout]) -> None:
        """`packed` is the same records with packed labels. A file that is no face set has only images."""
        layouts = [found.get(at, FaceLayout(_span(records, at), range(0))) for at in range(len(records.shards))]
        images = layouts[0].images if len(layouts) == 1 else np.concatenate([_array(each.images) for each in layouts])
        super().__init__(records, images, owns_parent=True)
        self._records, self._heads, self._layouts = records, _labels_only(packed), layouts
        self._identities: Lazy[Indices] = Lazy()
        self._labels: Lazy[Columns] = Lazy()

    def describe(self) -> Description:
        sample_bytes = max(self._records.catalog.total_bytes // max(self.known_count, 1), 1)
        return super().describe()._replace(sample_bytes=sample_bytes)

    def marked(self, parent: Fingerprint) -> Fingerprint:
        return Fingerprint(None if parent.samples is None else self.known_count, parent.sizes)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields != LABELS:
            return super().read_fields(fields, positions, cancel)
        every = self._labels.get(lambda: self._records.cached("faces", partial(self._read_labels, cancel)))
        return every if positions is None else every.take(positions)

    def _read_labels(self, cancel: CancelToken) -> Columns:
        """The identities' ranges are sound if they cover the images, and each starts and ends with the same label."""
        heads = self._records.only(LABELS)
        with contextlib.suppress(FormatError):
            ranges = self.identities(cancel)
            starts, ends = ranges[ranges[:, 0] < ranges[:, 1]].T
            if len(starts) and np.array_equal(np.append(0, ends), np.append(starts, self.known_count)):
                both_ends = self.in_parent(np.stack([starts, ends - 1], axis=1).ravel())
                found = require_sound(read_in_parts(heads, LABELS, both_ends, cancel), heads, both_ends)
                firsts, lasts = np.reshape(found.fields["label"], (-1, 2)).T
                if np.array_equal(firsts, lasts) and (firsts[1:] != firsts[:-1]).all():
                    keys = self.read_fields(KEYS, None, cancel).keys
                    return Columns({"label": firsts.repeat(ends - starts)}, keys, roles=found.roles)
        return read_in_parts(heads, LABELS, self.all_in_parent(), cancel)

    def identities(self, cancel: CancelToken) -> Indices:
        """For each identity, where its images start and end."""
        return self._identities.get(lambda: self._read_identities(cancel))

    def _read_identities(self, cancel: CancelToken) -> Indices:
        befores = np.cumsum([0, *(len(layout.images) for layout in self._layouts)])
        parts = [
            self._ranges_of(layout, cancel) + before for layout, before in zip(self._layouts, befores, strict=False)
        ]
        return np.concatenate(parts)

    def _ranges_of(self, layout: FaceLayout, cancel: CancelToken) -> Indices:
        keys, ranges, images = self._records.catalog.entries.keys_at(), _array(layout.ranges), _array(layout.images)
        labels = self._heads.read(ranges, cancel).fields["label"]
        bounds = np.frombuffer(b"".join(label[:8].ljust(8, b"\xff") for label in labels), "<f4").reshape(-1, 2)
        # A bound decides how many records are read around it, so it must lie among the images' keys.
        end = np.array(min(int(keys[images].max(initial=0)) + 2, _LARGEST_KEY))
        are_sound = ((bounds >= 0) & (bounds <= end + _slack(end))).all(axis=1)
        if not are_sound.all():
            position = int(ranges[are_sound.argmin()])
            error = FormatError("a face set has an identity's range here, but this is none", key=int(keys[position]))
            raise with_location(error, **self._records.locate(position))
        found: Indices = keys[images].searchsorted(bounds.astype(np.int64)).astype(np.int64)
        if (inexact := bounds.max(axis=1, initial=0) >= _EXACT_UP_TO).any():
            found[inexact] = self._ranges_by_labels(images, keys[images], bounds[inexact], cancel)
        return found

    def _ranges_by_labels(self, images: Indices, keys: Indices, bounds: Array, cancel: CancelToken) -> Indices:
        """The ranges of consecutive identities, whose true bounds are where the images' labels change."""
        slack, claimed = int(_slack(bounds.max())), bounds.astype(np.int64)
        first, end = keys.searchsorted([claimed.min() - slack, claimed.max() + slack])
        near = keys.searchsorted(claimed.ravel())[:, None] + np.arange(-slack - 1, slack + 1)
        rows = np.unique(near.clip(0, len(keys) - 1))
        labels = np.array([label[:4] for label in self._heads.read(images[rows], cancel).fields["label"]])
        changes = rows[1:][(np.diff(rows) == 1) & (labels[1:] != labels[:-1])]
        changes = np.concatenate([[0], changes, [len(keys)]])
        changes = changes[(first <= changes) & (changes <= end)][-len(bounds) - 1 :]
        if len(changes) != len(bounds) + 1:
            reason = "the identities' ranges above 2**24 are rounded, and the images' labels do not confirm them"
            raise with_location(FormatError(reason), **self._records.locate(int(images[rows[0]])))
        return np.stack([changes[:-1], changes[1:]], axis=1)


def _span(records: FileSource, shard: int) -> range:
    """The positions of a shard that has been counted."""
    return range(*records.catalog.firsts[shard : shard + 2].tolist())


def _labels_only(records: FileSource) -> FileSource:
    assert isinstance(records.format, RecordIO)
    return records.decoded_as(replace(records.format, contents=False, head_bytes=_HEADER_BYTES))


def _array(positions: Indices | range) -> Indices:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def _slack(values: Array) -> Array:
    """How far from these float32 values the integers that they stand for can be."""
    return np.where(values >= _EXACT_UP_TO, np.spacing(values.astype(np.float32)) // 2, 0).astype(np.int64)
