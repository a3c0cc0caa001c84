"""Copy samples from one format to another."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import aioiter
from aioiter import FormatError
from aioiter._cli import fields, inputs
from aioiter._cli.common import (
    SOUND,
    UsageError,
    add_force,
    add_input,
    one_line,
    path_or_url,
    positive,
    refuse_to_overwrite,
)
from aioiter._cli.fields import write_as
from aioiter._cli.interrupts import together
from aioiter._core.arrays import Array
from aioiter._core.errors import with_location
from aioiter._core.urls import redacted
from aioiter._storage.compression import COMPRESSED_SUFFIXES
from aioiter._writers.idx import add_idx
from aioiter._writers.shards import ShardPattern

_KINDS = {suffix[1:]: kind for kind, suffix in fields.SUFFIXES.items()} | {"idx": inputs.IDX}
_NUMPY_MAGIC = b"\x93NUMPY"


class _Item(NamedTuple):
    """A sample on its way. Only TFRecord and tar have a place for `others`."""

    key: int | str
    data: Any
    label: Array
    others: dict[str, Any]

    @property
    def bare_label(self) -> Any:
        """As a sample has it: none, a number or a vector."""
        if len(self.label) == 1:
            return self.label[0]
        return self.label if len(self.label) else ()

    @property
    def content(self) -> bytes | None:
        """The data as bytes. An array keeps its shape and type as a .npy file."""
        if isinstance(self.data, bytes | None):
            return self.data
        if isinstance(self.data, str | dict):
            return self.data.encode() if isinstance(self.data, str) else fields.as_file(self.data)[0]
        np.save(file := io.BytesIO(), self.data, allow_pickle=False)
        return file.getvalue()


class _LabelForm(NamedTuple):
    """How labels are stored. It is the same for all samples, or a reader would find two types under one name."""

    is_whole: bool
    is_single: bool

    @classmethod
    def of(cls, label: Array) -> _LabelForm:
        return cls(label.dtype.kind in "biu", len(label) == 1)

    def typed(self, label: Array) -> Array:
        return label if self.is_whole or label.dtype.kind == "f" else label.astype(np.float64)


class _WiderLabel(Exception):
    """A label does not fit the form of those before it. The argument is a form that holds all of them."""


def _as_class(label: Array) -> Array:
    """A .rec and a list store every label as a float, so a single whole one is taken for a class."""
    return (
        label.astype(np.int64) if len(label) == 1 and float(label[0]).is_integer() and abs(label[0]) < 2**62 else label
    )


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "files of one format, folders or patterns", several=True)
    parser.add_argument("output", metavar="OUT", help="its suffix gives the format")
    parser.add_argument("--to", choices=list(_KINDS), help="the format, if the name does not show it")
    parser.add_argument("--labels", metavar="FILE", type=path_or_url, help="the IDX file of labels to read or write")
    parser.add_argument("--shard-bytes", type=positive, help="write a set of shards; name OUT like train-%%05d.tar")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    name = args.output.lower()
    name = os.path.splitext(name)[0] if name.endswith(COMPRESSED_SUFFIXES) else name
    match = re.search(r"\.(rec|tfrecord|tar|parquet|jsonl|bin)s?$|(idx)\d-\w+$", name)
    if not (args.to or match):
        raise UsageError(f"the name {redacted(args.output)} shows no format; pass --to")
    target = _KINDS[args.to or (match[1] or match[2] if match else "")]
    if args.shard_bytes and target == inputs.IDX:
        raise UsageError("an IDX file has no shards")
    paths = inputs.expanded(args.files)
    _check_outputs(args, target, paths)

    def items() -> Iterator[_Item]:
        for path in paths:
            yield from _read(args, path, target, is_alone=len(paths) == 1)

    if target == inputs.IDX:
        count = _write_idx(args, items())
    elif target not in (inputs.RECORDS, fields.TFRECORD, fields.TAR):
        count = write_as(fields.SUFFIXES[target], _rows(args, paths, target), args.output, args.shard_bytes)
    else:
        form: _LabelForm | None = None
        while True:
            try:
                samples = _as_records(args, target, items(), form, keeps_keys=len(paths) == 1)
                count = write_as(fields.SUFFIXES[target], samples, args.output, args.shard_bytes, header=args.header)
                break
            except _WiderLabel as wider:  # Nothing has appeared yet, so all can be written again.
                form = wider.args[0]
    print(f"{one_line(args.output)}: {count:,} samples")
    return SOUND


def _check_outputs(args: argparse.Namespace, target: str, paths: list[str]) -> None:
    """How many shards there will be is not known yet, so every file that is named like one counts."""
    outputs, sources = [args.output], inputs.with_indexes(paths)
    if args.shard_bytes:
        pattern = ShardPattern.of(args.output)
        outputs = pattern.existing() or [pattern.path(0)]
    if target != inputs.IDX:
        outputs += [name for path in outputs for name in inputs.format_of(target).index_names(path)[:1]]
    if args.labels:
        (outputs if target == inputs.IDX else sources).append(args.labels)
    refuse_to_overwrite(args.force, *outputs, inputs=sources)


def _read(args: argparse.Namespace, path: str, target: str, *, is_alone: bool) -> Iterator[_Item]:
    args.file, kind = path, inputs.kind_of(path)
    if kind == inputs.IDX and args.labels and (target == inputs.IDX or not is_alone):
        raise UsageError("--labels goes with one IDX file, which is either read or written")
    with contextlib.ExitStack() as stack:
        is_packed = kind == inputs.RECORDS and stack.enter_context(inputs.face_set(args)) is None
        if kind in fields.FORMATS:
            reader = fields.open_reader(args, kind)
        elif kind == inputs.IDX:
            reader = aioiter.IdxReader(path, args.labels)
        else:
            reader = inputs.payloads(args) if is_packed else inputs.labelled(args, kind)
        for sample in fields.every_sample(stack.enter_context(reader), "converting"):
            if isinstance(sample, FormatError):
                raise sample
            try:
                if kind in fields.FORMATS:
                    yield _from_fields(
                        args, sample.key, fields.fields_of(sample.data), keeps_all=target in fields.FORMATS
                    )
                elif is_packed:
                    record = inputs.split(sample.data, args.header)
                    yield _Item(sample.key, record.content, _as_class(record.label), {})
                else:
                    label = np.ravel(sample.label)
                    yield _Item(sample.key, sample.data, label if kind == inputs.IDX else _as_class(label), {})
            except FormatError as error:
                raise with_location(error, path=path, key=sample.key) from None


def _from_fields(args: argparse.Namespace, key: Any, named: dict[str, Any], *, keeps_all: bool) -> _Item:
    label, label_name = fields.label_of(args, named), fields.label_name(args, named)
    try:
        name = fields.data_name(args, named)
    except UsageError:
        if not keeps_all:
            raise
        name = ""
    return _Item(key, named.get(name), label, {each: named[each] for each in named if each not in (name, label_name)})


def _rows(args: argparse.Namespace, paths: list[str], target: str) -> Iterator[Any]:
    """For a format that keeps every field under its own name."""
    for path in paths:
        args.file, kind = path, inputs.kind_of(path)
        if kind not in fields.FORMATS:
            for item in _read(args, path, target, is_alone=len(paths) == 1):
                yield aioiter.Sample(item.data, item.bare_label)
            continue
        with fields.open_reader(args, kind) as reader:
            for sample in fields.every_sample(reader, "converting"):
                named = sample if isinstance(sample, FormatError) else fields.fields_of(sample.data)
                yield (
                    {args.data: named[fields.data_name(args, named)]}
                    if args.data and isinstance(named, dict)
                    else named
                )


def _as_records(
    args: argparse.Namespace, target: str, items: Iterator[_Item], form: _LabelForm | None, *, keeps_keys: bool
) -> Iterator[aioiter.Sample]:
    """The keys of several files might clash, so then the samples are numbered."""
    for item in items:
        key = item.key if keeps_keys else None
        if target == inputs.RECORDS:
            yield aioiter.Sample(item.content, item.bare_label, key)
            continue
        if len(item.label):
            own = _LabelForm.of(item.label)
            form = form or own
            common = _LabelForm(form.is_whole and own.is_whole, form.is_single and own.is_single)
            if common != form:
                raise _WiderLabel(common)
            item = item._replace(label=form.typed(item.label))
        parts = _as_features(item) if target == fields.TFRECORD else _as_fields(item, form == _LabelForm(True, True))
        yield aioiter.Sample(_by_name(args, item, parts), (), key)


def _as_features(item: _Item) -> Iterator[tuple[str, Any]]:
    if item.content is not None:
        yield "data", item.content
    if len(item.label):
        yield "label", item.label
    if isinstance(item.key, str) and "key" not in item.others:
        yield "key", item.key
    yield from item.others.items()


def _as_fields(item: _Item, has_classes: bool) -> Iterator[tuple[str, Any]]:
    if (content := item.content) is not None:
        yield _field_for(content), content
    if has_classes and len(item.label):
        yield "cls", int(item.label[0])
    elif len(item.label):
        yield "label.json", fields.as_file(item.label)[0]
    for name, value in item.others.items():
        stored, suffix = (value, "") if isinstance(value, str) else fields.as_file(value)
        yield re.sub(r"[^\w.-]", "_", name) + suffix, stored


def _by_name(args: argparse.Namespace, item: _Item, parts: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(parts)
    if len(named := dict(pairs)) < len(pairs):
        raise FormatError("two of the sample's parts would get the same name", path=args.file, key=item.key)
    return named


def _field_for(content: bytes) -> str:
    header = inputs.header_of(content)
    return header.suffix[1:] if header else "npy" if content.startswith(_NUMPY_MAGIC) else "data"


def _write_idx(args: argparse.Namespace, items: Iterator[_Item]) -> int:
    arrays, labels = list[Array](), list[Array]()
    for item in items:
        arrays.append(_as_array(args, item))
        labels.append(item.label)
        if (arrays[-1].shape, item.label.shape) != (arrays[0].shape, labels[0].shape):
            raise FormatError(
                f"an IDX file needs one shape, but this is {arrays[-1].shape} after {arrays[0].shape}, "
                "or its label differs in length",
                path=args.file,
                key=item.key,
            )
    if labels and labels[0].size and not args.labels:
        raise UsageError("these samples have labels; say with --labels where those go")
    with together() as outputs:
        add_idx(outputs, args.output, _narrowed(np.array(arrays)))
        if args.labels:
            stacked = np.array(labels)
            flattened = stacked[:, 0] if stacked.shape[1:] == (1,) else stacked
            add_idx(outputs, args.labels, _narrowed(flattened, is_label=True))
    return len(arrays)


def _as_array(args: argparse.Namespace, item: _Item) -> Array:
    if not isinstance(item.data, bytes):
        return np.asarray(item.data)
    try:
        if item.data.startswith(_NUMPY_MAGIC):
            return np.asarray(np.load(io.BytesIO(item.data), allow_pickle=False))
        from aioiter.image import DecodeImage

        pixels: Array = DecodeImage(dtype="uint8", layout="NHWC")(aioiter.Sample(item.data)).data
    except (ValueError, EOFError, MemoryError) as error:
        raise FormatError(f"an IDX file needs images or arrays: {error}", path=args.file, key=item.key) from None
    return pixels


def _narrowed(values: Array, *, is_label: bool = False) -> Array:
    """IDX has no int64, and labels are usually bytes."""
    for dtype in (np.uint8, np.int32) if is_label else (np.int32,) if values.dtype == np.int64 else ():
        with np.errstate(invalid="ignore"):
            if np.array_equal(narrow := values.astype(dtype), values):
                return narrow
    return values
