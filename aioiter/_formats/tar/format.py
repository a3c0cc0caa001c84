"""WebDataset's tar shards as a `RecordFormat`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import KEYS, Column, Columns, Fields
from aioiter._core.errors import FormatError, missing
from aioiter._formats.diagnose import Incomplete
from aioiter._formats.fields import Inputs, unfitting_index
from aioiter._formats.format import Blocks
from aioiter._formats.gathering import slices
from aioiter._formats.jsonl import as_array
from aioiter._formats.records import Decoded, RecordFormat
from aioiter._formats.tar import index, members
from aioiter._formats.tar.many_samples import common_fields
from aioiter._formats.tar.members import BLOCK, ZERO_BLOCK, Member
from aioiter._formats.tar.scanner import SampleScanner
from aioiter._formats.tokens import npy_header

_CLASS = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,19})\s*")


@dataclass(frozen=True)
class Tar(RecordFormat):
    """With no `data`, a sample's data is a dict of every field. With `keys_only`, only its first header is read."""

    inputs: Inputs = Inputs()  # noqa: RUF009
    keys_only: bool = False
    decodes: bool = False
    head_bytes: int | None = dataclasses.field(default=None, repr=False)

    name = "tar"
    suffix = ".tar"
    stores_keys = True

    def check_start(self, head: bytes) -> bool:
        if not head:
            raise FormatError("not a tar file: it is empty, without even an end mark", offset=0)
        if head == ZERO_BLOCK or members.is_header(head[:BLOCK]) or head[257:262] == b"ustar":
            return True
        return super().check_start(head)

    def index_names(self, name: str) -> list[str]:
        return list(dict.fromkeys([f"{name}.idx", f"{os.path.splitext(name)[0]}.idx"]))

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> Blocks:
        return index.parse_index(chunks, file_bytes)

    def scanner(self, max_record_bytes: int | None = None) -> SampleScanner:
        return SampleScanner(max_record_bytes)

    def record_bytes(self, head: bytes) -> int | None:
        return BLOCK if members.is_header(head[:BLOCK]) else None

    def only(self, fields: Fields) -> Tar:
        head_bytes = 3 * BLOCK if fields == KEYS else None
        return replace(self, inputs=self.inputs.only(fields), keys_only=fields == KEYS, head_bytes=head_bytes)

    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        if not self.keys_only and not self.decodes and (common := common_fields(buffer, starts, sizes)) is not None:
            with contextlib.suppress(FormatError):  # The loop below then finds the rows at fault.
                return Decoded(self._from_common(buffer.data, *common), {})
        names, incomplete = [""] * len(starts), {}
        wanted = (["data"] if self.inputs.data is None else []) + [name for name, _ in self.inputs.named]
        columns = Columns({name: [b""] * len(starts) for name in wanted}, names, roles=self.inputs.roles)
        for row, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            stored = buffer.data[start : start + size]
            try:
                found = sample_members(stored, first_only=self.keys_only)
                names[row] = found[0].key or ""
                self._fill(
                    columns, row, {each.field.lower(): stored[each.start : each.start + each.size] for each in found}
                )
            except Incomplete as more:
                incomplete[row] = more.needed
            except FormatError as error:
                columns.errors[row] = error.with_traceback(None)
        return Decoded(columns, incomplete)

    def _fill(self, columns: Columns, row: int, fields: dict[str, memoryview]) -> None:
        if self.inputs.data is None:
            columns.fields["data"][row] = {field: self._value(field, content) for field, content in fields.items()}
        for each, wanted in self.inputs.data or ():
            field = _choose(wanted, fields)
            columns.fields[each][row] = self._value(field, fields[field])
        for each, wanted in self.inputs.label:
            field = _choose(wanted, fields)
            content = bytes(fields[field])
            columns.fields[each][row] = np.int64(_class_of(content)) if field == "cls" else self._value(field, content)

    def _value(self, field: str, content: bytes | memoryview) -> Any:
        return _decoded(field, bytes(content)) if self.decodes else bytes(content)

    def _from_common(self, view: memoryview, keys: list[str], places: dict[str, tuple[Indices, Indices]]) -> Columns:
        data: dict[str, Column] = {
            each: slices(view, *places[_choose(wanted, places)]) for each, wanted in self.inputs.data or ()
        }
        if self.inputs.data is None:
            rows = zip(*(slices(view, *place) for place in places.values()), strict=True)
            data["data"] = [dict(zip(places, row, strict=True)) for row in rows]
        for each, wanted in self.inputs.label:
            field = _choose(wanted, places)
            data[each] = texts = slices(view, *places[field])
            if field == "cls":
                lengths = set(map(len, texts))
                is_plain = b"".join(texts).isdigit() and min(lengths) > 0 and max(lengths) < 19
                data[each] = np.array(list(map(int if is_plain else _class_of, texts)), np.int64)
        return Columns(data, keys, roles=self.inputs.roles)


def sample_members(stored: bytes | memoryview, *, first_only: bool = False) -> list[Member]:
    """The members of the one sample in these bytes."""
    found: dict[str, Member] = {}
    at, key = 0, None
    while at < len(stored):
        if not stored[at] and not bytes(stored[at:]).strip(b"\0") and found:
            break
        member = members.read_member(stored, at)
        if member.key is not None:
            key = key or member.key
            if member.key != key:
                raise unfitting_index(f"it takes {key!r:.100} and {member.key!r:.100} for one sample")
            if found.setdefault(member.field.lower(), member) is not member:
                raise FormatError(members.field_twice(key, member.field))
            if member.is_link:
                raise FormatError(members.stored_as_link(member))
            if first_only:
                return [member]
        at = member.end
    if at > len(stored) or not found:
        raise Incomplete(at if found else at + BLOCK)
    return list(found.values())


def _choose(wanted: str, present: Collection[str]) -> str:
    for field in wanted.lower().split(";"):
        if field in present:
            return field
    error = missing("field", wanted, present)
    error.reason += f". If the field lies elsewhere in the archive, {members.SORTING_ADVICE}"
    raise error


def _decoded(field: str, content: bytes) -> Any:
    suffix = field.rpartition(".")[2]
    try:
        if suffix in ("txt", "text"):
            return content.decode("utf-8-sig")
        if suffix == "json":
            value = json.loads(content)
            return {name: as_array(each) for name, each in value.items()} if type(value) is dict else as_array(value)
        if suffix == "npy":
            header = npy_header(content, len(content))
            return (
                np.frombuffer(content, header.dtype, offset=header.nbytes)
                .reshape(header.shape, order=header.order)
                .copy()
            )
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the field {field!r} cannot be decoded: {error}") from None
    return np.int64(_class_of(content)) if suffix == "cls" else content


def _class_of(text: bytes) -> int:
    match = _CLASS.fullmatch(text)
    if not match or not -(2**63) <= int(match[1]) < 2**63:
        raise FormatError(f"the field 'cls' must be a whole number that fits int64, not {text[:40]!r}")
    return int(match[1])
