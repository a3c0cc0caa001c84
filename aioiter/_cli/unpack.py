"""Write a file's records as loose files, salvaging what is readable if it is damaged. A .rec also gives a .lst."""

from __future__ import annotations

import argparse
import json
import os
import re
import secrets
import shutil
import sys
from pathlib import Path

import numpy as np

import aioiter
from aioiter._cli import fields, inputs
from aioiter._cli.common import BAD_DATA, SOUND, UsageError, add_force, add_input, one_line, refuse_to_overwrite
from aioiter._cli.interrupts import uninterrupted
from aioiter._cli.salvage import sound_rows
from aioiter._formats.image_list import list_line
from aioiter._readers.reader import handle_of
from aioiter._readers.source import keys_of


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a RecordIO, TFRecord or tar file")
    parser.add_argument("folder", metavar="DIR")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    refuse_to_overwrite(True, args.folder)
    kind = inputs.kind_of(args.file)
    folder = os.path.realpath(args.folder)
    exists = os.path.exists(folder)
    if exists and os.listdir(folder) and not args.force:
        raise UsageError(f"{args.folder} is not empty; pass --force to overwrite files in it")
    staging = Path(folder if exists else os.path.dirname(folder), f".unpack.{secrets.token_hex(4)}.part")
    with fields.open_reader(args, kind) if kind in fields.FORMATS else inputs.payloads(args) as reader:
        try:
            staging.mkdir(parents=True)
            written, lost = (
                _unpack_fields(reader, staging) if kind in fields.FORMATS else _unpack(args, reader, staging)
            )
            if exists:
                if links := [
                    each.name for each in staging.iterdir() if each.is_dir() and Path(folder, each.name).is_symlink()
                ]:
                    raise UsageError(
                        f"{os.path.join(args.folder, links[0])} is a link, which could lead out of the folder"
                    )
                targets = [os.path.join(folder, each.relative_to(staging)) for each in staging.rglob("*")]
                refuse_to_overwrite(True, *targets, inputs=inputs.with_indexes([args.file]))
                with uninterrupted():
                    shutil.copytree(staging, folder, copy_function=os.replace, dirs_exist_ok=True)
            else:
                staging.rename(folder)
        finally:
            with uninterrupted():
                shutil.rmtree(staging, ignore_errors=True)
    print(f"{one_line(args.folder)}: {written:,} records" + (f"; {lost:,} damaged ones were left out" if lost else ""))
    return BAD_DATA if lost else SOUND


def _unpack_fields(reader: aioiter.Reader, staging: Path) -> tuple[int, int]:
    """A file is named by its sample's position and the plain letters of its field. The keys are listed in a file."""
    keys, lost = {}, 0
    for position, sample in enumerate(fields.every_sample(reader, "unpacking")):
        if isinstance(sample, aioiter.FormatError):
            print(f"aioiter: skipping a bad record: {one_line(sample)}", file=sys.stderr)
            lost += 1
            continue
        keys[f"{position:09}"], taken = sample.key, set()
        for number, (field, value) in enumerate(fields.fields_of(sample.data).items()):
            content, suffix = fields.as_file(value)
            name = re.sub(r"[^a-z0-9._-]", "_", field.lower())[:100] + suffix
            if (header := inputs.header_of(content)) and not name.endswith((header.suffix[1:], "jpeg")):
                name += header.suffix
            while name in taken:
                name = f"{number}.{name}"
            taken.add(name)
            (staging / f"{position:09}.{name}").write_bytes(content)
    (staging / "keys.json").write_text(json.dumps(keys, indent=0))
    return len(keys), lost


def _unpack(args: argparse.Namespace, reader: aioiter.Reader, staging: Path) -> tuple[int, int]:
    """Every name is made of numbers, so nothing in the file can lead outside the folder."""
    count = len(aioiter.Batcher(reader, 1, on_error="skip"))
    keys = handle_of(reader).call(keys_of)  # `reader.keys` refuses a damaged file.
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
