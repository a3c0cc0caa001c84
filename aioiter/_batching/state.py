"""A batcher's position as a small dict, and the checks that it still means the same batches."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from aioiter._batching.settings import Settings
from aioiter._order.blocks import BlockShuffle
from aioiter._order.schedule import Cursor
from aioiter._readers.dataset import Dataset

VERSION = 1  # covers the keys below, and every order in `_order`


def save(cursor: Cursor, dataset: Dataset, settings: Settings) -> dict[str, Any]:
    schedule = settings.schedule
    return {
        "version": VERSION,
        **cursor._asdict(),
        **_identity(dataset, settings),
        "batch_size": schedule.batch_size,
        "world_size": schedule.world_size,
        "last_batch": schedule.last_batch,
    }


def load(state: Mapping[str, Any], dataset: Dataset, settings: Settings) -> Cursor:
    if not isinstance(state, Mapping) or type(state.get("version")) is not int:
        raise ValueError(f"this is not a batcher's state: {state!r:.200}")
    if not 1 <= state["version"] <= VERSION:
        raise ValueError(f"the state has version {state['version']}, but this release reads up to version {VERSION}")
    own = save(Cursor(), dataset, settings)
    if wrong := [name for name in own if name not in state or not _same_kind(name, state[name], own[name])]:
        raise ValueError(f"the state is damaged: {', '.join(wrong)} missing or of the wrong type")
    # Without an index there is no count, and the sizes must do.
    names = [name for name in _identity(dataset, settings) if None not in (state[name], own[name])]
    _require_same(state, own, names, "the state is from other data or another order")
    cursor = Cursor(*(state[name] for name in Cursor._fields))
    count = dataset.known_count
    in_range = count is None or -cursor.epoch * count <= cursor.slot <= count
    if min(cursor.epoch, cursor.steps) < 0 or not in_range or (cursor.slot > 0 and not cursor.steps):
        raise ValueError(f"the state is damaged: {cursor} is no position in this data")
    if isinstance(settings.shuffle, BlockShuffle) and cursor.steps:
        why = "part-way through an epoch, BlockShuffle resumes only as it was saved; save between epochs to change this"
        _require_same(state, own, ["batch_size", "world_size", "last_batch"], why)
    return cursor


def _identity(dataset: Dataset, settings: Settings) -> dict[str, Any]:
    count, sizes = dataset.fingerprint()
    shuffle = settings.shuffle
    order = f"blocks {shuffle.block_bytes} {shuffle.window_bytes}" if isinstance(shuffle, BlockShuffle) else None
    return {
        "samples": count,
        "bytes": sum(sizes),
        "sizes": hashlib.blake2b(" ".join(map(str, sizes)).encode(), digest_size=8).hexdigest(),
        "seed": settings.seed,
        "shuffle": order or ("exact" if shuffle else "none"),
    }


def _same_kind(name: str, saved: object, own: object) -> bool:
    return isinstance(saved, int | None) if name == "samples" else type(saved) is type(own)


def _require_same(state: Mapping[str, Any], own: Mapping[str, Any], names: list[str], why: str) -> None:
    if sides := [
        f"{name} is {state[name]!r} in the state and {own[name]!r} here" for name in names if state[name] != own[name]
    ]:
        raise ValueError(f"{why}: {'; '.join(sides)}")
