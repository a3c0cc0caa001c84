"""Check that a data set is whole, check each file's framing and index, and list every bad record."""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np

from aioiter import FormatError, Sample
from aioiter._cli.common import BAD_DATA, SOUND, UsageError, add_input, one_line, progress_bar
from aioiter._cli.fields import as_file, data_name
from aioiter._cli.inputs import Input, ListedImages, each
from aioiter._cli.sets import sets_of
from aioiter._formats.labels import are_pixels, is_range, parse_objects
from aioiter._readers.verifying import check_index, repeated, stored_labels, surveyed
from aioiter._storage.files import with_files


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file, a folder or a pattern, or a .lst")
    parser.add_argument("--decode", action="store_true", help="also decode each image")
    parser.add_argument("--pixel-boxes", action="store_true", help="detection boxes are in pixels, not fractions")


def run(args: argparse.Namespace) -> int:
    statuses = [SOUND]
    for data in sets_of(args, [args.file]):
        statuses += [_verify(args, source) for source in data.parts or filter(None, [data.together])]
        if data.together and len(data.parts) > 1 and BAD_DATA not in statuses:
            with data.together:
                len(data.together.rows())  # The files must also agree with one another.
    return max(statuses)


def _verify(args: argparse.Namespace, source: Input) -> int:
    with source:
        if source.is_idx and args.decode:
            raise UsageError("an IDX file holds no encoded images, so --decode does not apply")
        if source.is_idx:
            count, problems = len(source.stored()), list[FormatError]()
        elif source.is_rec:
            count, problems = _check_records(source)
        elif source.is_list:
            count, problems = _check_list(source)
        else:
            count, problems = _check_fields(source)
    for problem in problems:
        print(one_line(problem))
    noun = "problem" if len(problems) == 1 else "problems"
    verdict = f"{len(problems):,} {noun}" if problems else "sound"
    print(f"{one_line(source.path)}: {count:,} records, {verdict}")
    return BAD_DATA if problems else SOUND


def _bad_rows(source: Input, *, scans: bool, decodes: bool) -> tuple[int, dict[int, FormatError]]:
    """The number of rows, and the errors by position."""
    rows = source.rows(scans=scans)
    if decodes:
        from aioiter.image import DecodeImage

        rows = rows.map(partial(_decode, source, DecodeImage(1, crop="stretch", interpolation="nearest", strict=True)))
    count, errors = 0, {}
    for count, sample in enumerate(each(rows, "checking"), 1):
        if isinstance(sample, FormatError):
            errors[count - 1] = sample
    return count, errors


def _decode(source: Input, decoder: Any, row: Any) -> int:
    fields = row.data if isinstance(row, Sample) else row
    content = as_file(fields[data_name(source.args, fields)])[0]
    if not (source.is_rec and is_range(bytes(fields.get("label", b"")), content)):
        decoder(Sample(content))
    return 0


def _check_fields(source: Input) -> tuple[int, list[FormatError]]:
    count, errors = _bad_rows(source, scans=True, decodes=source.args.decode)
    if not errors and source.index:
        try:
            _, errors = _bad_rows(source, scans=False, decodes=False)
        except FormatError as error:
            return count, [error]
    return count, list(errors.values())


def _check_records(source: Input) -> tuple[int, list[FormatError]]:
    """Framing and headers take one pass with no Python for each record."""
    args, path = source.args, source.path
    found = with_files(partial(surveyed, path, args.parts, partial(progress_bar, "reading", unit="B")))
    faults = found.damage | (found.headless if args.header else {})
    if args.header and 2 * found.long_labels > len(found.offsets):
        faults = _box_faults(with_files(partial(stored_labels, path, args.parts, found)), args.pixel_boxes) | faults
    if args.decode:
        _, errors = _bad_rows(source, scans=True, decodes=True)
        faults = {position: error.reason for position, error in errors.items()} | faults
    problems = [
        FormatError(faults[at], path=path, offset=int(found.offsets[at]), key=None if source.index else at)
        for at in sorted(faults)
    ]
    if source.index:
        own, unlisted = with_files(partial(check_index, path, source.index, found, problems))
        problems += own
        if unlisted:
            print(f"{one_line(source.index)}: note: {unlisted:,} records are not listed")
    return len(found.offsets), problems


def _check_list(source: Input) -> tuple[int, list[FormatError]]:
    listed = ListedImages(source.path, source.args.root)
    errors = {at: FormatError(why) for at, why in _box_faults(listed.images.labels, source.args.pixel_boxes).items()}
    errors |= _bad_rows(source, scans=False, decodes=source.args.decode)[1]
    problems = [listed.located(errors[at], at) for at in sorted(errors)]
    return len(listed), problems + repeated(np.array(listed.images.keys, np.int64), source.path)


def _box_faults(labels: list[bytes], in_pixels: bool) -> dict[int, str]:
    """What is wrong with each label, if most of them are detection labels."""
    faults, malformed = {}, 0
    for position, label in enumerate(labels):
        try:
            objects, flaw = parse_objects(label)
        except FormatError as error:
            faults[position] = error.reason
            malformed += 1
        else:
            if flaw:
                faults[position] = flaw.reason
            elif are_pixels(objects) and not in_pixels:
                faults[position] = "the label's boxes are in pixels, not fractions; if so meant, pass --pixel-boxes"
    return faults if 2 * malformed < len(labels) else {}
