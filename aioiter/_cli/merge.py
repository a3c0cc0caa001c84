"""Join several files of one format into one. Face sets give a face set."""

from __future__ import annotations

import argparse
import contextlib

import numpy as np

import aioiter
from aioiter._cli import inputs
from aioiter._cli.common import SOUND, UsageError, add_force, add_input
from aioiter._cli.copying import check_outputs, copy, open_stored, output_kind


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "the files, or a folder or a pattern for them", several=True)
    parser.add_argument("output", metavar="OUT")
    parser.add_argument("--shared-labels", action="store_true", help="a label is the same person in every face set")
    parser.add_argument(
        "--offset-labels", action="store_true", help="start each file's labels after the previous file's"
    )
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    paths = inputs.expanded(args.files)
    check_outputs(args, paths, [args.output])
    kind = output_kind(paths)
    if args.offset_labels and kind != inputs.RECORDS:
        raise UsageError("--offset-labels is for .rec files")
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(open_stored(args, path, needs_labels=args.offset_labels)) for path in paths]
        if len({part.is_faces for part in parts}) > 1:
            faces = next(path for path, part in zip(paths, parts, strict=True) if part.is_faces)
            raise UsageError(f"{faces} is a face set, so it can only be merged with other face sets")
        merged = aioiter.concat([part.payloads for part in parts], offset_labels=args.offset_labels)
        if parts[0].is_faces and not args.shared_labels:
            apart = sum(len(np.unique(each.payloads.labels)) for each in parts)
            if len(np.unique(merged.labels)) < apart:
                raise UsageError(
                    "the face sets share labels. Pass --offset-labels if those are different people, or "
                    "--shared-labels if they are the same"
                )
        said = copy(stack, merged, kind, args.output, has_header=args.header, is_faces=parts[0].is_faces)
    print(said)
    return SOUND
