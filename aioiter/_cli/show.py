"""Draw a labelled contact sheet as a PNG, with boxes for a detection set."""

from __future__ import annotations

import argparse
import importlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aioiter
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
from aioiter._cli.fields import as_file, data_name, detected_objects, label_of
from aioiter._cli.inputs import Input
from aioiter._cli.sets import inputs_of
from aioiter._core.errors import errors_in
from aioiter._readers.recognising import usual_labels
from aioiter._storage.files import with_files
from aioiter._writers.atomic import replacing

_MOST = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file, a folder or a pattern that has images, or a .lst")
    parser.add_argument("-o", "--output", metavar="OUT.png", help="default: the file's name with .png, in this folder")
    parser.add_argument("--count", type=positive, default=24, help="images, from all over the file (default: 24)")
    parser.add_argument(
        "--labels", metavar="FILE", type=path_or_url, help="an IDX file's labels (default: found by MNIST's naming)"
    )
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    importlib.import_module("aioiter.image")  # This says what to install, if that is needed.
    from aioiter._cli.sheet import draw_sheet

    if args.count > _MOST:
        raise UsageError(f"--count is at most {_MOST}")
    output = args.output or f"{re.sub(r'[*?]', '', Path(args.file).stem) or 'sheet'}.png"
    sources = inputs_of(args, [args.file], joins_tables=True)
    if all(source.is_idx for source in sources):
        paired = {_usual_labels(source.path) for source in sources}
        sources = [source for source in sources if source.path not in paired]
    inputs = [path for source in sources for path in source.files()]
    refuse_to_overwrite(args.force, output, inputs=[*inputs, args.labels])
    shares = np.bincount(np.arange(args.count) * len(sources) // args.count).tolist()
    tiles = [tile for source, count in zip(sources, shares, strict=False) if count for tile in _tiles(source, count)]
    if not tiles:
        raise aioiter.FormatError("there is no image to show", path=args.file)
    with replacing(output) as file:
        file.write(draw_sheet(tiles))
    print(f"{one_line(output)}: {len(tiles)} images")
    return SOUND


def _tiles(source: Input, count: int) -> Iterator[Any]:
    from aioiter._cli.sheet import Tile
    from aioiter.image import DecodeImage

    args, decode = source.args, DecodeImage(layout="NHWC")
    with source, errors_in(source.path):
        source.labels = args.labels or _usual_labels(source.path) if source.is_idx else None
        _, samples = source.sampled(count)
        labels = [label_of(args, sample.data) for sample in samples]
        objects: Sequence[Any] | None = detected_objects(labels)
        for (fields, _, key), label, boxes in zip(samples, labels, objects or [None] * len(samples), strict=True):
            data = fields[data_name(args, fields)]
            pixels = data if source.is_idx else decode(aioiter.Sample(as_file(data)[0], key=key)).data
            yield Tile.of(_as_pixels(pixels), key, label, boxes)


def _usual_labels(path: str) -> str | None:
    """The file that MNIST's naming pairs with these images, if it is there."""
    usual = usual_labels(path)
    return usual if usual and with_files(lambda files, cancel: files.stat_if_there(usual, cancel)) else None


def _as_pixels(item: NDArray[Any]) -> NDArray[Any]:
    if not item.size or item.ndim not in (2, 3) or item.shape[2:] not in ((), (1,), (3,)):
        raise UsageError(f"items of shape {item.shape} are not images")
    values = np.nan_to_num(item.astype(np.float64), posinf=0, neginf=0)
    if not np.array_equal(values, values.clip(0, 255).round()):
        values = 255 * (values - values.min()) / (np.ptp(values) or 1)
    return np.broadcast_to(np.atleast_3d(values.astype(np.uint8)), (*item.shape[:2], 3))
