"""Check a file's framing and index, and list every bad record."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import aioiter
from aioiter import FormatError
from aioiter._cli import inputs
from aioiter._cli.common import BAD_DATA, SOUND, UsageError, add_input, one_line, progress_bar
from aioiter._cli.salvage import sound_rows
from aioiter._core.arrays import Indices
from aioiter._core.errors import errors_in, with_location
from aioiter._formats.record_index import parse_index
from aioiter._readers.survey import Survey, survey


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a .rec, an IDX file or a .lst")
    parser.add_argument("--decode", action="store_true", help="also decode each image")


def run(args: argparse.Namespace) -> int:
    kind = inputs.kind_of(args.file)
    if kind == inputs.IDX:
        if args.decode:
            raise UsageError("an IDX file holds no encoded images, so --decode does not apply")
        with aioiter.IdxReader(args.file) as reader:
            count, problems = len(reader), list[FormatError]()
    else:
        count, problems = _check_list(args) if kind == inputs.LIST else _check_records(args)
    for problem in problems:
        print(one_line(problem))
    verdict = f"{len(problems):,} {'problem' if len(problems) == 1 else 'problems'}" if problems else "sound"
    print(f"{one_line(args.file)}: {count:,} records, {verdict}")
    return BAD_DATA if problems else SOUND


def _check_records(args: argparse.Namespace) -> tuple[int, list[FormatError]]:
    with progress_bar("reading", os.path.getsize(args.file), "B") as bar:
        found = survey(args.file, args.parts, bar.update)
    faults = found.damage | (found.headless if args.header else {})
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
        with open(path, "rb") as file, errors_in(path):
            keys, offsets = parse_index(iter(lambda: file.read(1 << 20), b""), 2**62)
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
    images = inputs.read_list(args.file)
    read = partial(inputs.read_listed, args.file, images)
    check = partial(_decode_fault, _decoder() if args.decode else None, read)
    faults = _faults(aioiter.ArrayReader(np.arange(len(images.keys))), len(images.keys), check)
    problems = [FormatError(why, path=args.file, line=images.lines[at], key=images.keys[at]) for at, why in faults]
    repeats = _repeated(np.array(images.keys, np.int64))
    return len(images.keys), problems + [
        FormatError("the key occurs more than once", path=args.file, key=key) for key in repeats
    ]


def _decoder() -> Any:
    from aioiter.image import DecodeImage

    return DecodeImage(dtype="uint8", layout="NHWC")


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
