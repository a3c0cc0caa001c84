"""Draw a labelled contact sheet as a PNG, with boxes for a detection set."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import aioiter
from aioiter._cli import inputs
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
from aioiter._core.arrays import Array
from aioiter._core.errors import errors_in
from aioiter._writers.atomic import replacing

_MOST = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file of records, an IDX file of images or a .lst")
    parser.add_argument("-o", "--output", metavar="OUT.png", help="default: the file's name with .png, in this folder")
    parser.add_argument("--count", type=positive, default=24, help="images, from all over the file (default: 24)")
    parser.add_argument(
        "--labels", metavar="FILE", type=path_or_url, help="an IDX file's labels (default: found by MNIST's naming)"
    )
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    import aioiter.image  # This says what to install, if that is needed.
    from aioiter._cli.sheet import Tile, draw_sheet

    if args.count > _MOST:
        raise UsageError(f"--count is at most {_MOST}")
    kind, output = inputs.kind_of(args.file), args.output or f"{Path(args.file).stem}.png"
    refuse_to_overwrite(
        args.force, output, inputs=[*inputs.with_indexes([args.file]), args.labels, *inputs.listed_files(args, kind)]
    )
    if kind == inputs.IDX:
        tiles = [Tile.of(_as_pixels(each.data), each.key, np.ravel(each.label)) for each in _idx_samples(args)]
    else:
        _, sampled = inputs.sampled_records(args, kind, args.count)
        objects: Sequence[Array | None] | None = inputs.detected_objects([record for _, record in sampled])
        decode = aioiter.image.DecodeImage(layout="NHWC")
        with errors_in(args.file):
            tiles = [
                Tile.of(_as_pixels(decode(aioiter.Sample(record.content, key=key)).data), key, record.label, boxes)
                for (key, record), boxes in zip(sampled, objects or [None] * len(sampled), strict=True)
            ]
    if not tiles:
        raise aioiter.FormatError("there is no image to show", path=args.file)
    with replacing(output) as file:
        file.write(draw_sheet(tiles))
    print(f"{one_line(output)}: {len(tiles)} images")
    return SOUND


def _idx_samples(args: argparse.Namespace) -> list[aioiter.Sample]:
    folder, name = os.path.split(args.file)
    usual = os.path.join(folder, name.replace("images", "labels").replace("idx3", "idx1"))
    labels = args.labels or (
        usual
        if "images" in name and inputs.with_files(lambda files, cancel: files.stat_if_there(usual, cancel))
        else None
    )
    with aioiter.IdxReader(args.file, labels) as reader:
        return reader.__getitems__(inputs.spread_out(len(reader), args.count))


def _as_pixels(item: Array) -> Array:
    if not item.size or item.ndim not in (2, 3) or item.shape[2:] not in ((), (1,), (3,)):
        raise UsageError(f"items of shape {item.shape} are not images")
    values = np.nan_to_num(item.astype(np.float64), posinf=0, neginf=0)
    if not np.array_equal(values, values.clip(0, 255).round()):
        values = 255 * (values - values.min()) / (np.ptp(values) or 1)
    return np.broadcast_to(np.atleast_3d(values.astype(np.uint8)), (*item.shape[:2], 3))
