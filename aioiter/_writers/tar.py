"""Write WebDataset's tar shards."""

from __future__ import annotations

import io
import numbers
import tarfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath, choice
from aioiter._formats.arrow_widening import Misfit
from aioiter._formats.json_text import json_text
from aioiter._formats.scanning import MAX_RECORD_BYTES
from aioiter._formats.tar.format import Tar
from aioiter._formats.tar.index import index_line, index_title
from aioiter._formats.tar.members import BLOCK, Member, key_and_field
from aioiter._items.samples import Sample
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.shards import Output, Record
from aioiter._writers.tables import fields_of
from aioiter._writers.writer import Writer

# WebDataset adds these to a sample when it reads one, and they are not stored as members.
_WEBDATASET_METADATA = "__key__", "__url__", "__local_path__"


class TarOutput(Output):
    format = Tar()
    stores_keys = True
    _end_bytes = 2 * BLOCK

    def __init__(self, path: StrPath, shard_bytes: int | None, index: bool = True) -> None:
        super().__init__(path, shard_bytes, choice("index", index, (True, False)))
        self._keys: set[str] = set()
        self._lines: list[bytes] = []  # The index starts with their number.

    @staticmethod
    def encode(sample: Sample) -> Any:
        return _members(sample), sample.key

    def _record_of(self, encoded: Any, keeps_keys: bool) -> Record:
        members, key = encoded
        return self.accept(members, key if keeps_keys and "__key__" not in members else None)

    def accept(self, fields: Mapping[str, Any], key: str | int | None) -> Record:
        if not isinstance(fields, Mapping) or not all(isinstance(field, str) for field in fields):
            raise TypeError(f"a sample must be a dict of fields by name, not {fields!r:.60}")
        if key is not None and fields.get("__key__", key) != key:
            raise ValueError(f"{self.path}: the key {key!r} differs from the sample's __key__, {fields['__key__']!r}")
        key = fields.get("__key__", key)
        fields = {field: value for field, value in fields.items() if field not in _WEBDATASET_METADATA}
        name = key if isinstance(key, str) else f"{self.count if key is None else key:09d}"
        if name in self._keys:
            raise ValueError(f"{self.path}: the key {name!r} was already written")
        if not fields or len({field.lower() for field in fields}) < len(fields):
            raise ValueError(f"{self.path}, key {name!r}: a sample needs a field, and none twice in any letter case")
        content, members = bytearray(), []
        for field, value in fields.items():
            header, stored = tarfile.TarInfo(_member_name(name, field)), _as_bytes(field, value)
            header.size = len(stored)
            content += header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
            members.append(Member(name, field, len(content), len(stored)))
            content += stored + bytes(-len(stored) % BLOCK)
        if len(content) > MAX_RECORD_BYTES - self._end_bytes:
            raise ValueError(f"{self.path}, key {name!r}: a sample may have at most {MAX_RECORD_BYTES:,} bytes")
        self._keys.add(name)
        return Record(bytes(content), name, members=members)

    def _list(self, file: IndexedFile, record: Record) -> None:
        self._lines.append(index_line(record.members, file.size))

    def _end(self, file: IndexedFile) -> None:
        lines, self._lines = self._lines, []
        file.write(bytes(self._end_bytes))
        if file.index is not None:
            file.index.write(index_title(len(lines)) + b"".join(lines))


def _members(sample: Sample) -> dict[str, Any]:
    fields, members = fields_of(sample), {}
    for name, value in fields.items():
        try:
            suffix, content = _member(name, value)
        except Misfit as misfit:
            raise misfit.within(name) from None
        members[name if not suffix or name.rpartition(".")[2] == suffix else f"{name}.{suffix}"] = content
    if len(members) < len(fields):
        raise ValueError(f"two of {list(fields)} would get the same name in a tar")
    return members


def _member(name: str, value: Any) -> tuple[str, Any]:
    """The suffix that says how a value is stored, and its content."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject or hasattr(value, "mask"):
            raise Misfit("is an array of objects or has a mask, which a .npy cannot hold")
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return "npy", file.getvalue()
    is_class = name == "cls" and isinstance(value, int | np.integer)
    if is_class or isinstance(value, str | bytes | bytearray | memoryview):
        return "", value
    return "json", json_text(value, takes_nan=True)


def _member_name(key: str, field: str) -> str:
    name = f"{key}.{field}"
    if (
        key_and_field(name) != (key, field)
        or not name.isprintable()
        or {"", ".."} & set(key.split("/"))
        or field.split() != [field]
        or field.startswith("__")
    ):
        raise ValueError(
            f"the key {key!r} and the field {field!r} would not read back: a key is a relative path with no dot in its "
            "last part, and a field has no slash, space or leading __"
        )
    return name


def _as_bytes(field: str, value: Any) -> bytes:
    if isinstance(value, numbers.Integral):
        if field.lower() == "cls" and not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"the field {field!r} is read as an int64, which cannot hold {value}")
        return b"%d" % int(value)
    if not isinstance(value, str | bytes | bytearray | memoryview):
        raise TypeError(f"the field {field!r} must be bytes, text or a whole number, not {type(value).__name__}")
    return value.encode() if isinstance(value, str) else bytes(value)


class TarWriter(Writer):
    """Writes WebDataset's tar shards, which get their names when it is closed.

    Until then, and after an exception in its `with` block, existing files stay as they were.

    Args:
        path: Where the samples go. With `shard_bytes` it has a place for a number, as in "train-%05d.tar".
        shard_bytes: Begin another file before one would grow past this size.
        index: Whether to write an index, which DALI reads too, beside each file.
    """

    def __init__(self, path: StrPath, *, shard_bytes: int | None = None, index: bool = True) -> None:
        self._samples = TarOutput(path, shard_bytes, index)
        super().__init__(self._samples)

    def write(self, fields: Mapping[str, Any], key: str | int | None = None) -> str:
        """Add a sample, and return its key.

        Args:
            fields: Such as `{"jpg": content, "cls": 3}`.
            key: What its members' names start with. By default it is the field "__key__", or else its position.
        """
        return str(self._write(lambda: self._samples.accept(fields, key)).key)
