"""Split a file at random into several, such as a training and a validation set."""

from __future__ import annotations

import argparse

import numpy as np

import aioiter
from aioiter._cli.common import SOUND, UsageError, add_force, add_input
from aioiter._cli.copying import check_outputs, common_suffix, copy, whole_samples
from aioiter._cli.inputs import Input
from aioiter._cli.interrupts import together


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file of records. An Arrow file gives Parquet")
    parser.add_argument("outputs", metavar="OUT", nargs="+")
    parser.add_argument("--sizes", nargs="+", type=_size, required=True, help="a fraction or a count for each output")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stratify", action="store_true", help="keep each label's share in every output")
    add_force(parser)


def _size(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def run(args: argparse.Namespace) -> int:
    if len(args.sizes) != len(args.outputs):
        raise UsageError(f"--sizes must have a number for each of the {len(args.outputs)} outputs")
    with Input(args, args.file) as source, together() as outputs:
        check_outputs(args.force, [source], common_suffix([source]), args.outputs)
        whole = whole_samples(source, needs_labels=args.stratify)
        parts = whole.split(args.sizes, seed=args.seed, stratify=args.stratify)
        if args.stratify and not source.is_rec:  # The labels that were added are not to be written.
            numbered = aioiter.ArrayReader(np.arange(len(whole)), whole.labels)
            parts = [
                source.stored().select(part.keys) for part in numbered.split(args.sizes, seed=args.seed, stratify=True)
            ]
        said = [copy(outputs, part, source, path) for part, path in zip(parts, args.outputs, strict=True)]
    print(*said, sep="\n")
    return SOUND
