"""JSON Lines: a value on each line. Its index has `offset size` for each, and then the file's size and a 0."""

from __future__ import annotations

import codecs
import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import UNKNOWN, Column, Columns, Fields, FieldType, Roles, Types
from aioiter._core.errors import FormatError, missing
from aioiter._core.extras import needs_extra
from aioiter._core.urls import SIDE_FOLDER
from aioiter._formats.arrow_schemas import type_of_field
from aioiter._formats.diagnose import recognise, signature
from aioiter._formats.fields import Inputs, unfitting_index
from aioiter._formats.format import Blocks
from aioiter._formats.number_pairs import parse_pairs
from aioiter._formats.records import Decoded, RecordFormat
from aioiter._formats.scanning import MAX_RECORD_BYTES, ScannedRecords
from aioiter._items.values import common_type, common_types, exact_array, type_of

_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_PRETTY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{[ \t\r]*\n")
_PRETTY_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[([ \t\r]*\n|[^\n]*[,{][ \t\r]*\n)")
_OTHER_VALUE = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*([\["]|([-\d][\d.eE+-]*|true|false|null|NaN|-?Infinity)[ \t\r]*(\n|$))'
)
ARRAY_OF_OBJECTS = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
TYPED_ROWS, SEARCHED_ROWS, SEARCHED_BYTES = 1000, 100_000, 256 << 20
BLANK = b" \t\r\n" + codecs.BOM_UTF8
_ADVICE = "JSON Lines has one whole object on each line, as `jq -c` writes them"


@functools.cache
def _parser() -> tuple[Callable[[Any], Any], tuple[type[Exception], ...]]:
    """A quick function that agrees with `json.loads` on all that it takes, and what it raises for the rest."""
    with needs_extra("json", "JSON Lines"):
        import msgspec
    return msgspec.json.Decoder().decode, (msgspec.DecodeError, ValueError, RecursionError)


class _Known:
    """What the rows of one data set have shown so far. All of its decoders share this."""

    def __init__(self) -> None:
        self.has_objects: bool | None = None  # The first line decides. Among objects, any other value is a bad line.
        self.names: set[str] = set()  # Some of the keys that rows have had.
        self.types: FieldType = UNKNOWN  # It is replaced as a whole, as other threads may be using it.
        self.rows = 0

    def learn(self, rows: list[Any]) -> None:
        """Learn the types from sound rows, until `TYPED_ROWS` of them have been seen."""
        rows = rows[: TYPED_ROWS - self.rows]
        self.rows += len(rows)
        if self.has_objects is False:
            self.types = common_type(self.types, type_of(rows)) if rows else self.types
            return
        columns: dict[str, list[Any]] = {}
        for row in rows:
            for name, value in row.items():
                columns.setdefault(name, []).append(value)
        for values in columns.values():
            if len(values) < len(rows):  # A row that lacks the key counts as a null.
                values.append(None)
        types = {name: type_of(values) for name, values in columns.items()}
        self.types = common_types(self.by_name, types)
        self.names.update(types)

    @property
    def by_name(self) -> Types:
        return self.types if isinstance(self.types, Mapping) else {}


@dataclass(frozen=True)
class Jsonl(RecordFormat):
    """With no `data`, a sample's data is the whole object."""

    inputs: Inputs = Inputs()  # noqa: RUF009
    known: _Known = field(default_factory=_Known, repr=False, compare=False)
    may_lack: bool = False  # Whether a named key that no row has had is null, and no error.
    makes_arrays: bool = True  # Whether a column's list of numbers is an array.
    types: Mapping[str, Any] = field(default_factory=dict)  # Arrow's types for some columns of batches.

    name = "JSON Lines"
    suffix = ".jsonl"
    least_record_bytes = 1
    has_lines = True
    _unit = "line"  # What messages call a record.

    def matches(self, name: str, head: bytes) -> bool:
        return super().matches(name, head) or name.lower().endswith((".ndjson", ".json"))

    def check_start(self, head: bytes) -> bool:
        if _PRETTY_ARRAY.match(head):
            raise one_array()
        if _PRETTY.match(head):
            raise FormatError(f"not a JSON Lines file: it is pretty-printed JSON. {_ADVICE}", line=1)
        is_value = _OBJECT.match(head) or (_OTHER_VALUE.match(head) and not signature(head))
        if not is_value and head.strip(BLANK) and (signature(head) or not re.search(rb"\n\s*\{", head)):
            raise FormatError(f"not a JSON Lines file: {recognise(head) or 'it starts with no object'}", line=1)
        if head[1:2] == b"\0":
            raise FormatError("not a JSON Lines file: it is UTF-16 text; save it as UTF-8", line=1)
        return True

    def index_names(self, name: str) -> list[str]:
        """The index is in the side folder. Releases up to 0.3.0 kept it under the second name."""
        base = os.path.basename(name)
        return [f"{name.removesuffix(base)}{SIDE_FOLDER}/{base}.lines", f"{name}.lines.idx"]

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> Blocks:
        offsets, sizes = parse_pairs(chunks, MAX_RECORD_BYTES, "an offset and a size")
        if not len(sizes) or sizes[-1] or offsets[-1] != file_bytes:
            raise unfitting_index(f"it is cut off, or is not of a file of {file_bytes:,} bytes")
        if not sizes[:-1].all() or offsets[0] < 0 or (offsets[:-1] + sizes[:-1] > offsets[1:]).any():
            raise unfitting_index("its lines overlap")
        return Blocks(offsets[:-1], sizes[:-1].astype(np.uint32))

    def scanner(self, max_record_bytes: int | None = None) -> LineScanner:
        return LineScanner(MAX_RECORD_BYTES if max_record_bytes is None else max_record_bytes)

    def record_bytes(self, head: bytes) -> int | None:
        return 1 if _OBJECT.match(head) else None

    def only(self, fields: Fields) -> Jsonl:
        inputs = self.inputs
        if inputs.data is None and "data" in self.known.names:  # A key of that name comes before the whole row.
            inputs = inputs._replace(data=())
        return replace(self, inputs=inputs.only(fields), may_lack=fields.may_lack)

    def fresh(self) -> Jsonl:
        """A copy that has learnt nothing yet, for use on another data set."""
        return replace(self, known=_Known())

    def unseen_names(self) -> set[str]:
        """The named keys that no row has been seen to have."""
        return {name for _, name in self.inputs.named} - self.known.names

    def begin(self, head: bytes) -> None:
        """Decide from the first bytes of the data whether its rows are objects."""
        if self.known.has_objects is None:
            self.known.has_objects = not (self.has_lines and _OTHER_VALUE.match(head))

    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        parse, not_json = _parser()
        view, inputs = buffer.data, self.inputs
        rows: list[Any] = []
        errors = {}
        incomplete = dict.fromkeys(np.flatnonzero(sizes == 0).tolist(), 1)
        for start, end in zip(starts.tolist(), (starts + sizes).tolist(), strict=True):
            try:
                rows.append(parse(view[start:end]))
            except not_json:
                rows.append(_parse_again(bytes(view[start:end]), self._unit))
        takes_any = self.known.has_objects is False and not inputs.named
        for name in self.unseen_names():
            if any(type(each) is dict and name in each for each in rows):
                self.known.names.add(name)
        unseen = set() if self.may_lack else self.unseen_names()
        for row, found in enumerate(rows):
            if unseen or (type(found) is not dict and (not takes_any or isinstance(found, FormatError))):
                rows[row] = {}
                if row not in incomplete:
                    errors[row] = _error_for(found, unseen, self._unit)
        fields: dict[str, Column] = {}
        if inputs == Inputs() and not self.makes_arrays:
            fields["data"] = list(rows)
        elif inputs.data is None:
            fields["data"] = [self._data_of(each) if type(each) is dict else as_array(each) for each in rows]
        for name, stored_name in inputs.named:
            values = [each.get(stored_name) for each in rows]
            fields[name] = list(map(as_array, values)) if list in set(map(type, values)) else values
        return Decoded(Columns(fields, keys, errors, self.roles()), incomplete)

    def roles(self) -> Roles:
        inputs, by_name = self.inputs, self.known.by_name
        if self.types:
            import pyarrow

            by_name = {**by_name, **{each.name: type_of_field(each) for each in pyarrow.schema(self.types)}}
        types = {name: by_name.get(stored_name, UNKNOWN) for name, stored_name in inputs.named}
        if inputs.data is None:
            own = {name: kind for name, kind in by_name.items() if name not in inputs.roles.label}
            types["data"] = self.known.types if self.known.has_objects is False else own
        return inputs.roles._replace(types=types)

    def _data_of(self, found: dict[str, Any]) -> dict[str, Any]:
        self.inputs.require_no_clash(found)
        return {name: as_array(value) for name, value in found.items() if name not in self.inputs.roles.label}


def one_array(path: str | None = None) -> FormatError:
    return FormatError(
        f"not a JSON Lines file: it is one JSON array, which is read from a .json. {_ADVICE}: jq -c '.[]'",
        path=path,
        line=1,
    )


def _parse_again(line: bytes, unit: str) -> Any:
    """Retry a line with Python's parser, which also takes NaN and lone surrogates. Returns the value or an error."""
    try:
        return json.loads(line.decode("utf-8-sig", "surrogatepass"))
    except UnicodeDecodeError:
        reason = "it is not UTF-8"
    except json.JSONDecodeError as error:
        reason = f"{error.msg[0].lower()}{error.msg[1:]} (column {error.colno})"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    if re.search(rb"\}\r\{", line):
        reason = "the file's lines end in a carriage return alone; save it with line feeds"
    elif line.lstrip().startswith((b"#", b"//", b"```")):
        reason = "it is a comment or a Markdown fence, which JSON Lines cannot have; remove it"
    return FormatError(f"the {unit} is not valid JSON: {reason}")


def _error_for(found: Any, names: set[str], unit: str) -> FormatError:
    if isinstance(found, dict):
        return missing("field", min(names - found.keys()), found)
    if isinstance(found, FormatError):
        return found
    advice = f". {_ADVICE}" if unit == "line" else ""
    return FormatError(f"the {unit} is no object, but {found!r:.40}{advice}")


def as_array(value: Any) -> Any:
    """A column's list of numbers is an array, if that changes none of them."""
    if type(value) is not list or not value or type(value[0]) not in (int, float, bool):
        return value
    kinds = set(map(type, value))
    if kinds <= {int, float} or kinds == {bool}:
        array = exact_array(value)
        return array if array.dtype.kind in "bif" else value
    return value


class LineScanner:
    """Finds the lines that are not blank. Each includes its line feed."""

    variant = ""

    def __init__(self, limit: int) -> None:
        self.fed, self._limit = 0, limit
        self._start = 0  # Where the line under way starts.
        self._has_content = False  # Whether that line is more than blanks so far.

    @property
    def keep_from(self) -> int:
        return self._start if self.fed - self._start <= self._limit else self.fed

    @property
    def next_needed(self) -> int:
        return self.fed

    def feed(self, chunk: bytes) -> ScannedRecords:
        first, self.fed = self.fed, self.fed + len(chunk)
        content = np.frombuffer(chunk, np.uint8)
        ends = np.flatnonzero(content == ord("\n")) + 1 if chunk else np.zeros(1, np.int64)
        starts = np.append(self._start - first, ends[:-1])[: len(ends)]
        has_content = np.ones(len(ends), bool)
        # Nearly every line starts with a brace. Only the others need a closer look.
        is_usual = (starts >= 0) & (content[starts.clip(0)] == ord("{")) if chunk else np.zeros(1, bool)
        for row in np.flatnonzero(~is_usual).tolist():
            line = chunk[max(int(starts[row]), 0) : ends[row]]
            has_content[row] = bool(line.strip(BLANK)) or (not row and self._has_content)
        if len(ends):
            self._start, self._has_content = first + int(ends[-1]), False
        self._has_content |= bool(chunk[max(self._start - first, 0) :].strip(BLANK))

        starts, sizes = starts[has_content] + first, (ends - starts)[has_content]
        damage = {
            int(starts[row]): f"the line has {sizes[row]:,} bytes, which is more than max_record_bytes={self._limit:,}"
            for row in np.flatnonzero(sizes > self._limit)
        }
        return ScannedRecords(starts, np.where(sizes > self._limit, 0, sizes), damage)
