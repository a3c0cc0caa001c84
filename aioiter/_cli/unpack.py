"""Write a file's records as loose files, salvaging what is readable if it is damaged. A .rec also gives a .lst."""

from __future__ import annotations

import argparse
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import aioiter
from aioiter._cli.common import BAD_DATA, SOUND, UsageError, add_force, add_input, one_line, refuse_to_overwrite
from aioiter._cli.fields import as_file, header_of, record_fields
from aioiter._cli.inputs import Input, each
from aioiter._formats.image_list import list_line
from aioiter._formats.labels import is_range
from aioiter._formats.recordio.frames import unpack
from aioiter._writers.interrupts import uninterrupted


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a RecordIO, TFRecord or tar file")
    parser.add_argument("folder", metavar="DIR")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    refuse_to_overwrite(True, args.folder)
    folder = os.path.realpath(args.folder)
    exists = os.path.exists(folder)
    if exists and os.listdir(folder) and not args.force:
        raise UsageError(f"{args.folder} is not empty; pass --force to overwrite files in it")
    staging = Path(folder if exists else os.path.dirname(folder), f".unpack.{secrets.token_hex(4)}.part")
    lost: list[int] = []
    with Input(args, args.file) as source:
        try:
            staging.mkdir(parents=True)
            written = (_unpack_fields if source.has_names else _unpack_records)(source, staging, lost)
            if exists:
                if links := [
                    each.name for each in staging.iterdir() if each.is_dir() and Path(folder, each.name).is_symlink()
                ]:
                    raise UsageError(
                        f"{os.path.join(args.folder, links[0])} is a link, which could lead out of the folder"
                    )
                targets = [os.path.join(folder, each.relative_to(staging)) for each in staging.rglob("*")]
                refuse_to_overwrite(True, *targets, inputs=source.files())
                with uninterrupted():
                    shutil.copytree(staging, folder, copy_function=os.replace, dirs_exist_ok=True)
            else:
                staging.rename(folder)
        finally:
            with uninterrupted():
                shutil.rmtree(staging, ignore_errors=True)
    print(
        f"{one_line(args.folder)}: {written:,} records"
        + (f"; {len(lost):,} damaged ones were left out" if lost else "")
    )
    return BAD_DATA if lost else SOUND


def _salvaged(reader: aioiter.Reader, lost: list[int]) -> Iterator[tuple[int, aioiter.Sample]]:
    """The sound samples with their positions. Those of the others are added to `lost`."""
    for position, sample in enumerate(each(reader, "unpacking")):
        if isinstance(sample, aioiter.FormatError):
            print(f"aioiter: skipping a bad record: {one_line(sample)}", file=sys.stderr)
            lost.append(position)
        else:
            yield position, sample


def _unpack_fields(source: Input, staging: Path, lost: list[int]) -> int:
    """A file is named by its sample's position and the plain letters of its field. The keys are listed in a file."""
    keys = {}
    for position, sample in _salvaged(source.rows(), lost):
        keys[f"{position:09}"] = sample.key
        taken = set()
        for number, (field, value) in enumerate(sample.data.items()):
            content, suffix = as_file(value)
            name = re.sub(r"[^a-z0-9._-]", "_", field.lower())[:100] + suffix
            if (header := header_of(content)) and not name.endswith((header.suffix[1:], "jpeg")):
                name += header.suffix
            while name in taken:
                name = f"{number}.{name}"
            taken.add(name)
            (staging / f"{position:09}.{name}").write_bytes(content)
    (staging / "keys.json").write_text(json.dumps(keys, indent=0))
    return len(keys)


def _unpack_records(source: Input, staging: Path, lost: list[int]) -> int:
    """Every name is made of numbers, so nothing in the file can lead outside the folder."""
    if not source.is_rec:
        raise UsageError(f"{source.path} has no records to unpack; `aioiter convert` takes it")
    payloads, is_faces = source.stored(), source.faces is not None
    by_key = not source.index or len(np.unique(payloads.keys)) == len(payloads.keys)
    entries = []
    for position, sample in _salvaged(payloads.map(partial(_with_id, source.args.header)), lost):
        fields, id = sample.data, sample.label
        key = sample.key if by_key else position
        content, label = fields["data"], fields.get("label", np.empty(0))
        if is_range(label.tobytes(), content) or (is_faces and id == 0):
            continue
        header = header_of(content)
        labels = [np.format_float_positional(value, trim="-") for value in label]
        subfolder = labels[0] if (len(labels) == 1 or is_faces) and labels[0].isdecimal() else "data"
        name = f"{subfolder}/{key}{header.suffix if header else '.bin'}"
        (staging / name).parent.mkdir(exist_ok=True)
        (staging / name).write_bytes(content)
        entries.append((key, id, labels or ["0"], name))
    ids = {id for _, id, _, _ in entries if id is not None and id < 10**18}
    by_id = not source.index and len(ids) == len(entries)
    lines = (list_line(id if by_id and id is not None else key, labels, name) for key, id, labels, name in entries)
    stem = "".join(character if character.isprintable() else "_" for character in Path(source.path).stem)
    (staging / f"{stem}.lst").write_text("".join(lines), newline="\n")
    return len(entries)


def _with_id(has_header: bool, sample: aioiter.Sample) -> aioiter.Sample:
    """A record's fields, and as its label the id in its header."""
    return aioiter.Sample(record_fields(has_header, sample), unpack(sample.data)[0].id if has_header else None)
