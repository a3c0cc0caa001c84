"""Which named parts of a record become which fields of its sample."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from aioiter._core.columns import Column, Columns, Fields, Roles
from aioiter._core.errors import FormatError

# Pairs of a field's name in the sample and its name in the file.
Naming: TypeAlias = tuple[tuple[str, str], ...]


class Inputs(NamedTuple):
    """A reader's `data` and `label`. With no `data`, each format has a default."""

    data: Naming | None = None
    label: Naming = ()

    @classmethod
    def of(cls, data: str | Sequence[str] | None, label: str | Sequence[str] | None) -> Inputs:
        """One name gives a field that is called like the argument, and a list gives fields by those names."""
        inputs = cls(_naming("data", data), _naming("label", label) or ())
        if both := dict(inputs.data or ()).keys() & dict(inputs.label).keys():
            raise ValueError(f"data and label would both give a field {min(both)!r}; name one without a list")
        return inputs

    @property
    def named(self) -> Naming:
        return (*(self.data or ()), *self.label)

    @property
    def roles(self) -> Roles:
        return Roles(tuple(name for name, _ in self.label))

    def pick(self, stored: Mapping[str, Column], keys: Column) -> Columns:
        """From a table of the file's own fields. With no `data`, that is a dict of them all."""
        fields = {name: stored[stored_name] for name, stored_name in self.named}
        if self.data is not None:
            return Columns(fields, keys, roles=self.roles)
        self.require_no_clash(stored)
        return Columns({**stored, **fields}, keys, roles=self.roles._replace(data_type=dict))

    def require_no_clash(self, stored_names: Collection[str]) -> None:
        for name, stored_name in self.label:
            if name != stored_name and name in stored_names:
                raise ValueError(
                    f"the data has a field {name!r} too. Pass label=[{stored_name!r}], or choose with data="
                )

    def without(self, stored_names: Collection[str]) -> Inputs:
        data, label = (
            tuple(pair for pair in naming if pair[1] not in stored_names) for naming in (self.data or (), self.label)
        )
        return Inputs(None if self.data is None else data, label)

    def only(self, fields: Fields) -> Inputs:
        """The inputs for just these fields, each decoded like a label. A name may be the sample's or the file's."""
        if self.data is None and "data" in fields.names:
            return self
        stored = dict(self.named)
        others = tuple((name, stored.get(name, name)) for name in fields.names)
        return Inputs((), (*self.label, *others) if fields.labels else others)


def _naming(argument: str, names: str | Sequence[str] | None) -> Naming | None:
    listed = names_of(argument, names)
    if listed is None:
        return None
    if not listed:
        raise ValueError(f"{argument} must give at least one name")
    return ((argument, names),) if isinstance(names, str) else tuple((name, name) for name in listed)


def names_of(argument: str, names: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed: Any = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a name or a list of names, not {names!r}")
    if not all(listed) or len(set(listed)) < len(listed):
        raise ValueError(f"{argument} must give at least one name, and none empty or twice, not {names!r}")
    return tuple(listed)


def unfitting_index(reason: str, line: int | None = None) -> FormatError:
    advice = "If the shard is sound, `aioiter index --force` builds the index again, and index=False does without it"
    return FormatError(f"the index does not fit its shard: {reason}. {advice}", line=line)
