"""Pack a folder of class folders, or a .lst, into a .rec and its .idx."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import aioiter
from aioiter._cli.common import (
    SOUND,
    UsageError,
    add_force,
    one_line,
    path_or_url,
    positive,
    refuse_to_overwrite,
)
from aioiter._cli.inputs import ListedImages, each
from aioiter._cli.interrupts import together
from aioiter._formats.image_header import image_header, is_named_as_image
from aioiter._readers.image_folder import packed_classes
from aioiter._storage.files import with_files
from aioiter._writers.atomic import replacing
from aioiter._writers.write import OUTPUTS
from aioiter._writers.writer import finish


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=path_or_url, metavar="SOURCE", help="a folder with a folder for each class, or a .lst"
    )
    parser.add_argument("output", metavar="OUT.rec")
    parser.add_argument(
        "--root", type=path_or_url, help="what the list's paths are relative to (default: the list's folder)"
    )
    parser.add_argument(
        "--classes", metavar="FILE", help="number the folders as in this file, which an earlier pack saved"
    )
    parser.add_argument(
        "--resize", type=positive, metavar="SIDE", help="scale the shorter side to this, and encode as JPEG"
    )
    parser.add_argument("--quality", type=positive, default=95, help="of resized images, up to 100 (default: 95)")
    parser.add_argument("--shuffle", action="store_true", help="store the records in a random, repeatable order")
    parser.add_argument("--skip-bad", action="store_true", help="leave out and name the images that cannot be read")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    is_source = os.path.realpath(args.source) == os.path.realpath(args.output)
    if args.quality > 100 or args.output.lower().endswith(".idx") or is_source:
        raise UsageError("--quality is at most 100, and the output must be a .rec other than the source")
    index = OUTPUTS[".rec"].format.index_names(args.output)[0]
    refuse_to_overwrite(args.force, args.output, index)
    notes: list[str] = []
    classes: list[str] = []
    classes_path = f"{os.path.splitext(index)[0]}.classes.txt"
    is_folder = os.path.isdir(args.source) or args.source.endswith("/")
    if is_folder:
        given = read_classes(args.classes) if args.classes else None
        if not (args.classes and os.path.realpath(args.classes) == os.path.realpath(classes_path)):
            refuse_to_overwrite(args.force, classes_path)
        found = with_files(partial(packed_classes, args.source, given, args.skip_bad))
        listed = ListedImages(args.source, args.source, found.images)
        classes, notes = found.classes, found.report()
        if odd := [name for name in classes if name.splitlines() != [name]]:
            raise aioiter.FormatError(f"a class name must be one line, unlike {odd[0]!r}", path=args.source)
    elif args.classes:
        raise UsageError("--classes numbers folders, but a list has its own labels")
    else:
        listed = ListedImages(args.source, args.root)
    if os.path.lexists(args.output) or os.path.lexists(index):
        refuse_to_overwrite(args.force, args.output, index, inputs=[args.source, args.classes, *listed.paths])
    with together() as outputs:
        if is_folder:
            file = outputs.enter_context(replacing(classes_path))
            file.write("".join(f"{name}\n" for name in classes).encode(errors="surrogateescape"))
            file.finish()
        writer = outputs.enter_context(aioiter.RecordWriter(args.output))
        written = _write(args, listed, writer, notes)
        if not written:
            where = " in its class folders" if is_folder else ""
            said = "".join(f"; {note}" for note in notes[:5])
            raise aioiter.FormatError(f"there is no image to pack{where}{said}", path=args.source)
        finish(writer)
    if classes:
        for label in sorted({int(np.frombuffer(packed, "<f4")[0]) for packed in set(listed.images.labels)}):
            print(f"{label}\t{one_line(classes[label])}")
    for note in notes:
        print(one_line(note))
    about_classes = f", with the class names in {one_line(classes_path)}" if is_folder else ""
    print(f"{one_line(args.output)}: {written:,} records{about_classes}")
    return SOUND


def read_classes(path: str) -> list[str]:
    """A name on each line, in the order of the labels."""
    names = Path(path).read_text("utf-8-sig", "surrogateescape").split("\n")
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    seen: set[str] = set()
    for line, name in enumerate(names, 1):
        if not name.strip() or name in seen:
            cause = (
                f"{name!r} is listed twice"
                if name.strip()
                else "the line is blank, which would shift the labels after it"
            )
            raise aioiter.FormatError(cause, path=path, line=line)
        seen.add(name)
    return names


def _write(args: argparse.Namespace, listed: ListedImages, writer: aioiter.RecordWriter, notes: list[str]) -> int:
    positions = np.arange(len(listed))
    if args.shuffle:
        positions = aioiter.abc.Permutation(len(listed), "exact", 0, 0)[positions]
    resize = _resizer(args.resize, args.quality) if args.resize else None
    named = listed.reader().with_labels(np.array(list(map(is_named_as_image, listed.paths)), bool))
    samples = each(named.select(positions).map(partial(_checked, resize)), "packing")
    written = 0
    for position, sample in zip(positions.tolist(), samples, strict=True):
        if isinstance(sample, aioiter.FormatError):
            if not args.skip_bad:
                raise listed.located(sample, position)
            notes.append(f"left out a bad image: {listed.located(sample, position)}")
            continue
        label = np.frombuffer(listed.images.labels[position], "<f4")
        try:
            writer.write(sample.data, label[0] if len(label) == 1 else label, sample.key)
        except ValueError as error:
            raise listed.located(aioiter.FormatError(str(error)), position) from None
        written += 1
    return written


def _checked(resize: Callable[[bytes], bytes] | None, sample: aioiter.Sample) -> bytes:
    """The sample's label says whether its file is named as an image."""
    if sample.label:
        image_header(sample.data)
    return resize(sample.data) if resize else bytes(sample.data)


def _resizer(side: int, quality: int) -> Callable[[bytes], bytes]:
    from aioiter.image import DecodeImage
    from aioiter.image._codec import encode

    decode = DecodeImage(resize=side, interpolation="auto", dtype="uint8", layout="NHWC")
    return lambda content: encode(decode(aioiter.Sample(content)).data[..., ::-1], ".jpg", quality)
