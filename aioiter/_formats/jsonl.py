"""JSON Lines: an object on each line. Its index has `offset size` for each, and then the file's size and a 0."""

from __future__ import annotations

import codecs
import functools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Column, Columns, Fields
from aioiter._core.errors import FormatError, missing
from aioiter._core.extras import needs_extra
from aioiter._formats.diagnose import recognise, signature
from aioiter._formats.fields import Inputs, unfitting_index
from aioiter._formats.format import Blocks
from aioiter._formats.number_pairs import parse_pairs
from aioiter._formats.records import Decoded, RecordFormat
from aioiter._formats.scanning import MAX_RECORD_BYTES, ScannedRecords
from aioiter._items.stacking import exact_array

_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_PRETTY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{[ \t\r]*\n")
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_BLANK = b" \t\r\n" + codecs.BOM_UTF8
_ADVICE = "JSON Lines has one whole object on each line, as `jq -c` writes them"


@functools.cache
def _parser() -> tuple[Callable[[Any], Any], tuple[type[Exception], ...]]:
    """A function that keeps integers of any size and refuses NaN, and what it raises for a bad line."""
    with needs_extra("json", "JSON Lines"):
        import msgspec
    return msgspec.json.Decoder().decode, (msgspec.DecodeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Jsonl(RecordFormat):
    """With no `data`, a sample's data is the whole object."""

    inputs: Inputs = Inputs()  # noqa: RUF009

    name = "JSON Lines"
    suffix = ".jsonl"
    least_record_bytes = 1
    has_lines = True

    def matches(self, name: str, head: bytes) -> bool:
        return super().matches(name, head) or name.lower().endswith((".ndjson", ".json"))

    def may_be_shard(self, name: str) -> bool:
        """A .json with no number in its name is some tool's metadata."""
        return not re.fullmatch(r"\D*\.json", os.path.basename(name), re.IGNORECASE)

    def check_start(self, head: bytes) -> bool:
        if _ARRAY.match(head):
            raise FormatError(f"not a JSON Lines file: it starts a JSON array. {_ADVICE}: jq -c '.[]'", line=1)
        if _PRETTY.match(head):
            raise FormatError(f"not a JSON Lines file: it is pretty-printed JSON. {_ADVICE}", line=1)
        if not _OBJECT.match(head) and head.strip(_BLANK) and (signature(head) or not re.search(rb"\n\s*\{", head)):
            raise FormatError(f"not a JSON Lines file: {recognise(head) or 'it starts with no object'}", line=1)
        if head[1:2] == b"\0":
            raise FormatError("not a JSON Lines file: it is UTF-16 text; save it as UTF-8", line=1)
        return True

    def index_names(self, name: str) -> list[str]:
        return [f"{name}.lines.idx"]  # Other tools keep indexes of their own as name.idx.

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
        return replace(self, inputs=self.inputs.only(fields))

    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        (parse, not_json), view, inputs = _parser(), buffer.data, self.inputs
        objects: list[Any] = []
        errors, incomplete = {}, dict.fromkeys(np.flatnonzero(sizes == 0).tolist(), 1)
        for start, end in zip(starts.tolist(), (starts + sizes).tolist(), strict=True):
            try:
                objects.append(parse(view[start:end]))
            except not_json:
                objects.append(_parse_again(bytes(view[start:end])))
        names = {name for _, name in inputs.named}
        for row, found in enumerate(objects):
            if type(found) is not dict or not found.keys() >= names:
                objects[row] = dict.fromkeys(names)
                if row not in incomplete:
                    errors[row] = _error_for(found, names)

        fields: dict[str, Column] = {}
        if inputs.data is None:
            fields["data"] = [self._data_of(each) for each in objects]
        for name, stored_name in inputs.named:
            values = [each[stored_name] for each in objects]
            fields[name] = list(map(with_arrays, values)) if {list, dict} & set(map(type, values)) else values
        return Decoded(Columns(fields, keys, errors, inputs.roles), incomplete)

    def _data_of(self, found: dict[str, Any]) -> dict[str, Any]:
        self.inputs.require_no_clash(found)
        return {name: with_arrays(value) for name, value in found.items() if name not in self.inputs.roles.label}


def _parse_again(line: bytes) -> Any:
    """The value of a line that starts with a byte-order mark, or else why it has none."""
    parse, not_json = _parser()
    try:
        return parse(line.removeprefix(codecs.BOM_UTF8))
    except not_json as error:
        reason = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
    if re.search(rb"\}\r\{", line):
        reason = "the file's lines end in a carriage return alone; save it with line feeds"
    elif line.lstrip().startswith((b"#", b"//", b"```")):
        reason = "it is a comment or a Markdown fence, which JSON Lines cannot have; remove it"
    elif re.search(rb"[\[:,]\s*-?(NaN|Infinity)\s*[\],}]", line):
        reason = "NaN and Infinity are not JSON; write null"
    return FormatError(f"the line is not valid JSON: {reason}")


def _error_for(found: Any, names: set[str]) -> FormatError:
    if isinstance(found, dict):
        return missing("field", min(names - found.keys()), found)
    return (
        found if isinstance(found, FormatError) else FormatError(f"the line is no object, but {found!r:.40}. {_ADVICE}")
    )


def with_arrays(value: Any) -> Any:
    """A list of numbers becomes an array, at any depth."""
    if type(value) is dict:
        return {name: with_arrays(each) for name, each in value.items()}
    if type(value) is not list or not value:
        return value
    kinds = set(map(type, value))
    if kinds <= {int, float} or kinds == {bool}:
        return exact_array(value)
    return list(map(with_arrays, value)) if kinds & {list, dict} else value


class LineScanner:
    """Finds the lines that are not blank. Each includes its line feed."""

    variant = ""

    def __init__(self, limit: int) -> None:
        self.fed, self._limit = 0, limit
        self._start, self._has_content = 0, False  # Of the line under way.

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
            has_content[row] = bool(line.strip(_BLANK)) or (not row and self._has_content)
        if len(ends):
            self._start, self._has_content = first + int(ends[-1]), False
        self._has_content |= bool(chunk[max(self._start - first, 0) :].strip(_BLANK))

        starts, sizes = starts[has_content] + first, (ends - starts)[has_content]
        damage = {
            int(starts[row]): f"the line has {sizes[row]:,} bytes, which is more than max_record_bytes={self._limit:,}"
            for row in np.flatnonzero(sizes > self._limit)
        }
        return ScannedRecords(starts, np.where(sizes > self._limit, 0, sizes), damage)
