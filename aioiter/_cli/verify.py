"""Check a file's framing and index, and list every bad record."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import aioiter
from aioiter import FormatError
from aioiter._cli import fields, inputs
from aioiter._cli.common import BAD_DATA, SOUND, UsageError, add_input, one_line
from aioiter._cli.salvage import sound_rows, surveyed
from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import errors_in, with_location
from aioiter._formats.format import Blocks
from aioiter._formats.labels import are_pixels, parse_objects
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.index import distances_to_next, parse_index
from aioiter._readers.file_source import FileSource
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.reader import handle_of
from aioiter._readers.records import every_label
from aioiter._readers.shards import Shard
from aioiter._readers.survey import Survey
from aioiter._storage.files import Files


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file of records, an IDX file or a .lst")
    parser.add_argument("--decode", action="store_true", help="also decode each image")
    parser.add_argument("--pixel-boxes", action="store_true", help="detection boxes are in pixels, not fractions")


def run(args: argparse.Namespace) -> int:
    kind = inputs.kind_of(args.file)
    if kind == inputs.IDX:
        if args.decode:
            raise UsageError("an IDX file holds no encoded images, so --decode does not apply")
        with aioiter.IdxReader(args.file) as reader:
            count, problems = len(reader), list[FormatError]()
    elif kind in fields.FORMATS:
        count, problems = _check_fields(args, kind)
    else:
        count, problems = _check_list(args) if kind == inputs.LIST else _check_records(args)
    for problem in problems:
        print(one_line(problem))
    verdict = f"{len(problems):,} {'problem' if len(problems) == 1 else 'problems'}" if problems else "sound"
    print(f"{one_line(args.file)}: {count:,} records, {verdict}")
    return BAD_DATA if problems else SOUND


def _check_fields(args: argparse.Namespace, kind: str) -> tuple[int, list[FormatError]]:
    problems, decoder = [], _decoder() if args.decode else None

    def image(data: Any) -> inputs.Record:
        named = fields.fields_of(data)
        return inputs.Record(fields.as_file(named[fields.data_name(args, named)])[0], np.empty(0), None)

    with fields.open_reader(args, kind, index=False) as scanned:
        for sample in fields.every_sample(scanned, "checking"):
            if isinstance(sample, FormatError):
                problems.append(sample)
            elif decoder and (fault := _decode_fault(decoder, image, sample.data)):
                problems.append(FormatError(fault, path=args.file, key=sample.key))
        count = handle_of(scanned).count(allow_damage=True)
    if not problems and inputs.index_in_use(args, kind):
        try:
            with fields.open_reader(args, kind) as indexed:
                problems += [
                    each for each in fields.every_sample(indexed, "checking the index") if isinstance(each, FormatError)
                ]
        except FormatError as error:
            problems.append(error)
    return count, problems


def _check_records(args: argparse.Namespace) -> tuple[int, list[FormatError]]:
    found = surveyed(args)
    faults = found.damage | (found.headless if args.header else {})
    if args.header and 2 * found.long_labels > len(found.offsets):
        faults = _box_faults(inputs.with_files(partial(_read_labels, args, found)), args.pixel_boxes) | faults
    if args.decode:
        stream = aioiter.RecordStream(args.file, header=False, parts=args.parts, max_record_bytes=2**29)
        check = partial(_decode_fault, _decoder(), lambda payload: inputs.split(payload, args.header))
        faults = dict(_faults(stream, len(found.offsets), check)) | faults
    problems = {
        int(found.offsets[at]): FormatError(why, path=args.file, offset=int(found.offsets[at]))
        for at, why in faults.items()
    }
    if index := inputs.index_in_use(args):
        others = _check_index(index, found, problems, args.file)
    else:
        others = []
        for position in faults:
            problems[int(found.offsets[position])].key = position
    return len(found.offsets), [problems[offset] for offset in sorted(problems)] + others


def _check_index(path: str, found: Survey, problems: dict[int, FormatError], records: str) -> list[FormatError]:
    """Give the problems their keys, and return those that are the index's own."""
    try:
        with errors_in(path):
            keys, offsets = inputs.with_files(
                lambda files, cancel: parse_index(files.chunks(files.stat(path, cancel), cancel), 2**62)
            )
    except FormatError as error:
        return [error]
    if not len(keys) and len(found.offsets):
        return [FormatError("the index lists no record", path=path)]
    own = []
    is_start = _contains(found.offsets, offsets)
    for row in np.flatnonzero(~is_start | _contains(np.array(sorted(problems), np.int64), offsets)).tolist():
        key, offset = int(keys[row]), int(offsets[row])
        if offset in problems:
            with_location(problems[offset], key=key)
        else:
            reason = f"no sound record starts here: the file is damaged or cut off, or {path} belongs to another file"
            own.append(FormatError(reason, path=records, key=key, offset=offset))
    own += [FormatError("the key occurs more than once", path=path, key=key) for key in _repeated(keys)]
    if unlisted := int((~_contains(_ordered(offsets), found.offsets)).sum()):
        print(f"{one_line(path)}: note: {unlisted:,} records are not listed")
    return own


def _contains(ordered: Indices, values: Indices) -> Any:
    if np.array_equal(ordered, values) or not len(ordered):
        return np.full(len(values), bool(len(ordered)))
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def _ordered(values: Indices) -> Indices:
    return values if (values[1:] >= values[:-1]).all() else np.sort(values)


def _repeated(values: Indices) -> list[int]:
    ordered = _ordered(values)
    return sorted(set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()))


def _check_list(args: argparse.Namespace) -> tuple[int, list[FormatError]]:
    listed = inputs.ListedImages(args.file, args.root)
    images, check = listed.images, partial(_decode_fault, _decoder() if args.decode else None, listed.read)
    faults = _box_faults(images.labels, args.pixel_boxes)
    faults |= _faults(aioiter.ArrayReader(np.arange(len(images.keys))), len(images.keys), check)
    problems = [
        FormatError(faults[at], path=args.file, line=images.lines[at], key=images.keys[at]) for at in sorted(faults)
    ]
    repeats = _repeated(np.array(images.keys, np.int64))
    return len(images.keys), problems + [
        FormatError("the key occurs more than once", path=args.file, key=key) for key in repeats
    ]


def _read_labels(args: argparse.Namespace, found: Survey, files: Files, cancel: CancelToken) -> list[bytes]:
    stored = RecordIO(
        parts=args.parts,
    )
    file = open_shards(files, ShardNames.of(args.file, False), stored, cancel)[0].file
    shard = Shard(file, b"", Blocks(found.offsets, distances_to_next(found.offsets, file.size)))
    return list(every_label(FileSource(files, [shard], stored, cancel), cancel))


def _box_faults(labels: list[bytes], in_pixels: bool) -> dict[int, str]:
    """What is wrong with each label, if most of them are detection labels."""
    faults, malformed = {}, 0
    for position, label in enumerate(labels):
        try:
            objects, flaw = parse_objects(label)
        except FormatError as error:
            faults[position], malformed = error.reason, malformed + 1
        else:
            if flaw:
                faults[position] = flaw.reason
            elif are_pixels(objects) and not in_pixels:
                faults[position] = "the label's boxes are in pixels, not fractions; if so meant, pass --pixel-boxes"
    return faults if 2 * malformed < len(labels) else {}


def _decoder() -> Any:
    from aioiter.image import DecodeImage

    return DecodeImage(1, crop="stretch", interpolation="nearest", strict=True)


def _decode_fault(decoder: Any, load: Callable[[Any], inputs.Record], stored: Any) -> str:
    try:
        record = load(stored)
        if decoder and not record.is_face_range:
            decoder(aioiter.Sample(record.content))
    except FormatError as error:
        return error.reason
    return ""


def _faults(source: Any, count: int, check: Callable[[Any], str]) -> Iterator[tuple[int, str]]:
    rows = sound_rows(source, count, "checking", lambda sample, _: aioiter.Sample(check(sample.data)), quiet=True)
    return ((position, fault) for position, fault in rows if fault)
