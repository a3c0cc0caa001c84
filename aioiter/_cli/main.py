"""Parse the command line, and turn expected failures into one line and an exit status."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from aioiter import AioiterError
from aioiter._cli import bench, convert, index, info, merge, pack, show, split, unpack, verify
from aioiter._cli.common import BAD_DATA, BAD_USAGE, UsageError, late_progress_bar, one_line
from aioiter._cli.interrupts import interruptible
from aioiter._core import progress
from aioiter._core.urls import redacted

_COMMANDS = info, verify, index, pack, unpack, convert, split, merge, show, bench
_INTERRUPTED = 128 + signal.SIGINT


class _PlainText(logging.Formatter):
    """Keeps the names in a file from steering the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return f"aioiter: {one_line(record.getMessage())}"


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{redacted(message)} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="aioiter", description="Inspect, check, build and measure data sets.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainText())
    logging.basicConfig(handlers=[handler])
    progress.begin = late_progress_bar
    try:
        with interruptible():
            args = parser.parse_args(argv)
            status: int = args.run(args)
            sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:  # This comes from `aioiter verify FILE | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BAD_DATA
    except AioiterError as error:
        return _fail(error, BAD_DATA)
    except (
        UsageError,
        ModuleNotFoundError,
        FileExistsError,
        FileNotFoundError,
        IsADirectoryError,
        NotADirectoryError,
        PermissionError,
    ) as error:
        return _fail(error, BAD_USAGE)
    except OSError as error:
        return _fail(error, BAD_DATA)
    except ValueError as error:  # The arguments do not fit the data.
        return _fail(error, BAD_USAGE)


def _fail(reason: object, status: int) -> int:
    print(f"aioiter: {one_line(reason)}", file=sys.stderr)
    return status
