"""MXNet's data-loading API: write `from aioiter import mx` in place of `import mxnet as mx`."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from aioiter.mx import base, context, io, ndarray, recordio, rnn
from aioiter.mx._pairs import load_pairs
from aioiter.mx.base import MXNetError
from aioiter.mx.context import Context, cpu, cpu_pinned, current_context, gpu

nd = sys.modules[f"{__name__}.nd"] = ndarray

__all__ = [
    "Context",
    "MXNetError",
    "base",
    "context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "gpu",
    "io",
    "load_pairs",
    "nd",
    "ndarray",
    "recordio",
    "rnn",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("image", "img"):  # These are imported on demand, as they need the image extra.
        return importlib.import_module("aioiter.mx.image")
    raise AttributeError(f"aioiter.mx offers only MXNet's data loading, not mx.{name}")
