"""Write a .rec's records as files with a .lst, salvaging what is readable if it is damaged."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

import numpy as np

import aioiter
from aioiter._cli import inputs
from aioiter._cli.common import BAD_DATA, SOUND, UsageError, add_force, add_input, one_line
from aioiter._cli.salvage import sound_rows
from aioiter._formats.image_list import list_line
from aioiter._readers.reader import handle_of
from aioiter._writers.atomic import temporary_name


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a .rec")
    parser.add_argument("folder", metavar="DIR")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    folder = os.path.realpath(args.folder)
    exists = os.path.exists(folder)
    if exists and os.listdir(folder) and not args.force:
        raise UsageError(f"{args.folder} is not empty; pass --force to overwrite files in it")
    staging = Path(temporary_name(os.path.join(folder, "unpack") if exists else folder))
    with inputs.payloads(args) as reader:
        try:
            staging.mkdir(parents=True)
            written, lost = _unpack(args, reader, staging)
            if exists:
                if links := [
                    each.name for each in staging.iterdir() if each.is_dir() and Path(folder, each.name).is_symlink()
                ]:
                    raise UsageError(
                        f"{os.path.join(args.folder, links[0])} is a link, which could lead out of the folder"
                    )
                shutil.copytree(staging, folder, copy_function=os.replace, dirs_exist_ok=True)
            else:
                staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    print(f"{one_line(args.folder)}: {written:,} records" + (f"; {lost:,} damaged ones were left out" if lost else ""))
    return BAD_DATA if lost else SOUND


def _unpack(args: argparse.Namespace, reader: aioiter.RecordReader, staging: Path) -> tuple[int, int]:
    """Every name is made of numbers, so nothing in the file can lead outside the folder."""
    count = len(aioiter.Batcher(reader, 1, on_error="skip"))
    keys = handle_of(reader).call(lambda source, cancel: source.keys(cancel))  # `reader.keys` refuses a damaged file.
    with inputs.face_set(args) as faces:
        is_faces = faces is not None
    by_key = len(np.unique(keys)) == count
    entries, ranges = [], 0
    for position, payload in sound_rows(reader, count, "unpacking"):
        try:
            record = inputs.split(payload, args.header)
        except aioiter.FormatError as error:
            print(
                f"aioiter: skipping a bad record: {one_line(args.file)}, key {keys[position]}: {one_line(error)}",
                file=sys.stderr,
            )
            continue
        if record.is_face_range or (is_faces and record.id == 0):
            ranges += 1
            continue
        key = int(keys[position]) if by_key else position
        header = inputs.header_of(record.content)
        labels = [np.format_float_positional(value, trim="-") for value in record.label]
        subfolder = labels[0] if (len(labels) == 1 or is_faces) and labels[0].isdecimal() else "data"
        name = f"{subfolder}/{key}{header.suffix if header else '.bin'}"
        (staging / name).parent.mkdir(exist_ok=True)
        (staging / name).write_bytes(record.content)
        entries.append((key, record.id, labels or ["0"], name))
    ids = {id for _, id, _, _ in entries if id is not None and id < 10**18}
    by_id = not inputs.index_in_use(args) and len(ids) == len(entries)
    lines = (list_line(id if by_id and id is not None else key, labels, name) for key, id, labels, name in entries)
    stem = "".join(character if character.isprintable() else "_" for character in Path(args.file).stem)
    (staging / f"{stem}.lst").write_text("".join(lines), newline="\n")
    return len(entries), count - len(entries) - ranges
