"""Every record of a .rec in one sequential pass, with no Python for each: what indexing and verifying need."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError
from aioiter._formats import recordio
from aioiter._formats.framing import RecordScanner, ScannedRecords
from aioiter._readers.record_files import RecordFiles
from aioiter._storage.options import ReadOptions

_HEAD = np.dtype([("magic", "<u4"), ("length", "<u4"), ("flag", "<u4"), ("label", "<f4"), ("id", "<u8")])


class Survey(NamedTuple):
    offsets: Indices  # a damaged stretch counts as one record
    ids: Array | None  # None unless they were asked for, and every record has a header
    damage: dict[int, str]  # by position
    headless: dict[int, str]  # the sound records that cannot hold a header, by position


def survey(path: str, parts: str, progress: Callable[[int], object], *, ids: bool = False) -> Survey:
    """`progress` is given the number of bytes read since its last call."""
    files = RecordFiles([path], [False], False, parts, ReadOptions())
    offsets, numbers = bytearray(), bytearray()
    damage: dict[int, str] = {}
    headless: dict[int, str] = {}
    try:
        files.open(0)
        for found, heads in _pieces(files, progress):
            count, length = len(offsets) // 8, heads["length"].astype(np.int64)
            usual = (
                (found.sizes > 0)
                & (24 + 4 * heads["flag"].astype(np.int64) <= length)
                & (length <= recordio.LENGTH_MASK)
            )
            for row in (~usual).nonzero()[0].tolist():
                start = int(found.starts[row])
                if start in found.damage:
                    damage[count + row] = found.damage[start]
                    continue
                try:
                    if length[row] <= recordio.LENGTH_MASK:  # one frame, so there is no need to read it again
                        recordio.header_bytes(int(heads["flag"][row]), int(length[row]))
                    payload = files.read(found.starts[row : row + 1], found.sizes[row : row + 1]).contents[0]
                    recordio.split_header(payload)
                    heads["id"][row] = recordio.HEADER.unpack_from(payload)[2]
                except FormatError as error:
                    headless[count + row] = error.reason
            offsets += found.starts.tobytes()
            numbers += heads["id"].tobytes() if ids else b""
    finally:
        files.source.files.close()
    found_ids = np.frombuffer(numbers, "<u8") if ids and not headless else None
    return Survey(np.frombuffer(offsets, np.int64), found_ids, damage, headless)


def _pieces(files: RecordFiles, progress: Callable[[int], object]) -> Iterator[tuple[ScannedRecords, Array]]:
    """The records that end in each chunk, and the first bytes of each."""
    framer, earlier = RecordScanner(files.parts), b""  # `earlier` is how the record under way starts
    for chunk in itertools.chain(files.source.chunks(0), [b""]):
        first, earlier = framer.fed, (earlier + chunk[: _HEAD.itemsize])[: _HEAD.itemsize]
        found = framer.feed(chunk)
        at = np.maximum(found.starts - first, 0)[:, None] + np.arange(0, _HEAD.itemsize, 4)
        words = np.frombuffer(chunk, "<u4", len(chunk) // 4) if len(chunk) >= 4 else np.zeros(1, "<u4")
        heads = words.take(at // 4, mode="clip").view(_HEAD).ravel()
        if len(heads) and found.starts[0] < first:
            heads[:1] = np.frombuffer(earlier.ljust(_HEAD.itemsize, b"\0"), _HEAD)
        if framer.keep_from >= first:
            earlier = bytes(chunk[framer.keep_from - first :][: _HEAD.itemsize])
        progress(len(chunk))
        yield found, heads
