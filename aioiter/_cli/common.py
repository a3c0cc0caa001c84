"""What the commands share: arguments, messages and progress bars."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from tqdm import tqdm

from aioiter._core.progress import PATIENCE_SECONDS
from aioiter._core.urls import hide_secrets, redacted
from aioiter._readers.recognising import FORMAT_NAMES

SOUND, BAD_DATA, BAD_USAGE = range(3)

_FLAGS = {
    "split= in aioiter.dataset": "--split",
    "name= in aioiter.dataset": "--name",
    'format="jsonl"': "--format jsonl",
    "format=": "--format",
    "header=False": "--no-header",
    'parts="concat"': "--parts concat",
    "index=False": "--no-index",
    'dtype="uint16"': "--dtype uint16",
}


class UsageError(Exception):
    """The command line is wrong."""


def one_line(message: object) -> str:
    """Safe for a terminal, whatever names the data holds, and with the library's advice spelt as flags."""
    text = str(message)
    for keyword, flag in _FLAGS.items():
        text = text.replace(keyword, flag)
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _token_type(text: str) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype(text)).kind in "iu":
            return dtype.newbyteorder("=")
    raise argparse.ArgumentTypeError(f"{text!r} is not a type of integers, such as uint16")


def path_or_url(text: str) -> str:
    try:
        return hide_secrets(text)
    except ValueError as error:  # For a ValueError, argparse would quote the text, secret and all.
        raise argparse.ArgumentTypeError(str(error)) from None


def add_input(parser: argparse.ArgumentParser, kinds: str, *, several: bool = False) -> None:
    parser.add_argument(
        "files" if several else "file", metavar="FILE", nargs="+" if several else None, type=path_or_url, help=kinds
    )
    parser.add_argument("--split", metavar="NAME", help="which split of a folder that has several")
    parser.add_argument("--name", metavar="NAME", help="which of the configurations that a folder's README lists")
    parser.add_argument("--format", choices=list(FORMAT_NAMES), help="the only files to see (default: any)")
    parser.add_argument("--no-header", dest="header", action="store_false", help="the records have no MXNet header")
    parser.add_argument("--parts", choices=["mxnet", "concat"], default="mxnet", help="how split records are joined")
    parser.add_argument("--data", metavar="NAME", help="the feature or field that is the data (default: a usual one)")
    parser.add_argument("--label", metavar="NAME", help="the feature or field that is the label (default: a usual one)")
    parser.add_argument("--dtype", type=_token_type, help="the type of the tokens in a flat .bin, such as uint16")
    parser.add_argument("--no-index", dest="index", action="store_const", const=False, help="ignore the .idx")
    parser.add_argument(
        "--root", type=path_or_url, help="what a list's paths are relative to (default: the list's folder)"
    )


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="overwrite existing files")


def refuse_to_overwrite(force: bool, *paths: str, inputs: Iterable[str | None] = ()) -> None:
    """`force` allows replacing a file, but never one of the command's `inputs`."""
    # Inputs exist, and may be a million images, so they are looked at only if an output exists too.
    taken = {os.path.realpath(each) for each in inputs if each} if any(map(os.path.lexists, paths)) else set()
    for path in paths:
        if "://" in path:
            raise UsageError(f"cannot write to {redacted(path)}: write to a local path, and upload the result")
        if os.path.realpath(path) in taken:
            raise UsageError(f"{path} cannot be an output, as it is an input or another output")
        taken.add(os.path.realpath(path))
    for path in paths:
        if os.path.lexists(path) and not force:
            raise UsageError(f"{path} exists; pass --force to overwrite it")


def progress_bar(description: str, total: int | None, unit: str) -> tqdm[Any]:
    """It shows only on a terminal."""
    return tqdm(desc=description, total=total, unit=unit, unit_scale=True, disable=None, leave=False)


def late_progress_bar(description: str, total: int | None) -> tqdm[Any]:
    """For bytes that the library goes through of its own accord. It shows only if that takes a while."""
    what = one_line(description)
    return tqdm(
        desc=what, total=total, unit="B", unit_scale=True, disable=None, leave=False, delay=PATIENCE_SECONDS / 4
    )
