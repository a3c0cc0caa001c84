"""Copy samples from one format to another."""

from __future__ import annotations

import argparse
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

import aioiter
from aioiter import FormatError
from aioiter._cli.common import (
    SOUND,
    UsageError,
    add_force,
    add_input,
    one_line,
    path_or_url,
    positive,
)
from aioiter._cli.copying import check_outputs, write_as
from aioiter._cli.fields import Fields, as_file, data_name, header_of, label_name, label_of
from aioiter._cli.inputs import Input
from aioiter._cli.interrupts import together
from aioiter._cli.sets import inputs_of
from aioiter._core.errors import with_location
from aioiter._core.urls import redacted
from aioiter._readers.recognising import plain_name
from aioiter._writers.idx import add_idx
from aioiter._writers.shards import ShardPattern
from aioiter._writers.write import OUTPUTS

T = TypeVar("T")

_TARGETS = {suffix[1:]: suffix for suffix in OUTPUTS} | {"idx": ""}
_TABLES = ".parquet", ".arrow", ".csv"
_NUMPY_MAGIC = b"\x93NUMPY"


class _Item(NamedTuple):
    """A sample on its way. Only TFRecord and tar have a place for `others`."""

    path: str
    key: int | str
    data: Any
    label: NDArray[Any]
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
        if isinstance(self.data, str):
            return self.data.encode()
        if isinstance(self.data, dict):
            return as_file(self.data)[0]
        np.save(file := io.BytesIO(), self.data, allow_pickle=False)
        return file.getvalue()


class _LabelKind(NamedTuple):
    """How labels are stored. It is the same for all samples, or a reader would find two types under one name."""

    is_whole: bool
    is_single: bool

    @classmethod
    def of(cls, label: NDArray[Any]) -> _LabelKind:
        return cls(label.dtype.kind in "biu", len(label) == 1)

    def typed(self, label: NDArray[Any]) -> NDArray[Any]:
        return label if self.is_whole or label.dtype.kind == "f" else label.astype(np.float64)


class _WiderLabel(Exception):
    """A label does not fit the form of those before it. The argument is a form that holds all of them."""


def _as_class(label: NDArray[Any]) -> NDArray[Any]:
    """A .rec and a list store every label as a float, so a single whole one is taken for a class."""
    return (
        label.astype(np.int64) if len(label) == 1 and float(label[0]).is_integer() and abs(label[0]) < 2**62 else label
    )


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "files of one format, folders or patterns", several=True)
    parser.add_argument("output", metavar="OUT", help="its suffix gives the format")
    parser.add_argument("--to", choices=list(_TARGETS), help="the format, if the name does not show it")
    parser.add_argument("--labels", metavar="FILE", type=path_or_url, help="the IDX file of labels to read or write")
    parser.add_argument("--shard-bytes", type=positive, help="write a set of shards; name OUT like train-%%05d.tar")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    match = re.search(rf"\.({'|'.join(each[1:] for each in OUTPUTS)})s?$|(idx)\d-\w+$", plain_name(args.output.lower()))
    if not (args.to or match):
        raise UsageError(f"the name {redacted(args.output)} shows no format; pass --to")
    target = _TARGETS[args.to or (match[1] or match[2] if match else "")]  # The suffix, which IDX lacks.
    if args.shard_bytes and not target:
        raise UsageError("an IDX file has no shards")
    sources = inputs_of(args, args.files, joins_tables=True)
    outputs = [args.output, *([args.labels] if args.labels and not target else [])]
    if args.shard_bytes:  # How many shards there will be is not known yet, so every file that is named like one counts.
        pattern = ShardPattern.of(args.output)
        outputs = pattern.existing() or [pattern.path(0)]
    check_outputs(args.force, sources, target, outputs, args.labels if target else None)
    if args.labels and any(source.is_idx for source in sources) and (not target or len(sources) > 1):
        raise UsageError("--labels goes with one IDX file, which is either read or written")
    sources[0].labels = args.labels

    if not target:
        count = _write_idx(args, _read(sources, partial(_item, keeps_all=False)))
    elif target == ".parquet" and len(sources) == 1 and sources[0].suffix in _TABLES and not args.data:
        with sources[0] as table:  # It keeps its schema.
            count = write_as(target, table.rows(), args.output, args.header, args.shard_bytes)
    elif target not in (".rec", ".tfrecord", ".tar"):
        count = write_as(target, _read(sources, _row), args.output, args.header, args.shard_bytes)
    else:
        form: _LabelKind | None = None
        while True:
            try:
                items = _read(sources, partial(_item, keeps_all=target != ".rec"))
                samples = _as_records(target, items, form, keeps_keys=len(sources) == 1)
                count = write_as(target, samples, args.output, args.header, args.shard_bytes)
                break
            except _WiderLabel as wider:  # Nothing has appeared yet, so all can be written again.
                form = wider.args[0]
    print(f"{one_line(args.output)}: {count:,} samples")
    return SOUND


def _read(sources: list[Input], change: Callable[[Input, Any, Fields], T]) -> Iterator[T]:
    for source in sources:
        with source:
            for key, fields in source.sound_rows("converting"):
                try:
                    yield change(source, key, fields)
                except FormatError as error:
                    raise with_location(error, path=source.path, key=key) from None


def _item(source: Input, key: Any, fields: Fields, *, keeps_all: bool) -> _Item:
    label, labelled = label_of(source.args, fields), label_name(source.args, fields)
    try:
        name = data_name(source.args, fields)
    except UsageError:
        if not keeps_all:
            raise
        name = ""
    others = {each: fields[each] for each in fields if each not in (name, labelled)}
    return _Item(
        source.path, key, fields.get(name), _as_class(label) if source.is_rec or source.is_list else label, others
    )


def _row(source: Input, key: Any, fields: Fields) -> Any:
    """For a format that keeps every field under its own name."""
    if not source.has_names:
        item = _item(source, key, fields, keeps_all=False)
        return aioiter.Sample(item.data, item.bare_label)
    return {source.args.data: fields[data_name(source.args, fields)]} if source.args.data else fields


def _as_records(
    target: str, items: Iterator[_Item], form: _LabelKind | None, *, keeps_keys: bool
) -> Iterator[aioiter.Sample]:
    """The keys of several files might clash, so then the samples are numbered."""
    for item in items:
        key = item.key if keeps_keys else None
        if target == ".rec":
            yield aioiter.Sample(item.content, item.bare_label, key)
            continue
        if len(item.label):
            own = _LabelKind.of(item.label)
            form = form or own
            common = _LabelKind(form.is_whole and own.is_whole, form.is_single and own.is_single)
            if common != form:
                raise _WiderLabel(common)
            item = item._replace(label=form.typed(item.label))
        parts = _as_features(item) if target == ".tfrecord" else _as_fields(item, form == _LabelKind(True, True))
        yield aioiter.Sample(_by_name(item, parts), (), key)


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
        yield "label.json", as_file(item.label)[0]
    for name, value in item.others.items():
        stored, suffix = (value, "") if isinstance(value, str) else as_file(value)
        yield re.sub(r"[^\w.-]", "_", name) + suffix, stored


def _by_name(item: _Item, parts: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(parts)
    if len(named := dict(pairs)) < len(pairs):
        raise FormatError("two of the sample's parts would get the same name", path=item.path, key=item.key)
    return named


def _field_for(content: bytes) -> str:
    header = header_of(content)
    if header:
        return header.suffix[1:]
    return "npy" if content.startswith(_NUMPY_MAGIC) else "data"


def _write_idx(args: argparse.Namespace, items: Iterator[_Item]) -> int:
    arrays, labels = list[NDArray[Any]](), list[NDArray[Any]]()
    for item in items:
        arrays.append(_as_array(item))
        labels.append(item.label)
        if (arrays[-1].shape, item.label.shape) != (arrays[0].shape, labels[0].shape):
            raise FormatError(
                f"an IDX file needs one shape, but this is {arrays[-1].shape} after {arrays[0].shape}, "
                "or its label differs in length",
                path=item.path,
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


def _as_array(item: _Item) -> NDArray[Any]:
    if not isinstance(item.data, bytes):
        return np.asarray(item.data)
    try:
        if item.data.startswith(_NUMPY_MAGIC):
            return np.asarray(np.load(io.BytesIO(item.data), allow_pickle=False))
        from aioiter.image import DecodeImage

        pixels: NDArray[Any] = DecodeImage(dtype="uint8", layout="NHWC")(aioiter.Sample(item.data)).data
    except (ValueError, EOFError, MemoryError) as error:
        raise FormatError(f"an IDX file needs images or arrays: {error}", path=item.path, key=item.key) from None
    return pixels


def _narrowed(values: NDArray[Any], *, is_label: bool = False) -> NDArray[Any]:
    """IDX has no int64, and labels are usually bytes."""
    narrower: list[type[np.integer[Any]]] = [np.uint8] if is_label else []
    if is_label or values.dtype == np.int64:
        narrower.append(np.int32)
    for dtype in narrower:
        with np.errstate(invalid="ignore"):
            if np.array_equal(narrow := values.astype(dtype), values):
                return narrow
    return values
