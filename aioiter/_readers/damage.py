"""What the catalog of a sequential format can add to the error of one of its records."""

from __future__ import annotations

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, costing
from aioiter._formats.scanning import records_in_stretch
from aioiter._readers.catalog import Catalog
from aioiter._storage.files import CHUNK_BYTES
from aioiter._storage.ranges import address, file_and_offset

_NEIGHBOURS = 256


def scanned_damage(catalog: Catalog, position: int, cancel: CancelToken) -> FormatError | None:
    """What a scan has found wrong here. A damaged stretch has one position, however many records it held."""
    start = int(catalog.entries.addresses[position])
    if (reason := catalog.damage.get(start)) is None:
        return None
    catalog.extend(position + 2, cancel, allow_damage=True)
    shard, _ = file_and_offset(start)
    end = address(shard, catalog.shards.infos[shard].size)
    if position + 1 < min(catalog.count, catalog.firsts[shard + 1]):
        end = int(catalog.entries.addresses[position + 1])
    nearby = catalog.sizes(np.arange(max(position - _NEIGHBOURS, 0), min(position + _NEIGHBOURS, catalog.count)))
    usual = float(nearby.sum()) / max(int(np.count_nonzero(nearby)), 1)
    return costing(FormatError(reason), records_in_stretch(reason, end - start, usual))


def line_of(catalog: Catalog, position: int, cancel: CancelToken) -> int | None:
    """Each record before it in its file is one line, and any other lines lie in the gaps between those."""
    shard = int(catalog.shards_of(np.array([position]))[0])
    addresses, sizes, _ = catalog.entries.take(slice(catalog.firsts[shard], position + 1))
    starts = np.append(address(shard), (addresses + sizes)[:-1])
    gaps = addresses - starts
    if gaps.min() < 0 or gaps.sum() > CHUNK_BYTES:  # An excerpt lists only some of the lines, in any order.
        return None
    buffer, places = catalog.shards.files.read(catalog.shards.infos, starts[gaps > 0], gaps[gaps > 0], cancel)
    spans = zip(places.tolist(), gaps[gaps > 0].tolist(), strict=True)
    return len(addresses) + sum(bytes(buffer[place : place + size]).count(b"\n") for place, size in spans)
