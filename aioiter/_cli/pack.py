"""Pack a folder of class folders, or a .lst, into a .rec and its .idx."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import aioiter
from aioiter._cli import inputs
from aioiter._cli.common import SOUND, UsageError, add_force, one_line, positive, progress_bar, refuse_to_overwrite
from aioiter._core.errors import with_location
from aioiter._formats.image_header import image_header
from aioiter._formats.image_list import ImageList
from aioiter._formats.labels import pack_exactly
from aioiter._formats.record_index import index_beside

_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".pgm",
    ".ppm",
    ".pnm",
    ".jp2",
    ".avif",
}
_READS_AT_ONCE = 16


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder with a folder for each class, or a .lst")
    parser.add_argument("output", metavar="OUT.rec")
    parser.add_argument("--root", help="what the list's paths are relative to (default: the list's folder)")
    parser.add_argument(
        "--resize", type=positive, metavar="SIDE", help="scale the shorter side to this, and encode as JPEG"
    )
    parser.add_argument("--quality", type=positive, default=95, help="of resized images, up to 100 (default: 95)")
    parser.add_argument("--shuffle", action="store_true", help="store the records in a random, repeatable order")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    if (
        args.quality > 100
        or args.output == index_beside(args.output)
        or os.path.realpath(args.source) == os.path.realpath(args.output)
    ):
        raise UsageError("--quality is at most 100, and the output must be a .rec other than the source")
    refuse_to_overwrite(args.force, args.output, index_beside(args.output))
    is_folder = os.path.isdir(args.source)
    images, classes = _list_folder(args.source) if is_folder else (inputs.read_list(args.source), [])
    if not images.keys:
        raise aioiter.FormatError("there is no image to pack" + " in its class folders" * is_folder, path=args.source)
    change = _resizer(args.resize, args.quality) if args.resize else None
    load = partial(_load, args.source, images, args.source if is_folder else args.root, change)
    positions = aioiter.ArrayReader(np.arange(len(images.keys)))
    workers = max(_READS_AT_ONCE, os.cpu_count() or 1)
    with (
        aioiter.Batcher(
            positions, 16, shuffle=args.shuffle, last_batch="keep", transform=load, workers=workers
        ) as batcher,
        aioiter.RecordWriter(args.output) as writer,
        progress_bar("packing", len(images.keys), " images") as bar,
    ):
        for batch in batcher:
            for position, content in zip(np.asarray(batch.index).tolist(), batch.data[0], strict=True):
                label = np.frombuffer(images.labels[position], "<f4")
                try:
                    writer.write(content, label[0] if len(label) == 1 else label, images.keys[position])
                except ValueError as error:
                    raise aioiter.FormatError(
                        str(error), path=args.source, line=images.lines[position] or None
                    ) from None
                bar.update()
    for number, name in enumerate(classes):
        print(f"{number}\t{one_line(name)}")
    print(f"{one_line(args.output)}: {len(images.keys):,} records")
    return SOUND


def _list_folder(folder: str) -> tuple[ImageList, list[str]]:
    """Classes are numbered in the order of their names. Hidden files and folders are left out."""
    images = ImageList()
    classes = sorted(each.name for each in Path(folder).iterdir() if each.is_dir() and not each.name.startswith("."))
    for number, name in enumerate(classes):
        for parent, folders, files in os.walk(Path(folder, name), onerror=_raise):
            folders[:] = sorted(each for each in folders if not each.startswith("."))
            for file in sorted(each for each in files if _is_named_as_image(each) and not each.startswith(".")):
                images.paths.append(os.path.relpath(os.path.join(parent, file), folder))
                images.labels.append(pack_exactly([number]))
                images.keys.append(len(images.keys))
                images.lines.append(0)
    return images, classes


def _raise(error: OSError) -> None:
    raise error


def _is_named_as_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _SUFFIXES


def _load(
    source: str,
    images: ImageList,
    root: str | None,
    change: Callable[[bytes], bytes] | None,
    sample: aioiter.Sample,
    _: object,
) -> aioiter.Sample:
    position = int(sample.data)
    content, name = inputs.read_listed(source, images, position, root).content, images.paths[position]
    try:
        if _is_named_as_image(name):
            image_header(content)
        return aioiter.Sample(change(content) if change else content)
    except aioiter.FormatError as error:
        raise with_location(
            error, path=source, line=images.lines[position] or None, key=images.keys[position], listed=name
        ) from None


def _resizer(side: int, quality: int) -> Callable[[bytes], bytes]:
    from aioiter.image import DecodeImage
    from aioiter.image._codec import encode

    decode = DecodeImage(resize=side, interpolation="auto", dtype="uint8", layout="NHWC")
    return lambda content: encode(decode(aioiter.Sample(content)).data[..., ::-1], ".jpg", quality)
