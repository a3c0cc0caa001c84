"""A batcher's position as a small dict, and the checks that it still means the same batches."""

from __future__ import annotations

import hashlib
import json
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aioiter._batching.planning import epoch_at
from aioiter._batching.steps import Settings
from aioiter._core.cancel import CancelToken
from aioiter._order.schedule import Cursor, Layout
from aioiter._readers.description import Fingerprint, as_formerly
from aioiter._readers.source import Source
from aioiter._shuffles.former import FormerOrder
from aioiter._shuffles.order import Order

# A version covers the keys below, and every order. Version 2 had the notes of `folded` as keys of their own.
VERSION = 3
_NOTES = "short", "left_over", "layouts"
_CURSOR_KEYS = "epoch", "slot", "steps", "over"


def folded(state: dict[str, Any], notes: Mapping[str, Any]) -> dict[str, Any]:
    """Add `notes`, which only some states have, as JSON under the key "over". A state with none is of version 1.

    `torch.distributed.checkpoint` loads just the keys of a fresh state, and fails if one of those was not saved. So no
    key may come or go, within a run or between releases.
    """
    if not notes:
        return state
    earlier = json.loads(state["over"]) if state["version"] == VERSION else {"over": state["over"]}
    return state | {"version": VERSION, "over": json.dumps(earlier | dict(notes))}


def unfolded(state: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `folded`, so that each note is a key. This also checks the state's version."""
    if not isinstance(state, Mapping) or type(state.get("version")) is not int:
        raise ValueError(f"this is not a batcher's state: {state!r:.200}")
    if not 1 <= state["version"] <= VERSION:
        raise ValueError(f"the state has version {state['version']}, but this release reads up to version {VERSION}")
    if state["version"] == 2 and not state.keys() & _NOTES:
        raise ValueError(
            f"the state has lost some of its keys ({', '.join(_NOTES)}), as torch.distributed.checkpoint drops them. "
            "Take it from the file that torch.distributed.checkpoint.format_utils.dcp_to_torch_save writes"
        )
    try:
        return {**state, **(json.loads(state["over"]) if state["version"] == VERSION else {})}
    except (KeyError, TypeError, ValueError):
        raise ValueError("the state is damaged: over missing or of the wrong type") from None


def order_digest(cursor: Cursor, settings: Settings, source: Source, cancel: CancelToken) -> str:
    """Between epochs this is of the one that has ended, since the next must not be arranged before its loop begins."""
    latest = cursor if cursor.steps else Cursor(max(cursor.epoch - 1, 0))
    epoch = epoch_at(latest, source, settings, cancel)
    return settings.order.arrange(epoch).digest if epoch.count else ""


def contents_digest(source: Source, cancel: CancelToken) -> str | None:
    """None if the storage is out of reach, as that is just when a job wants to save its place."""
    try:
        return _digest(" ".join(source.contents(cancel)))
    except OSError:
        return None


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def save(
    cursor: Cursor, settings: Settings, fingerprint: Fingerprint, digest: str, contents: str | None
) -> dict[str, Any]:
    count, sizes, data_digest = fingerprint
    schedule, order = settings.schedule, settings.order
    notes = {name: getattr(cursor, name) for name in _NOTES if getattr(cursor, name)}
    # Samples that roll over out of the former order's last epoch still need that order.
    if isinstance(order, FormerOrder) and (cursor.epoch <= order.last_epoch or cursor.slot < 0):
        notes["sorted_by_name_until"] = order.last_epoch
    state = {
        "version": 1,
        **dict(zip(_CURSOR_KEYS, cursor, strict=False)),
        "samples": count,
        "bytes": sum(sizes),
        "sizes": _digest(" ".join(map(str, sizes)) + data_digest),
        "seed": settings.recipe.seed,
        "shuffle": f"{settings.order.name} {digest}".strip(),
        "batch_size": schedule.batch_size,
        "world_size": schedule.world_size,
        "last_batch": schedule.last_batch,
        "contents": contents,
    }
    return folded(state, notes)


def needs_reading(state: Mapping[str, Any], settings: Settings, source: Source) -> bool:
    """Whether `load` may block, even if it is given the digest of the contents."""
    if "contents" not in state or "sorted_by_name_until" in state:
        return True
    if settings.order.has_digest:
        return True
    return (state.get("samples") is None) != (source.describe().fingerprint().samples is None)


def load(
    state: Mapping[str, Any], settings: Settings, contents: str | None, source: Source, cancel: CancelToken
) -> tuple[Cursor, Order]:
    """The position, and the order to go on with. The state has been `unfolded`."""
    order = settings.order.order if isinstance(settings.order, FormerOrder) else settings.order
    is_old = "contents" not in state
    state = {"contents": None, **state}
    fingerprint = source.describe().fingerprint()
    positions = None
    if is_old or "sorted_by_name_until" in state:
        former, positions = as_formerly(source.describe(), cancel)
        fingerprint = former if is_old else fingerprint
    if state["contents"] and contents is None:
        contents = _digest(" ".join(source.contents(cancel)))
    if positions is not None:
        last_epoch = state.get("sorted_by_name_until", state.get("epoch"))
        if type(last_epoch) is not int:
            raise ValueError("the state is damaged: its epoch is no integer")
        order = FormerOrder(order, positions, last_epoch)
    settings = replace(settings, order=order)
    own = unfolded(save(Cursor(), settings, fingerprint, "", contents))
    own.pop("sorted_by_name_until", None)
    if wrong := [name for name in own if name not in state or not _same_kind(name, state[name], own[name])]:
        raise ValueError(f"the state is damaged: {', '.join(wrong)} missing or of the wrong type")
    cursor = _cursor_of(state, source)
    if min(cursor.epoch, cursor.steps) < 0 or (cursor.slot > 0 and not cursor.steps):
        raise ValueError(f"the state is damaged: {cursor} is no position in this data")
    if (state["bytes"], state["sizes"]) == (own["bytes"], own["sizes"]):
        _fill_in_counts(state, own, source, cancel)
    if settings.order.has_digest:
        own["shuffle"] = f"{settings.order.name} {order_digest(cursor, settings, source, cancel)}".strip()
    names = [
        name
        for name in ("samples", "bytes", "sizes", "contents", "seed", "shuffle")
        if None not in (state[name], own[name])
    ]
    _require_same(state, own, names, "the state is from other data or another order")
    length = (
        settings.order.length(epoch_at(cursor, source, settings, cancel))
        if settings.order.repeats
        else source.known_count
    )
    if length is not None and (
        cursor.slot > length or (not settings.order.repeats and cursor.slot < -cursor.epoch * length)
    ):
        raise ValueError(f"the state is damaged: {cursor} is no position in this data")
    _check_schedule(state, own, cursor, settings)
    return _with_layout(cursor, state, own) if order.is_elastic else cursor, order


def _cursor_of(state: Mapping[str, Any], source: Source) -> Cursor:
    cursor = Cursor(*(state[name] for name in _CURSOR_KEYS))
    short, left_over = state.get("short", 0), state.get("left_over", [])
    limit = source.known_count or 2**62
    if (
        not isinstance(left_over, list)
        or not all(type(each) is int and 0 <= each < limit for each in [short, *left_over])
        or 0 < len(left_over) < -cursor.slot
    ):
        raise ValueError("the state is damaged: short or left_over is wrong")
    try:
        layouts = tuple(Layout(*map(operator.index, each)) for each in state.get("layouts", []))
    except TypeError:
        raise ValueError("the state is damaged: its layouts are wrong") from None
    ends = [0, *(each.end for each in layouts), cursor.slot]
    if layouts and (ends != sorted(ends) or not all(0 < min(each[:2]) <= max(each[:2]) < 2**24 for each in layouts)):
        raise ValueError("the state is damaged: its layouts are wrong")
    return cursor._replace(short=short, left_over=tuple(left_over), layouts=layouts)


def _with_layout(cursor: Cursor, state: dict[str, Any], own: dict[str, Any]) -> Cursor:
    """If the ranks or the batches change part-way through an epoch, the cursor notes how they were."""
    names = "batch_size", "world_size", "drops_remainder"
    size, world_size, drops = (state[name] for name in names)
    first = cursor.layouts[-1].end if cursor.layouts else 0
    if all(state[name] == own[name] for name in names) or cursor.slot <= first:
        return cursor
    carried = 0 if cursor.layouts else -(cursor.slot + cursor.short) % (size * world_size)
    return cursor._replace(
        short=0, layouts=(*cursor.layouts, Layout(size, world_size, int(drops), carried, cursor.slot))
    )


def _fill_in_counts(state: dict[str, Any], own: dict[str, Any], source: Source, cancel: CancelToken) -> None:
    """Where only one side had an index, that may list only some of the records, so the files must be scanned."""
    if own["samples"] is None and state["samples"] is not None:
        own["samples"] = source.count(cancel, allow_damage=True)
    elif state["samples"] is None and own["samples"] is not None:
        count_without_index = source.describe().count_without_index
        state["samples"] = source.known_count if count_without_index is None else count_without_index(cancel)


def _check_schedule(state: dict[str, Any], own: dict[str, Any], cursor: Cursor, settings: Settings) -> None:
    for each in state, own:
        each["drops_remainder"] = each["last_batch"] in ("discard", "roll_over")
        each["global_batch_size"] = each["batch_size"] * each["world_size"]
    # Samples that rolled over are looked up in the previous epoch's order, which then must not change either.
    if cursor.steps or (cursor.slot and not cursor.left_over and "global_batch_size" in settings.order.depends_on):
        why = f"part-way through an epoch, {type(settings.order).__name__} resumes only as it was saved"
        _require_same(state, own, list(settings.order.depends_on), f"{why}; save between epochs to change this")


def _same_kind(name: str, saved: object, own: object) -> bool:
    kinds = {"samples": int | None, "contents": str | None}
    return isinstance(saved, kinds[name]) if name in kinds else type(saved) is type(own)


def _require_same(state: Mapping[str, Any], own: Mapping[str, Any], names: list[str], why: str) -> None:
    differing = [name for name in names if state[name] != own[name]]
    if sides := [f"{name} is {state[name]!r} in the state and {own[name]!r} here" for name in differing]:
        raise ValueError(f"{why}: {'; '.join(sides)}")
