"""Join several files of one format into one. Face sets give a face set."""

from __future__ import annotations

import argparse
import contextlib

import numpy as np

import aioiter
from aioiter._cli.common import SOUND, UsageError, add_force, add_input
from aioiter._cli.copying import check_outputs, common_suffix, copy, whole_samples
from aioiter._cli.sets import inputs_of


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "the files, or a folder or a pattern for them", several=True)
    parser.add_argument("output", metavar="OUT")
    parser.add_argument("--shared-labels", action="store_true", help="a label is the same person in every face set")
    parser.add_argument(
        "--offset-labels", action="store_true", help="start each file's labels after the previous file's"
    )
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    sources = inputs_of(args, args.files)
    check_outputs(args.force, sources, common_suffix(sources), [args.output])
    if args.offset_labels and not sources[0].is_rec:
        raise UsageError("--offset-labels is for .rec files")
    with contextlib.ExitStack() as stack:
        parts = [whole_samples(stack.enter_context(source), needs_labels=args.offset_labels) for source in sources]
        face_sets = [source.path for source in sources if source.faces is not None]
        if 0 < len(face_sets) < len(sources):
            raise UsageError(f"{face_sets[0]} is a face set, so it can only be merged with other face sets")
        merged = aioiter.concat(parts, offset_labels=args.offset_labels)
        if face_sets and not args.shared_labels:
            apart = sum(len(np.unique(part.labels)) for part in parts)
            if len(np.unique(merged.labels)) < apart:
                raise UsageError(
                    "the face sets share labels. Pass --offset-labels if those are different people, or "
                    "--shared-labels if they are the same"
                )
        said = copy(stack, merged, sources[0], args.output)
    print(said)
    return SOUND
