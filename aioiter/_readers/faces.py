"""InsightFace's layout: key 0 holds `[a, b]`, keys below `a` are images, and each from `a` is one identity's range.

Those numbers are float32, so above 2**24 they are only near the truth, and the records around them decide.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError, with_location
from aioiter._readers.record_files import Entries, RecordFiles

_EXACT_UP_TO = 2**24


class FaceSet(NamedTuple):
    images: Entries  # both in the order of their keys
    identities: Entries


def split_face_set(files: RecordFiles, entries: Entries) -> FaceSet | None:
    """None if the file has no such key 0."""
    zero = entries.take(np.flatnonzero(entries.keys == 0))
    if len(zero.keys) != 1:
        return None
    header = files.read(zero.addresses, zero.rooms)
    if header.contents[0] or len(header.labels[0]) != 8:
        return None
    claimed, end = np.frombuffer(header.labels[0], "<f4").tolist()
    if not (claimed.is_integer() and end.is_integer() and 1 <= claimed < 2**62):
        return None
    first = 1 if entries.keys[0] == 0 else 0
    rest = entries.take(slice(first, len(entries.keys) - 1 + first))
    if not (rest.keys[1:] > rest.keys[:-1]).all() or rest.keys[:1].min(initial=1) < 1:
        order = entries.keys.argsort(kind="stable")
        rest = entries.take(order[entries.keys[order] > 0])
    slack = int(_slack(np.array(claimed)))
    low, high = rest.keys.searchsorted([int(claimed) - slack, int(claimed) + slack])
    nearby = rest.take(slice(max(low - 1, 0), high + 1))
    records = files.read(nearby.addresses, nearby.rooms)
    is_range = [
        len(label) == 8 and not content for label, content in zip(records.labels, records.contents, strict=True)
    ]
    boundary = max(low - 1, 0) + (is_range.index(True) if True in is_range else len(is_range))
    if boundary < low:  # a range where there should be an image: these are just labels without content
        return None
    if boundary > high and not records.errors:
        reason = f"key 0 says that a face set's images end before key {claimed:.0f}, but they go on; pass faces=False"
        raise with_location(FormatError(reason, key=0), **files.place(int(zero.addresses[0])))
    return FaceSet(rest.take(slice(min(boundary, high))), rest.take(slice(min(boundary, high), None)))


def identity_ranges(files: RecordFiles, faces: FaceSet) -> Indices:
    """For each identity, where its images start and end in `faces.images`."""
    labels = files.read_labels(faces.identities.addresses, faces.identities.rooms)
    for row, label in enumerate(labels):
        if len(label) != 8 or not np.isfinite(np.frombuffer(label, "<f4")).all():
            error = FormatError(
                "a face set has an identity's range here, but this is none", key=int(faces.identities.keys[row])
            )
            raise with_location(error, **files.place(int(faces.identities.addresses[row])))
    bounds = np.frombuffer(b"".join(labels), "<f4").reshape(-1, 2)
    ranges: Indices = faces.images.keys.searchsorted(bounds.astype(np.int64)).astype(np.int64)
    if (inexact := bounds.max(axis=1, initial=0) >= _EXACT_UP_TO).any():
        ranges[inexact] = _ranges_by_labels(files, faces.images, bounds[inexact])
    return ranges


def _slack(values: Array) -> Array:
    """How far from these float32 values the integers that they stand for can be."""
    return np.where(values >= _EXACT_UP_TO, np.spacing(values.astype(np.float32)) // 2, 0).astype(np.int64)


def _ranges_by_labels(files: RecordFiles, images: Entries, bounds: Array) -> Indices:
    """The ranges of consecutive identities, whose true bounds are where the images' labels change."""
    slack, claimed = int(_slack(bounds.max())), bounds.astype(np.int64)
    first, end = images.keys.searchsorted([claimed.min() - slack, claimed.max() + slack])
    near = images.keys.searchsorted(claimed.ravel())[:, None] + np.arange(-slack - 1, slack + 1)
    rows = np.unique(near.clip(0, len(images.keys) - 1))
    labels = np.array([label[:4] for label in files.read_labels(images.addresses[rows], images.rooms[rows])])
    changes = rows[1:][(np.diff(rows) == 1) & (labels[1:] != labels[:-1])]
    changes = np.concatenate([[0], changes, [len(images.keys)]])
    changes = changes[(first <= changes) & (changes <= end)][-len(bounds) - 1 :]
    if len(changes) != len(bounds) + 1:
        reason = "the identities' ranges above 2**24 are rounded, and the images' labels do not confirm them"
        raise with_location(FormatError(reason), **files.place(int(images.addresses[rows[0]])))
    return np.stack([changes[:-1], changes[1:]], axis=1)
