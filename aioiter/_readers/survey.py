"""Every record of a .rec in one sequential pass, with no Python for each: what indexing and verifying need."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.gathering import gather
from aioiter._formats.recordio import frames as recordio
from aioiter._formats.recordio.scanner import RecordScanner
from aioiter._formats.scanning import ScannedRecords
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo

_HEAD = np.dtype([("magic", "<u4"), ("length", "<u4"), ("flag", "<u4"), ("label", "<f4"), ("id", "<u8")])


class Survey(NamedTuple):
    """What one pass over a file found."""

    offsets: Indices  # A damaged stretch counts as one record.
    ids: Array | None  # None unless they were asked for, and every record has a header.
    damage: dict[int, str]  # By position.
    headless: dict[int, str]  # The sound records that cannot hold a header, by position.
    long_labels: int  # How many records have labels that are long enough to hold a box.


def survey(
    files: Files,
    file: FileInfo,
    parts: str,
    cancel: CancelToken,
    progress: Callable[[int], object],
    *,
    ids: bool = False,
) -> Survey:
    """`progress` is given the number of bytes read since its last call."""
    offsets, numbers = bytearray(), bytearray()
    damage: dict[int, str] = {}
    headless: dict[int, str] = {}
    long_labels = 0
    for found, heads in _pieces(files.runs(file, cancel), parts, progress):
        count, length = len(offsets) // 8, heads["length"].astype(np.int64)
        is_whole = length <= recordio.LENGTH_MASK
        usual = (found.sizes > 0) & is_whole & (24 + 4 * heads["flag"].astype(np.int64) <= length)
        for row in (~usual).nonzero()[0].tolist():
            start = int(found.starts[row])
            if start in found.damage:
                damage[count + row] = found.damage[start]
                continue
            try:
                if is_whole[row]:  # It has one frame, so there is no need to read it again.
                    recordio.header_bytes(int(heads["flag"][row]), int(length[row]))
                payload, _ = recordio.unframe(files.read_at(file, start, int(found.sizes[row]), cancel), parts)
                recordio.split_header(payload)
                heads["id"][row] = recordio.HEADER.unpack_from(payload)[2]
            except FormatError as error:
                headless[count + row] = error.reason
        long_labels += int((heads["flag"][usual] >= 7).sum())
        offsets += found.starts.tobytes()
        numbers += heads["id"].tobytes() if ids else b""
    found_ids = np.frombuffer(numbers, "<u8") if ids and not headless else None
    return Survey(np.frombuffer(offsets, np.int64), found_ids, damage, headless, long_labels)


def _pieces(
    chunks: Iterator[memoryview], parts: str, progress: Callable[[int], object]
) -> Iterator[tuple[ScannedRecords, Array]]:
    """The records that end in each chunk, and the first bytes of each."""
    scanner, earlier = RecordScanner(parts), b""  # `earlier` is how the record under way starts.
    for chunk in itertools.chain(chunks, [memoryview(b"")]):
        first, earlier = scanner.fed, (earlier + chunk[: _HEAD.itemsize])[: _HEAD.itemsize]
        found = scanner.feed(chunk)
        starts = np.maximum(found.starts - first, 0)
        heads = gather(np.frombuffer(chunk, np.uint8), starts, _HEAD.itemsize).view(_HEAD).ravel()
        for row in range(int(starts.searchsorted(len(chunk) - _HEAD.itemsize, "right")), len(heads)):
            heads[row] = _head(chunk[starts[row] :])
        if len(heads) and found.starts[0] < first:
            heads[0] = _head(earlier)
        if scanner.keep_from >= first:
            earlier = bytes(chunk[scanner.keep_from - first :][: _HEAD.itemsize])
        progress(len(chunk))
        yield found, heads


def _head(start: bytes | memoryview) -> Any:
    """From the first bytes of a record, which may be too few for a header."""
    return np.frombuffer(bytes(start).ljust(_HEAD.itemsize, b"\0"), _HEAD)[0]
