"""What the formats that pyarrow decodes have in common."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from aioiter._core.columns import Columns, Fields, Roles
from aioiter._core.errors import FormatError
from aioiter._formats.arrow_schemas import schema_of, wanted_names
from aioiter._formats.arrow_values import columns_from
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Blocks, Chosen, Format


class _Fullest:
    """Each column's type across the files. One file shows no type where it holds only nulls, but another may."""

    def __init__(self) -> None:
        self._firsts: dict[str, Any] = {}
        self._others: dict[str, dict[Any, Any]] = {}  # For the columns in which the files differ so, by type.
        self._latest: Any = None

    def kept(self, schema: Any) -> Any:
        """Return the previous file's schema object if it equals this one, so that most files share one in memory."""
        latest = self._latest
        if latest is not None and schema.equals(latest, True):
            schema = latest
        self._latest = schema
        return schema

    def learn(self, fields: list[Any]) -> None:
        for each in fields:
            first = self._firsts.setdefault(each.name, each)
            if first.type != each.type and "null" in f"{first.type} {each.type}":
                self._others.setdefault(each.name, {})[each.type] = each

    def filled(self) -> dict[str, Any]:
        import pyarrow

        types = {}
        for name, others in self._others.copy().items():
            schemas = [pyarrow.schema([each]) for each in (self._firsts[name], *others.copy().values())]
            with contextlib.suppress(pyarrow.ArrowException):  # The shards' own check names any other clash.
                types[name] = pyarrow.unify_schemas(schemas).field(0).type
        return types


@dataclass(frozen=True)
class Table(Format):
    """With no `data`, a sample's data is a dict of every column. Those in `types` are cast to these Arrow types."""

    inputs: Inputs = Inputs()  # noqa: RUF009
    types: Mapping[str, Any] = field(default_factory=dict)
    _fullest: _Fullest = field(default_factory=_Fullest, repr=False, compare=False)

    is_stable = True
    stores_keys = False

    def only(self, fields: Fields) -> Self:
        return replace(self, inputs=self.inputs.only(fields))

    def decode(self, chosen: Chosen) -> Columns:
        pieces = [piece for at in range(len(chosen.blocks)) for piece in self.decode_in_pieces(chosen.part([at]))]
        return replace(Columns.join(pieces), keys=chosen.keys) if pieces else Columns({}, [], roles=Roles(types={}))

    def decode_in_pieces(self, chosen: Chosen) -> Iterator[Columns]:
        for batch in self._batches(chosen):
            yield columns_from(self._cast(batch), self.inputs, np.arange(len(batch)))

    @abstractmethod
    def _batches(self, chosen: Chosen) -> Iterator[Any]:
        """Arrow's batches of one block."""

    def _facts_of(self, schema: Any) -> Blocks:
        """For `index`: take note of a file's Arrow schema. The result still lacks the file's blocks."""
        names = wanted_names(schema, self.inputs)
        if unknown := self.types.keys() - set(schema.names):
            raise FormatError(f"schema= names {min(unknown)!r}, but the file has only {', '.join(schema.names[:40])}")
        fields = [schema.field(name) for name in names if name not in self.types]
        self._fullest.learn(fields)
        shared = {"the columns": ", ".join(sorted(names))} | schema_of(fields)
        return Blocks((), (), schema=shared, arrow_schema=partial(self._schema_of_samples, self._fullest.kept(schema)))

    def _schema_of_samples(self, schema: Any) -> Any:
        import pyarrow

        types = self._types_for(schema)
        stored = {each.name: each.with_type(types.get(each.name, each.type)) for each in schema}
        fields: dict[str, Any] = self.inputs.pick(stored, []).fields
        return pyarrow.schema([each.with_name(name) for name, each in fields.items()], schema.metadata)

    def _types_for(self, schema: Any) -> dict[str, Any]:
        """The types that columns are cast to: the user's, and those that other files show where one has only nulls."""
        return self._fullest.filled() | dict(self.types)

    def _cast(self, batch: Any) -> Any:
        import pyarrow

        for name, kind in self._types_for(batch.schema).items():
            at = batch.schema.get_field_index(name)
            if at >= 0 and batch.schema.field(at).type != kind:
                try:
                    batch = batch.set_column(at, batch.schema.field(at).with_type(kind), batch.column(at).cast(kind))
                except pyarrow.ArrowException as error:
                    if name in self.types:
                        raise FormatError(f"the column {name!r} cannot be read as {kind}: {error}") from None
        return batch
