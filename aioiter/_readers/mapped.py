"""How the view of `map` opens, and how its function is called: on each row, or on many at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from aioiter._core.arguments import shown
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, TEXT, Columns, Roles
from aioiter._core.errors import FormatError, missing
from aioiter._items.samples import Sample, data_names, entries_of, items_of
from aioiter._items.transforms import blamed, result_for, transformed
from aioiter._processes.messages import SentOnce
from aioiter._readers.description import Fingerprint
from aioiter._readers.handle import SourceHandle
from aioiter._readers.selection import Changed
from aioiter._readers.source import Source, find_types, require_field
from aioiter._threads.turns import UserFunction


@dataclass(frozen=True)
class Mapper:
    """The arguments of `map`. `names` are the columns of a table whose rows may lack some."""

    function: UserFunction
    is_batched: bool
    keep: tuple[str, ...]
    names: tuple[str, ...] = ()

    def __call__(self, columns: Columns) -> Columns:
        items, sound = items_of(columns), columns.sound_rows().tolist()
        rows = [_Row(columns.key(at), items[at], {}) for at in sound]
        if self.is_batched or self.keep:
            names = _sole_names(columns)
            rows = [row._replace(entries=entries_of(row.item, *names)) for row in rows]
        kept = [self._kept(row) for row in rows]  # The function may change the rows.
        with self.function.turn() as function:
            if self.is_batched:
                made = _call_on_all(function, rows, self._names_in(rows))
            else:
                made = [_call_on_one(function, row) for row in rows]
        results: dict[int, Sample | Exception] = dict(columns.errors)
        results.update(zip(sound, map(_with_kept, made, kept) if self.keep else made, strict=True))
        return transformed(columns, [results[at] for at in range(len(columns))])

    def _names_in(self, rows: list[_Row]) -> list[str]:
        return list(dict.fromkeys([*self.names, *(name for row in rows for name in row.entries)]))

    def _kept(self, row: _Row) -> dict[str, Any] | FormatError:
        for name in self.keep:
            if name not in row.entries and not self.names:
                return missing("field", name, row.entries)
        return {name: row.entries[name] for name in self.keep if name in row.entries}


class _Row(NamedTuple):
    key: Any
    item: Any
    entries: dict[str, Any]  # Its values by the names of their columns.


def _sole_names(columns: Columns) -> tuple[str, str]:
    """What to call data and a label that are no dicts."""
    data, labels = data_names(columns), columns.roles.label
    return data[0] if len(data) == 1 else "data", labels[0] if len(labels) == 1 else "label"


def _call_on_one(function: Callable[[Any], Any], row: _Row) -> Sample | FormatError:
    try:
        return result_for(row.item, function(row.item))
    except FormatError as error:
        return error
    except Exception as error:
        raise blamed(error, row.key)  # noqa: B904


def _call_on_all(function: Callable[[Any], Any], rows: list[_Row], names: list[str]) -> list[Sample | FormatError]:
    """After an error, the function gets each half of the rows, until the row that causes it is alone."""
    if not rows:
        return []
    try:
        result = function({name: [row.entries.get(name) for row in rows] for name in names})
    except Exception as error:
        failure = error
    else:
        return [result_for(None, each) for each in _rows_of(result, len(rows))]
    if len(rows) == 1:
        if isinstance(failure, FormatError):
            return [failure]
        raise blamed(failure, rows[0].key)
    middle = len(rows) // 2
    made = _call_on_all(function, rows[:middle], names) + _call_on_all(function, rows[middle:], names)
    if isinstance(failure, FormatError) and any(isinstance(each, FormatError) for each in made):
        return made
    raise blamed(failure, f"{rows[0].key} and {len(rows) - 1} more, and fails on none of them alone")


def _rows_of(result: Any, count: int) -> list[dict[str, Any]]:
    if not isinstance(result, Mapping) or not result:
        raise TypeError(f"with batched=True, the function must return a dict of lists, not {shown(result)}")
    for name, values in result.items():
        if isinstance(values, (*TEXT, Mapping)) or not isinstance(values, Sized):
            raise TypeError(f"with batched=True, {name!r} must have a value for each row, but it is {shown(values)}")
        if len(values) != count:
            raise ValueError(
                f"the function was given {count} rows, but its {name!r} has {len(values)}. To leave rows out use "
                "filter, and to cut long ones use pack"
            )
    names = list(result)
    return [dict(zip(names, values, strict=True)) for values in zip(*result.values(), strict=True)]


def _with_kept(made: Sample | FormatError, kept: dict[str, Any] | FormatError) -> Sample | FormatError:
    if isinstance(made, FormatError):
        return made
    if isinstance(kept, FormatError):
        return kept
    if not isinstance(made.data, Mapping):
        raise TypeError(f"keep= adds to the dict that the function returns, but that returned {shown(made.data)}")
    return made._replace(data={**made.data, **{name: each for name, each in kept.items() if name not in made.data}})


def open_mapped(parent: SourceHandle, mapper: Mapper, cancel: CancelToken) -> Source:
    source = parent.open(cancel)
    if mapper.is_batched or mapper.keep:
        mapper = replace(mapper, names=_json_columns(source, mapper.keep, cancel))
    step = partial(_put_off, partial(_call, SentOnce(mapper)))
    return Changed(source, step, partial(operator.ne, KEYS), _mark_map, keeps_values=False)


def _json_columns(source: Source, wanted: tuple[str, ...], cancel: CancelToken) -> tuple[str, ...]:
    """Rows of JSON may lack a key, but one that no row has is a mistake in its name."""
    known = (find_types(source, cancel) or {}).get("data")
    if not isinstance(known, Mapping) or not known:
        return ()
    for name in wanted:
        if name not in known:
            require_field(source, name, cancel)
    return tuple(known)


def _call(mapper: SentOnce, columns: Columns) -> Columns:
    mapped: Columns = mapper.function(columns)
    return mapped


def _mark_map(parent: Fingerprint) -> Fingerprint:
    return parent._replace(digest=f"{parent.digest} map")


def _put_off(step: Callable[[Columns], Columns], columns: Columns, labels: object) -> Columns:
    """As a pending step, it runs on whichever worker completes the rows."""
    if not len(columns):
        return Columns({}, [], roles=Roles(is_bare=columns.roles.is_bare))
    return replace(columns, pending=(*columns.pending, step))
